"""A whole result in the terminal, laid out so that its answer is on the screen when the command ends."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from rich.text import Text

from bringup.core.results.base import Result
from bringup.core.results.compare import LAYER_TIMES_NOTE
from bringup.report.kinds import drawer, resume_command
from bringup.report.terminal import Terminal, open_console, say, styled, whole
from bringup.results.store import REPORT_FILE

PROMPT_LINES = 1


def show_result(result: Result, folder: Path) -> None:
    """The answer, then its details. Where those would push the answer off the screen, they go before it."""
    console = open_console()
    console.names += [*result.command, result.directory, str(folder), *(source.path for source in result.sources)]
    answer = _printed(console, lambda: drawer(result).show(result, console))
    details = _printed(console, lambda: drawer(result).show_details(result, console))
    notes = _printed(console, lambda: _show_notes(result, console))
    closing = _printed(console, lambda: _show_closing(result, folder, console))

    shown = _joined(answer, details, notes, closing)
    if not _fits(shown, console):
        if not _fits(_joined(answer, closing), console):
            closing = _printed(console, lambda: say(console, console.verdict)) + closing
        rule = "=" * console.width + "\n" if (details + notes).strip() else ""
        shown = _joined(details, notes, rule + answer, closing)
    console.file.write(shown)


def _printed(console: Terminal, show: Callable[[], None]) -> str:
    with console.capture() as captured:
        show()
    return captured.get()


def _show_notes(result: Result, console: Terminal) -> None:
    """The note on the profilers' figures is left to the report. The table of layers calls such times rough."""
    for note in dict.fromkeys(result.notes):
        if not note.startswith(LAYER_TIMES_NOTE):
            say(console, styled("note: ", "warn"), note)


def _show_closing(result: Result, folder: Path, console: Terminal) -> None:
    if command := resume_command(result, folder):
        say(console, styled("To continue: ", "quiet"), whole(command))
    say(console, styled("Report: " if result.complete else "Unfinished report: ", "quiet"), whole(folder / REPORT_FILE))


def _joined(*parts: str) -> str:
    """With one empty line between them."""
    return "\n\n".join(filter(None, (part.strip("\n") for part in parts))) + "\n"


def _fits(printed: str, console: Terminal) -> bool:
    """A file or a pipe is read from its top, so anything fits there."""
    if not console.file.isatty():
        return True
    widths = [line.cell_len for line in Text.from_ansi(printed.removesuffix("\n")).split(allow_blank=True)]
    continued = sum((width - 1) // console.width for width in widths if width)  # the terminal wraps a long command
    return len(widths) + continued + PROMPT_LINES <= console.height
