"""The reports of `compare`. Those of `fix` are built from the same parts: `terminal`, `text` and parts.html."""

from __future__ import annotations

from typing import TYPE_CHECKING

from bringup.core.results.compare import CompareResult
from bringup.report.compare import explorer, next_steps, table_text, task_text, text, worst_samples
from bringup.report.compare.tables import files
from bringup.report.html import render_page

if TYPE_CHECKING:
    from rich.console import Console

__all__ = ["files", "page", "show", "show_details"]


def show(result: CompareResult, console: Console) -> None:
    from bringup.report.compare import terminal  # rich is slow to import, and --json does without it

    terminal.show(result, console)


def show_details(result: CompareResult, console: Console) -> None:
    from bringup.report.compare import terminal

    terminal.show_details(result, console)


def page(result: CompareResult) -> str:
    wording = {"text": text, "table_text": table_text, "task_text": task_text}
    helpers = {**wording, "worst_samples": worst_samples, "layer_data": explorer}
    return render_page("compare/page.html", result, commands=next_steps.commands(result), **helpers)
