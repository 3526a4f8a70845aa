"""The wording and the grid that the terminal and the page share."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from bringup.core.results.speedup import Cell, Comparison, SpeedupResult, Trial
from bringup.report.text import counted

TONES = {"faster": "good", "slower": "bad", "same": "", "inconclusive": "warn", "wrong-output": "bad", "failed": "bad"}
PLACEMENTS = "Each build is timed at several code addresses (placements). The spread is how much that alone matters."
CLOCKS = {"wall": "wall time", "cpu": "CPU time", "program": "the program's own timer"}


class Entry(NamedTuple):
    name: str
    cell: Cell
    comparison: Comparison | None  # None for the baseline


def name(variant: str) -> str:
    return variant or "(no flags)"


def names(variants: Iterable[str]) -> str:
    return ", ".join(f'"{name(variant)}"' for variant in dict.fromkeys(variants))


def entries(result: SpeedupResult, index: int) -> list[Entry]:
    """A data set's column of the grid: one entry for each variant."""
    trial, others = result.trials[index], len(result.variants) - 1
    comparisons: list[Comparison | None] = [*result.comparisons[index * others : (index + 1) * others]]
    comparisons.insert(trial.baseline, None)
    return [
        Entry(name(variant.name), cell, comparison)
        for variant, cell, comparison in zip(result.variants, trial.cells, comparisons, strict=False)
    ]


def summary(result: SpeedupResult) -> Iterator[tuple[str, str, str]]:
    """Each variant over all data sets: its name, its least and greatest speedup, and how often it got each verdict."""
    for variant in dict.fromkeys(one.variant for one in result.comparisons):
        own = [one for one in result.comparisons if one.variant == variant]
        speedups = sorted(one.speedup for one in own if one.speedup is not None)
        span = " to ".join(dict.fromkeys(map(factor, speedups[:1] + speedups[-1:])))
        verdicts = Counter(one.verdict for one in own).most_common()
        yield name(variant), span or "-", ", ".join(f"{verdict} on {count}" for verdict, count in verdicts)


def factor(speedup: float | None) -> str:
    return "-" if speedup is None else f"{_figure(speedup)}x"


def interval(comparison: Comparison) -> str:
    if comparison.interval is None:
        return "unbounded" if comparison.speedup else "-"
    return " to ".join(map(_figure, comparison.interval))


def _figure(value: float) -> str:
    return f"{value:.3f}" if 0.1 <= value < 10 else f"{value:.3g}" if value < 1000 else f"{value:,.0f}"


def method(trial: Trial) -> str:
    if not trial.rounds:
        return "not timed"
    loops = f" of {counted(trial.loops, 'loop')}" if trial.loops > 1 else ""
    return f"{counted(trial.rounds, 'round')}{loops}, measured by {CLOCKS[trial.clock]}"


def headline(result: SpeedupResult) -> tuple[str, str]:
    """And its tone."""
    sentence, tone = _finding(result)
    if tone != "bad" and (reservations := list(_reservations(result))):
        sentence, tone = "; ".join([sentence, *reservations]), "warn"
    return (sentence, tone) if result.complete else (f"Unfinished. {sentence}", "warn")


def _reservations(result: SpeedupResult) -> Iterator[str]:
    """What a gain does not vouch for."""
    winners = _sound_and_faster(result)
    gains = [one for one in result.comparisons if one.verdict == "faster" and one.variant in winners]
    if unchecked := [one.variant for one in gains if not one.output_checked]:
        yield "its output was not checked" if len(winners) == 1 else f"the output of {names(unchecked)} was not checked"
    elif any(one.unchecked for one in gains):
        yield "part of the output was not checked"
    if undecided := {
        one.dataset for one in result.comparisons if one.verdict == "inconclusive" and one.variant in winners
    }:
        yield f"not decided on {counted(len(undecided), 'data set')}"
    if wrong := _unsound(result):
        yield f"{counted(len(wrong), 'variant')} failed or gave wrong output"


def _unsound(result: SpeedupResult) -> set[str]:
    return {one.variant for one in result.comparisons if one.verdict in ("failed", "wrong-output")}


def _sound_and_faster(result: SpeedupResult) -> list[str]:
    """A gain on one data set is worth nothing beside a wrong answer on another."""
    unsound = _unsound(result)
    return [variant for variant in dict.fromkeys(_with_verdict(result, "faster")) if variant not in unsound]


