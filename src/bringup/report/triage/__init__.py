"""The faults that triage found, the root cause first."""

from __future__ import annotations

from typing import TYPE_CHECKING

from bringup.core.results.triage import TriageResult
from bringup.report.text import Rows
from bringup.report.triage.bug_report import bug_report
from bringup.report.triage.text import facts, headline, ranked, tone, where

if TYPE_CHECKING:
    from rich.console import Console

COLUMNS = (
    *("family", "device_id", "core_ids", "error_code", "bit_names", "kernel_name", "stream_id", "task_id"),
    *("pc_offset", "error_pc_offset", "time", "pid", "explanation"),
)
OPEN_FAULTS = 3  # the others start folded
MAX_SHOWN = 100


def show(result: TriageResult, console: Console) -> None:
    from bringup.report.triage import terminal  # --json never needs rich

    terminal.show(result, console)


def show_details(result: TriageResult, console: Console) -> None:
    from bringup.report.triage import terminal

    terminal.show_details(result, console)


def page(result: TriageResult) -> str:
    from bringup.report.html import render_page
    from bringup.report.triage import timeline

    return render_page(
        "triage/page.html",
        result,
        headline=headline(result),
        tone=tone(result),
        ranked=ranked(result),
        facts=facts,
        where=where,
        max_shown=MAX_SHOWN,
        open_faults=OPEN_FAULTS,
        events=timeline.events(result),
        moments=timeline.moments(result),
        clock_notes=timeline.clock_notes(result),
        bug_report=bug_report(result),
    )


def files(result: TriageResult) -> dict[str, Rows | str]:
    rows: list[list[object]] = [["fault", "root_cause", *COLUMNS, "file", "line"]]
    for index, fault in enumerate(result.faults):
        values = (getattr(fault, column) for column in COLUMNS)
        cells = [" ".join(map(str, value)) if isinstance(value, list) else value for value in values]
        first = [cell for line in fault.evidence[:1] for cell in (line.file, line.line)]
        rows.append([index, index == result.root_cause, *cells, *first])
    return {"faults.csv": rows, "bug-report.md": bug_report(result)}
