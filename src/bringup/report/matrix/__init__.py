"""The reports of `matrix`."""

from __future__ import annotations

from collections.abc import Mapping

from bringup.core.results.matrix import MatrixResult
from bringup.report.bench.html import STATUSES
from bringup.report.bench.text import TONES
from bringup.report.html import render_page
from bringup.report.matrix import text
from bringup.report.matrix.exports import csv_table, junit, markdown
from bringup.report.matrix.terminal import show, show_details
from bringup.report.text import Rows, printable

__all__ = ["files", "page", "resume_options", "show", "show_details"]

CHARTED_ROWS = 60


def page(result: MatrixResult) -> str:
    bars = [
        {
            "name": printable(text.row_title(result, row)),
            "times": times,
            "intervals": {device: row.cells[device].interval for device in times},
        }
        for row in result.rows
        if (times := {device: cell.latency_us for device, cell in row.cells.items() if text.is_device_time(cell)})
    ]
    chart = {"bars": bars[:CHARTED_ROWS], "timed": len(bars)}
    cells = [cell for row in result.rows for cell in row.cells.values()]
    return render_page("matrix/page.html", result, text=text, cells=cells, tones=TONES, statuses=STATUSES, **chart)


def resume_options(result: MatrixResult) -> list[str] | None:
    return None if result.complete else []


def files(result: MatrixResult) -> Mapping[str, Rows | str | bytes]:
    return {"matrix.csv": csv_table(result), "matrix.md": markdown(result), "junit.xml": junit(result)}
