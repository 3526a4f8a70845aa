"""The answer is the verdict, the figures before and after, and the first change. The details say why it was made."""

from __future__ import annotations

from rich.console import Console

from bringup.core.results.fix import FixResult
from bringup.report.compare import task_text as compare_tasks
from bringup.report.compare.terminal import show_suspects
from bringup.report.fix import text
from bringup.report.terminal import say, say_verdict, styled, table, whole
from bringup.report.text import counted

SHOWN = 12


def show(result: FixResult, console: Console) -> None:
    say_verdict(console, styled(*text.verdict(result)), "  ", text.headline(result))
    remedy = result.failure.remedy if result.failure else ""
    for line in filter(None, [*result.misses, text.doubt(result), text.next_step(result), remedy]):
        say(console, line)
    _show_changes(result, console, most=1)
    _show_before_and_after(result, console)
    if result.model:
        say(console, styled("Model: " if result.changes else "An unchanged copy: ", "quiet"), whole(result.model))


def show_details(result: FixResult, console: Console) -> None:
    if result.diagnosis and result.diagnosis.suspects:
        say(console, styled(f"What was wrong, on {counted(result.diagnosis.samples, 'sample')}", "bold"))
        show_suspects(result.diagnosis, console, remedies=not result.changes)
    _show_changes(result, console, skipped=1, most=SHOWN)
    if more := text.changes_or_advice(result)[SHOWN:]:
        say(console, f"and {len(more):,} more, in the report")
    if text.figures_table(result)[1]:
        console.print()
        say(console, f"{text.basis(result)} {text.speed(result)}".strip())
        say(console, styled("Goal: ", "quiet"), text.goal(result))
        if guess := result.diagnosis and compare_tasks.guesses(result.diagnosis):
            say(console, styled("Task: ", "quiet"), guess)


def _show_changes(result: FixResult, console: Console, *, skipped: int = 0, most: int) -> None:
    items = text.changes_or_advice(result)
    if not items[skipped:]:
        return
    title = f"What {'else ' * bool(skipped)}{'changed' if result.changes else 'to change in the converter'}"
    share = f" (the first of {len(items):,})" if not skipped and len(items) > most else ""
    console.print()
    say(console, styled(title, "bold"), share)
    for number, (nodes, kind, description, source) in enumerate(items[skipped:most], start=skipped + 1):
        place, names = text.place(result, nodes, source)
        say(console, f"{number}. ", styled(place, "bold"), names and f", at {names}", f" ({kind})")
        say(console, f"   {description}")


def _show_before_and_after(result: FixResult, console: Console) -> None:
    headers, rows = text.figures_table(result)
    if rows:
        drawn = table(*headers)
        for row in rows:
            drawn.add_row(*map(styled, row))
        console.print("", drawn, "", sep="\n")
