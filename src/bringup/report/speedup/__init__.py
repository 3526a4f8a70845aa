"""The reports of `speedup`."""

from __future__ import annotations

from bringup.core.results.speedup import SpeedupResult, Trial
from bringup.report.speedup.short_names import with_short_names
from bringup.report.speedup.terminal import show, show_details
from bringup.report.speedup.text import rounds_needed
from bringup.report.text import Rows

__all__ = ["files", "page", "resume_options", "show", "show_details"]

MOST_POINTS = 20_000


def page(result: SpeedupResult) -> str:
    from bringup.report.html import render_page
    from bringup.report.speedup import text

    shown = with_short_names(result)
    return render_page("speedup/page.html", shown, text=text, charts=_charts(shown))


def _charts(result: SpeedupResult) -> dict[str, object]:
    step = sum(len(trial.samples) for trial in result.trials) // MOST_POINTS + 1
    return {
        "comparisons": result.comparisons,
        "trials": [_times(trial, len(result.variants), step) for trial in result.trials if trial.samples],
        "variants": [variant.name for variant in result.variants],
        "margin": result.experiment.margin,
    }


def _times(trial: Trial, variants: int, step: int) -> list[list[tuple[int, float]]]:
    """Each variant's time in every `step`-th round."""
    times: list[list[tuple[int, float]]] = [[] for _ in range(variants)]
    for sample in trial.samples:
        if sample.round % step == 0:
            times[sample.variant].append((sample.round, sample.time_us))
    return times


def resume_options(result: SpeedupResult) -> list[str] | None:
    if needed := rounds_needed(result):
        return ["--repeat", str(2 * needed)]
    return None if result.complete else []


def files(result: SpeedupResult) -> dict[str, Rows]:
    comparisons = [
        (one.dataset, one.baseline, one.variant, one.verdict, one.speedup, *(one.interval or (None, None)), one.rounds,
         one.output_checked, one.reason, one.unchecked)
        for one in result.comparisons
    ]  # fmt: skip
    samples = [
        (trial.dataset, one.round, result.variants[one.variant].name, one.time_us, one.cpu_us, one.placement,
         one.padding)
        for trial in result.trials
        for one in trial.samples
    ]  # fmt: skip
    return {
        "comparisons.csv": _table(
            "dataset baseline variant verdict speedup low high rounds output_checked reason unchecked", comparisons
        ),
        "samples.csv": _table("dataset round variant time_us cpu_us placement padding", samples),
    }


def _table(header: str, rows: Rows) -> Rows:
    return [header.split(), *rows]
