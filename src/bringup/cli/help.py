"""The layout of `--help`. Click's own breaks words and flags at their hyphens."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterable

import click

VERBATIM = "\b\n"  # how click marks a paragraph that is not to be wrapped
LEAST_TEXT_WIDTH = 40  # of a flag's description; flags that leave less room than this get a line of their own
_RANGE = re.compile(r" +\[[\d.<>=]*x[\d.<>=]+\]$")  # click's "[x>=1]"


class HelpFormatter(click.HelpFormatter):
    def write_text(self, text: str) -> None:
        indent = " " * self.current_indent
        for number, paragraph in enumerate(text.split("\n\n")):
            if paragraph.startswith(VERBATIM):
                lines = [f"{indent}  {line.strip()}" for line in paragraph.removeprefix(VERBATIM).splitlines()]
            else:
                lines = self._wrapped(paragraph, indent)
            self.write("\n" * bool(number) + "".join(f"{line}\n" for line in lines))

    def write_dl(self, rows: Iterable[tuple[str, str]], col_max: int = 30, col_spacing: int = 2) -> None:
        terms = [(" " * self.current_indent + term + " " * col_spacing, text) for term, text in rows]
        column = min(max((len(term) for term, _ in terms), default=0), col_max, self.width - LEAST_TEXT_WIDTH)
        for term, text in terms:
            lines = self._wrapped(_RANGE.sub("", text), " " * column)
            if lines and len(term) <= column:
                lines[0] = term + lines[0][len(term) :]
            else:
                lines.insert(0, term.rstrip())
            self.write("".join(f"{line}\n" for line in lines))

    def _wrapped(self, text: str, indent: str) -> list[str]:
        room = self.width - len(indent)
        lines = textwrap.wrap(" ".join(text.split()), room, break_on_hyphens=False, break_long_words=False)
        return [indent + line for line in lines]
