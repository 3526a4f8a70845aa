"""The look that every command shares in a terminal."""

from __future__ import annotations

import shutil
import sys

from rich.console import Console
from rich.text import Text
from rich.theme import Theme

from bringup.report.columns import Table
from bringup.report.text import printable
from bringup.report.wrapping import given_names, hanging_indent, line_spans, pasted_spans, screen_width

PIPE_WIDTH = 160  # of tables
THEME = Theme({"good": "bold green", "bad": "bold red", "warn": "yellow", "quiet": "dim", "whole": "none"})


class Terminal(Console):
    """A console that never reads markup in what it prints."""

    def __init__(self, *, stderr: bool) -> None:
        width = screen_width(sys.stderr if stderr else sys.stdout)
        super().__init__(
            stderr=stderr, soft_wrap=width is None, theme=THEME, markup=False, emoji=False, highlight=False
        )
        self.size = (width or PIPE_WIDTH, shutil.get_terminal_size().lines)
        self.verdict = Text()
        self.names = given_names()


def open_console(*, stderr: bool = False) -> Terminal:
    return Terminal(stderr=stderr)


def styled(text: object, style: str = "") -> Text:
    return Text(printable(text), style=style)


def whole(text: object, style: str = "") -> Text:
    """A path, a command or a line of code, which stays on one line so that it can be copied."""
    kept = styled(text, style)
    kept.stylize("whole")
    return kept


def say(console: Console, *parts: str | Text) -> None:
    """One paragraph, broken between words only."""
    paragraph = _joined(parts)
    if console.soft_wrap:
        console.print(paragraph)
        return
    indent = hanging_indent(paragraph.plain, console.width)
    kept = pasted_spans(paragraph.plain, console.names if isinstance(console, Terminal) else ())
    kept += [(span.start, span.end) for span in paragraph.spans if span.style == "whole"]
    for start, end in line_spans(paragraph.plain, console.width, indent, kept):
        console.print(Text(" " * indent if start else "") + paragraph[start:end], soft_wrap=True)


def say_verdict(console: Console, *parts: str | Text) -> None:
    """The paragraph that opens an answer. It is said again at the end if the answer is taller than the screen."""
    say(console, *parts)
    if isinstance(console, Terminal):
        console.verdict = _joined(parts)


def table(*headers: str, optional: tuple[str, ...] = (), keys: int = 1) -> Table:
    """A header that ends in ">" makes a column of figures, set to the right. Fill cells with `styled`.

    Where the screen is narrow, the `optional` columns are left out, in their order. The first `keys` name a row.
    """
    return Table(headers, optional, keys)


def _joined(parts: tuple[str | Text, ...]) -> Text:
    return Text.assemble(*(styled(part) if isinstance(part, str) else part for part in parts))
