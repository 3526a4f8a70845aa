"""Where a paragraph may be broken into lines: at spaces, but never inside something that will be pasted."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import TextIO, TypeAlias

from rich.cells import cell_len

from bringup.report.text import printable

Span: TypeAlias = tuple[int, int]

_COMMAND = (
    r"bringup (?:compare|fix|dump|bench|matrix|speedup|triage|inspect|doctor|setup|runs) "
    r"|cd .+ && |pip install |python (?:-m |\S+\.py\b)|torch\.[\w.]+\("
)
_PASTED = re.compile(
    r"`[^`]+`"
    r"|(?<!\w)'[^']*/[^']*'(?!\w)"  # a path in a shell's quotes
    rf"|(?:(?<=: )|(?<=^  ))(?:{_COMMAND}).*"  # a command that ends a paragraph, or is a remedy by itself
)
_WORD = re.compile(r"[^ ]+")
_LABEL = re.compile(r" *(?:\d+\. |- |\S+(?: \S+)? {2,})?")  # a list's marker, or a label that is padded to a column


def screen_width(stream: TextIO) -> int | None:
    """$COLUMNS, or else the terminal's width. A pipe has none: each paragraph stays on one line, for grep."""
    chosen = os.environ.get("COLUMNS", "")
    if chosen.isdecimal() and int(chosen):
        return int(chosen)
    return (os.get_terminal_size(stream.fileno()).columns or 80) if stream.isatty() else None


def given_names() -> list[str]:
    """The user's own words and folders, from which every path in a message is made."""
    return [*sys.argv[1:], *(os.environ.get(name, "") for name in ("PWD", "HOME", "TMPDIR", "BRINGUP_HOME"))]


def pasted_spans(text: str, names: Iterable[str] = ()) -> list[Span]:
    """Commands, and the spaces inside a path that has a file or folder in common with `names`."""
    spaced = {part for name in names for part in re.split("[/=]", name) if " " in part.strip()}
    patterns = [_PASTED, *(re.compile(re.escape(part)) for part in spaced if part in text)]
    return [found.span() for pattern in patterns for found in pattern.finditer(text)]


def hanging_indent(text: str, width: int) -> int:
    """How far the lines after the first are indented."""
    label = _LABEL.match(text)
    return min(cell_len(label[0]) if label else 0, width // 4)


def line_spans(text: str, width: int, indent: int = 0, whole: Sequence[Span] = ()) -> Iterator[Span]:
    """The start and end of each line. A word that is longer than `width` gets a line of its own."""
    start, end, room = 0, 0, width
    for word_start, word_end in _words(text, whole):
        if end and cell_len(text[start:word_end]) > room:
            yield start, end
            start, room = word_start, width - indent
        end = word_end
    yield start, end


def tell(paragraph: str, names: Iterable[str] = (), *, stream: TextIO | None = None) -> None:
    """Print on `stream`, or standard error. `names` are the paths in it that the user may not have typed."""
    stream = stream or sys.stderr
    text, width = printable(paragraph), screen_width(stream)
    print(text if width is None else _wrapped(text, width, [*given_names(), *names]), file=stream, flush=True)


def _wrapped(text: str, width: int, names: Iterable[str]) -> str:
    indent = hanging_indent(text, width)
    lines = (text[start:end] for start, end in line_spans(text, width, indent, pasted_spans(text, names)))
    return f"\n{' ' * indent}".join(lines)


def _words(text: str, whole: Sequence[Span]) -> list[Span]:
    """The words inside a `whole` span count as one."""
    words: list[Span] = []
    for start, end in (found.span() for found in _WORD.finditer(text)):
        if words and any(first < start < last for first, last in whole):
            start = words.pop()[0]
        words.append((start, end))
    return words