def _finding(result: SpeedupResult) -> tuple[str, str]:
    verdicts = {comparison.verdict for comparison in result.comparisons}
    if result.flips:
        return "The winner depends on the data set", "warn"
    if verdicts <= {"failed", "wrong-output"}:
        return "No variant could be compared with the baseline", "bad"
    if _any_faster(result) and len(set(result.best)) == 1:
        return f"{names(result.best)} is the fastest{' overall' * (len(result.trials) > 1)}", "good"
    if winners := _sound_and_faster(result):
        return f"Faster than the baseline: {names(winners)}", "good"
    if "faster" in verdicts:
        return "The variant that is faster on one data set fails or gives wrong output on another", "bad"
    if {"inconclusive", "slower"} <= verdicts:
        return "At least one variant is slower, and none is shown to be faster yet", "warn"
    if "inconclusive" in verdicts:
        return "Not decided: there may or may not be a speedup", "warn"
    if "slower" in verdicts:
        return "Nothing is faster than the baseline", "quiet"
    return f"No difference beyond {result.experiment.margin * 100:g}%", "quiet"


def _any_faster(result: SpeedupResult) -> bool:
    return bool(_sound_and_faster(result))


def _with_verdict(result: SpeedupResult, verdict: str) -> Iterator[str]:
    return (comparison.variant for comparison in result.comparisons if comparison.verdict == verdict)


def conclusions(result: SpeedupResult) -> Iterator[str]:
    for flip in result.flips:
        yield (
            f"Flip: {names([flip.variant])} is faster than {names([flip.baseline])} on {', '.join(flip.faster_on)}, "
            f"and slower on {', '.join(flip.slower_on)}."
        )
    if any(comparison.verdict in ("faster", "slower") for comparison in [*result.comparisons, *result.rivals]):
        yield from _ranking(result)
    yield from _faults(result, "wrong-output", "Wrong output")
    yield from _faults(result, "failed", "Failed")
    yield from _not_checked(result)
    if rounds_needed(result):
        yield "More rounds would settle what is inconclusive, and --resume adds them."


def _faults(result: SpeedupResult, verdict: str, label: str) -> Iterator[str]:
    """With several data sets the reasons stand far below, so the first one's finding is given here."""
    found = [one for one in result.comparisons if one.verdict == verdict]
    if not found:
        return
    first, variants = found[0], names(one.variant for one in found)
    if len(result.trials) == 1 or not first.reason:
        yield f"{label}: {variants}."
        return
    which = f", for {names([first.variant])}" if variants != names([first.variant]) else ""
    finding = first.reason.partition(". ")[0].rstrip(".")
    yield f"{label}: {variants}. On {first.dataset}{which}: {finding}."


def rounds_needed(result: SpeedupResult) -> int:
    return max((comparison.rounds_needed or 0 for comparison in result.comparisons), default=0)


def _not_checked(result: SpeedupResult) -> Iterator[str]:
    variants: dict[tuple[bool, str], list[str]] = {}
    for one in result.comparisons:
        if one.unchecked and one.verdict not in ("failed", "wrong-output"):
            variants.setdefault((one.output_checked, one.unchecked), []).append(one.variant)
    for (checked, why), found in variants.items():
        which = f" for {names(found)}" if len(set(found)) < len(result.variants) - 1 else ""
        yield f"Left out of the output check{which}: {why}." if checked else f"Output not verified{which}: {why}."


def _ranking(result: SpeedupResult) -> Iterator[str]:
    alike = all(trial.best == result.best for trial in result.trials)
    if alike and len(set(result.best)) == 1 and _any_faster(result):
        return  # the headline has said it
    if not alike:
        yield from (f"Best on {trial.dataset}: {_winners(trial.best)}." for trial in result.trials if trial.rounds)
    if result.best:
        is_baseline = {one.baseline for one in result.comparisons} == set(result.best)
        yield f"Best overall: {_winners(result.best)}{', the baseline' * is_baseline}."
    elif result.compromise is not None:
        yield f"No variant is best everywhere. On average, {names([result.compromise])} leads."


def _winners(best: list[str]) -> str:
    return names(best) + (" (too close to rank)" if len(set(best)) > 1 else "") if best else "none"


def confidence(result: SpeedupResult) -> str:
    return (
        "Speedup is the baseline's time divided by the variant's. "
        f"With {100 * (1 - result.experiment.alpha):g}% confidence, every true speedup lies in its interval."
    )


def spread(result: SpeedupResult, variant: int) -> str:
    """The most that placement alone moved a variant's time, on any data set."""
    spreads = [found for trial in result.trials if (found := trial.cells[variant].placement_spread) is not None]
    return f"{max(spreads):.0%}" if spreads else "-"
