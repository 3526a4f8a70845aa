"""The answer with a row for each variant. The details are the data sets and the builds."""

from __future__ import annotations

from typing import TYPE_CHECKING

from bringup.core.results.speedup import SpeedupResult
from bringup.report.speedup import text
from bringup.report.speedup.short_names import with_short_names
from bringup.report.terminal import say, say_verdict, styled, table, whole
from bringup.report.text import byte_size, duration

if TYPE_CHECKING:
    from rich.console import Console

LOG_LINES = 8


def show(result: SpeedupResult, console: Console) -> None:
    result = with_short_names(result)
    headline, tone = text.headline(result)
    say_verdict(console, styled(headline, "bold" if tone == "quiet" else tone))
    for sentence in text.conclusions(result):
        say(console, "  ", sentence)
    if len(result.trials) == 1:
        _show_trials(result, console)
    elif result.comparisons:
        _show_summary(result, console)


def show_details(result: SpeedupResult, console: Console) -> None:
    result = with_short_names(result)
    if len(result.trials) > 1:
        _show_trials(result, console)
    if any(variant.size_bytes for variant in result.variants):
        _show_builds(result, console)
    if any(trial.rounds for trial in result.trials):
        console.print()
        say(console, styled(text.confidence(result), "quiet"))


def _show_trials(result: SpeedupResult, console: Console) -> None:
    told: set[tuple[str, str]] = set()
    for index, trial in enumerate(result.trials):
        console.print()
        say(console, styled(trial.dataset or "Times", "bold"), styled(f"  {text.method(trial)}", "quiet"))
        entries = text.entries(result, index)
        _show_times(entries, console)
        for entry in entries:
            if entry.comparison and (reason := entry.comparison.reason) and (entry.name, reason) not in told:
                told.add((entry.name, reason))
                _show_reason(entry, reason, console)
        if (first := entries[trial.baseline]).cell.failure and (first.name, first.cell.reason) not in told:
            told.add((first.name, first.cell.reason))
            _show_reason(first, first.cell.reason, console)


def _show_summary(result: SpeedupResult, console: Console) -> None:
    drawn = table("Variant", "Speedup>", f"Of {len(result.trials)} data sets")
    for row in text.summary(result):
        drawn.add_row(*map(styled, row))
    console.print("", drawn, sep="\n")


def _show_times(entries: list[text.Entry], console: Console) -> None:
    drawn = table("Variant", "Median>", "Speedup>", "Interval>", "Verdict")
    for name, cell, comparison in entries:
        if comparison is None:
            rest = [
                styled(""),
                styled(""),
                styled("baseline", "quiet") if cell.status == "ok" else styled(cell.status, "bad"),
            ]
        else:
            rest = [
                styled(text.factor(comparison.speedup)),
                styled(text.interval(comparison)),
                styled(comparison.verdict, text.TONES[comparison.verdict]),
            ]
        drawn.add_row(styled(name), styled(duration(cell.median_us)), *rest)
    console.print(drawn)


def _show_reason(entry: text.Entry, reason: str, console: Console) -> None:
    say(console, "  ", styled(f"{entry.name}: ", "quiet" if entry.cell.status == "ok" else "bad"), reason)
    if failure := entry.cell.failure:
        lines = failure.log.splitlines()
        for line in (lines[:LOG_LINES] if failure.stage == "build" else lines[-LOG_LINES:]) if len(lines) > 1 else ():
            say(console, whole(f"    {line}", "quiet"))
        if failure.remedy:
            say(console, f"    {failure.remedy}")


def _show_builds(result: SpeedupResult, console: Console) -> None:
    columns = {
        "Size>": [byte_size(variant.size_bytes) for variant in result.variants],
        "Build>": [duration(variant.build_time_s and variant.build_time_s * 1e6) for variant in result.variants],
        "Placements>": [str(one.placements) if one.build_time_s else "-" for one in result.variants],
        "Placement spread>": [text.spread(result, index) for index in range(len(result.variants))],
        "Mean speedup>": [text.factor(one.mean_speedup if result.trials[1:] else None) for one in result.variants],
    }
    columns = {header: cells for header, cells in columns.items() if set(cells) != {"-"}}
    drawn = table("Variant", *columns)
    for variant, *cells in zip(result.variants, *columns.values(), strict=True):
        drawn.add_row(styled(text.name(variant.name)), *map(styled, cells))
    console.print("", drawn, sep="\n")
    if "Placements>" in columns:
        say(console, styled(text.PLACEMENTS, "quiet"))
