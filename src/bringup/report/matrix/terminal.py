from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby

from rich.console import Console, Group, RenderableType
from rich.text import Text

from bringup.core.results.matrix import Cell, MatrixResult
from bringup.report.bench.text import TONES
from bringup.report.columns import Table
from bringup.report.matrix import text
from bringup.report.terminal import say, say_verdict, styled, table
from bringup.report.text import counted

SHOWN_REASONS = 12
IN_THE_ANSWER = 2  # of the reasons, the doubts and the changes, each


def show(result: MatrixResult, console: Console) -> None:
    verdict = text.headline(result) + ("." if result.changes is None else f". {text.baseline_verdict(result)}.")
    say_verdict(console, styled(verdict, "bold" if text.tone(result) == "good" else text.tone(result)))
    console.print()
    _show_findings(result, slice(IN_THE_ANSWER), console)
    if step := text.next_step(result):
        say(console, step)


def show_details(result: MatrixResult, console: Console) -> None:
    console.print(fitted_table(result, text.lines(result), console.width))
    console.print()
    _show_findings(result, slice(IN_THE_ANSWER, None), console)
    if rest := text.explanations(result)[SHOWN_REASONS:]:
        say(console, styled(f"The report has {counted(len(rest), 'more reason')}.", "quiet"))
    for note in text.row_notes(result):
        say(console, styled("note: ", "warn"), note)


def _show_findings(result: MatrixResult, part: slice, console: Console) -> None:
    for label, worse, detail in text.change_lines(result)[part]:
        say(console, styled(f"{label}: ", "bad" if worse else "quiet"), detail)
    _show_reasons(text.explanations(result)[:SHOWN_REASONS][part], console)
    for doubt in text.doubts(result)[part]:
        say(console, styled("warning: ", "warn"), doubt)


def _show_reasons(explanations: Sequence[tuple[str, str, Cell]], console: Console) -> None:
    for remedy, alike in groupby(explanations, key=lambda explanation: explanation[2].remedy):
        for status, models, cell in alike:
            say(console, styled(f"{status}: ", TONES[status]), styled(models, "bold"), f": {cell.reason}")
        if remedy:
            say(console, styled(f"  {remedy}", "quiet"))


def fitted_table(result: MatrixResult, lines: Sequence[Sequence[text.Entry]], width: int) -> RenderableType:
    """Where room is short it trims the headers, then puts descriptions under the names, and then parts the boards."""
    headers = text.headers(result)
    trimmed = [header.removesuffix(" (per inference)") for header in headers]
    everything, figures = range(len(headers)), range(len(text.DESCRIPTION), len(headers))
    for titles, shown in ((headers, everything), (trimmed, everything), (trimmed, [0, *figures])):
        if (drawn := _table(titles, lines, shown)).full_width <= width:
            return drawn
    parts: list[RenderableType] = []
    for board, columns in groupby(figures, key=lambda column: headers[column].rpartition("\n")[0]):
        titles = [header.rpartition("\n")[2] for header in trimmed]
        parts += [*[""] * bool(parts), *[styled(board, "bold")] * bool(board), _table(titles, lines, [0, *columns])]
    return Group(*parts)


def _table(headers: Sequence[str], lines: Sequence[Sequence[text.Entry]], shown: Sequence[int]) -> Table:
    described = len(text.DESCRIPTION)
    drawn = table(*(_header(headers, column) + ">" * (column >= described) for column in shown))
    for line in lines:
        cells = [styled(entry.text, _tone(entry)) for entry in line]
        cells[0] = _with_description(cells[0], [line[at].text for at in range(described) if at not in shown])
        drawn.add_row(*(cells[column] for column in shown))
    return drawn


def _header(headers: Sequence[str], place: int) -> str:
    """A board is named once, above the first of its columns."""
    board, _, title = headers[place].rpartition("\n")
    return title if headers[place - 1].startswith(f"{board}\n") else headers[place]


def _tone(entry: text.Entry) -> str:
    return TONES[entry.cell.status] if entry.cell and entry.cell.status != "ok" else ""


def _with_description(name: Text, entries: Sequence[str]) -> Text:
    description = " ".join(entry for entry in entries if entry != "-")
    return Text.assemble(name, "\n", styled(f"  {description}", "quiet")) if description else name
