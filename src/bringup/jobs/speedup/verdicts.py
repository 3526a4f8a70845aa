"""From samples to verdicts. Nothing here runs anything, so a stored result can be judged again."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import combinations, groupby
from statistics import geometric_mean, median

from msgspec.structs import replace

from bringup.core.results.speedup import (
    Cell,
    Clock,
    Comparison,
    Experiment,
    Flip,
    Sample,
    SpeedupResult,
    Trial,
    Variant,
)
from bringup.jobs.speedup.subject import distinct
from bringup.measure.paired import Judgement, PairedTest

RIVALS_SHARE = 0.2  # of alpha, for finding the best among the variants that are not the baseline
SAMPLES_FOR_A_PLACEMENT = 5
MEDIANS_AGREE = 0.02


class PairwiseTests:
    """Every pair of variants on one data set. A pair's first verdict is final."""

    def __init__(self, experiment: Experiment, variants: Sequence[Variant], datasets: int, trial: Trial) -> None:
        self._variants, self._trial, self._min_rounds = variants, trial, experiment.min_rounds
        self.running = [index for index in distinct(variants) if trial.cells[index].status == "ok"]
        self.baseline = self.running[0] if self.running else 0  # the next takes the place of one that failed

        others = max(1, len(distinct(variants)) - 1)
        share = RIVALS_SHARE if others > 1 else 0
        self._baseline_alpha = experiment.alpha * (1 - share) / (others * datasets)
        self._rival_alpha = experiment.alpha * share / (max(1, math.comb(others, 2)) * datasets)

        self._tests = {
            pair: PairedTest(alpha=self._alpha(pair), margin=experiment.margin)
            for pair in combinations(self.running, 2)
        }
        self._open = set(self._tests)
        self._beaten: set[int] = set()
        for _, samples in groupby(trial.samples, lambda sample: sample.round):
            self.add_round({sample.variant: sample.time_us for sample in samples})

    def add_round(self, times: Mapping[int, float]) -> None:
        for first, second in [pair for pair in self._open if pair[0] in times and pair[1] in times]:
            found = self._tests[first, second].add(times[first], times[second])
            if found.verdict != "inconclusive" and found.count >= self._min_rounds:
                self._open.remove((first, second))
                if found.verdict != "same":
                    self._beaten.add(first if found.verdict == "faster" else second)

    def wanted(self) -> list[int]:
        """The variants of the next round. The order of two that are both beaten is not worth a run."""
        pairs = [pair for pair in self._open if self.baseline in pair or not self._beaten.issuperset(pair)]
        return sorted({index for pair in pairs for index in pair})

    def comparisons(self) -> list[Comparison]:
        return [self._compared(self.baseline, index) for index in range(len(self._variants)) if index != self.baseline]

    def rivals(self) -> list[Comparison]:
        return [self._compared(*pair) for pair in self._tests if self.baseline not in pair]

    def unbeaten(self) -> list[int]:
        verdicts = {pair: test.judgement.verdict for pair, test in self._tests.items()}
        beaten = {pair[found == "slower"] for pair, found in verdicts.items() if found in ("faster", "slower")}
        return [index for index in range(len(self._variants)) if self._original(index) in set(self.running) - beaten]

    def _original(self, index: int) -> int:
        """The variant that is timed for this one: the first with identical code."""
        original = self._variants[index].identical_to
        return index if original is None else original

    def _alpha(self, pair: tuple[int, int]) -> float:
        return self._baseline_alpha if self.baseline in pair else self._rival_alpha

    def _compared(self, first: int, second: int) -> Comparison:
        original = self._original(second)
        cell = self._trial.cells[original]
        found = Comparison(
            dataset=self._trial.dataset,
            baseline=self._variants[first].name,
            variant=self._variants[second].name,
            verdict="failed",
            output_checked=cell.output_checked,
            unchecked=cell.unchecked,
        )
        if cell.status != "ok":
            return replace(found, verdict=cell.status, reason=cell.reason)
        if original == first:
            return replace(found, verdict="same", speedup=1.0, interval=(1.0, 1.0), reason="identical code")
        test = self._tests[first, original]
        judged = test.judgement
        needed = test.pairs_needed() if judged.verdict == "inconclusive" else None
        reasons = [
            "" if original == second else f"the same code as {self._variants[original].name}",
            _what_would_decide(needed) if judged.verdict == "inconclusive" else "",
            self._against_the_medians(first, original, judged),
        ]
        return replace(
            found,
            verdict=judged.verdict,
            speedup=judged.speedup,
            interval=judged.interval,
            rounds=judged.count,
            rounds_needed=needed,
            alpha=self._alpha((first, original)),
            reason="; ".join(filter(None, reasons)),
        )

    @cached_property
    def _times(self) -> dict[int, dict[int, float]]:
        """By variant and round."""
        times: dict[int, dict[int, float]] = defaultdict(dict)
        for sample in self._trial.samples:
            times[sample.variant][sample.round] = sample.time_us
        return times

    def _against_the_medians(self, first: int, second: int, judged: Judgement) -> str:
        """Why the speedup is not the ratio of the two medians that stand beside it, where it is not."""
        times = self._times[first], self._times[second]
        if not judged.speedup or _close(judged.speedup, ratio := median(times[0].values()) / median(times[1].values())):
            return ""
        rounds = sorted(times[0].keys() & times[1].keys())[: judged.count]
        one, other = (median(side[number] for number in rounds) for side in times)
        if _close(judged.speedup, one / other):
            theirs = f"{one / 1e3:.4g} and {other / 1e3:.4g} ms"
            why = f"the verdict used only {len(rounds)} of the rounds, whose medians were {theirs}"
        else:
            why = "the times varied from round to round, and the speedup is the median of each round's own ratio"
        return f"dividing the two medians gives {ratio:.3g}x, but {why}"


def _what_would_decide(needed: int | None) -> str:
    return f"about {needed:,} rounds would decide it" if needed else "the difference is too close to --margin to decide"


def _close(speedup: float, ratio: float) -> bool:
    return math.isclose(speedup, ratio, rel_tol=MEDIANS_AGREE)


def judged(result: SpeedupResult) -> SpeedupResult:
    """Fill in all that follows from the samples."""
    variants = result.variants
    trial_tests = [PairwiseTests(result.experiment, variants, len(result.trials), trial) for trial in result.trials]
    by_dataset = [tests.comparisons() for tests in trial_tests]
    comparisons = [comparison for found in by_dataset for comparison in found]
    rivals = [comparison for tests in trial_tests for comparison in tests.rivals()]
    best = _best_everywhere(trial_tests, variants)
    means = _mean_speedups(trial_tests, by_dataset, len(variants))
    leader = max(means, key=means.__getitem__, default=None)
    return replace(
        result,
        comparisons=comparisons,
        rivals=rivals,
        flips=_flips([*comparisons, *rivals]),
        best=best,
        compromise=None if best or leader is None else variants[leader].name,
        variants=[replace(variant, mean_speedup=means.get(index)) for index, variant in enumerate(variants)],
        trials=[_judged_trial(trial, tests, variants) for trial, tests in zip(result.trials, trial_tests, strict=True)],
    )


def _best_everywhere(trial_tests: Sequence[PairwiseTests], variants: Sequence[Variant]) -> list[str]:
    unbeaten = [tests.unbeaten() for tests in trial_tests]
    return [variant.name for index, variant in enumerate(variants) if all(index in found for found in unbeaten)]


def _judged_trial(trial: Trial, tests: PairwiseTests, variants: Sequence[Variant]) -> Trial:
    best = [variants[index].name for index in tests.unbeaten()]
    return replace(trial, baseline=tests.baseline, best=best, cells=_summarised(trial, variants))


def _mean_speedups(
    trial_tests: Sequence[PairwiseTests], by_dataset: Sequence[list[Comparison]], count: int
) -> dict[int, float]:
    if len({tests.baseline for tests in trial_tests}) != 1 or not all(tests.running for tests in trial_tests):
        return {}
    baseline = trial_tests[0].baseline
    means = {baseline: 1.0}
    others = (index for index in range(count) if index != baseline)
    for index, comparisons in zip(others, zip(*by_dataset, strict=True), strict=True):
        if all(comparison.speedup for comparison in comparisons):
            means[index] = geometric_mean(comparison.speedup for comparison in comparisons)
    return means


def _flips(comparisons: Iterable[Comparison]) -> list[Flip]:
    seen: dict[tuple[str, str], dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for comparison in comparisons:
        seen[comparison.baseline, comparison.variant][comparison.verdict].append(comparison.dataset)
    return [
        Flip(baseline=baseline, variant=variant, faster_on=on["faster"], slower_on=on["slower"])
        for (baseline, variant), on in seen.items()
        if on["faster"] and on["slower"] and len({*on["faster"], *on["slower"]}) > 1
    ]


def _summarised(trial: Trial, variants: Sequence[Variant]) -> list[Cell]:
    samples: dict[int, list[Sample]] = defaultdict(list)
    for sample in trial.samples:
        samples[sample.variant].append(sample)
    cells = [_with_times(cell, samples[index], trial.clock) for index, cell in enumerate(trial.cells)]
    return [cells[index if one.identical_to is None else one.identical_to] for index, one in enumerate(variants)]


def _with_times(cell: Cell, samples: Sequence[Sample], clock: Clock) -> Cell:
    if not samples:
        return cell
    by_placement: dict[int, list[float]] = defaultdict(list)
    for sample in samples:
        # Placement acts on the processor, whose time is far steadier under load than the wall's.
        by_placement[sample.placement].append(sample.cpu_us if sample.cpu_us and clock == "wall" else sample.time_us)
    medians = [median(times) for times in by_placement.values() if len(times) >= SAMPLES_FOR_A_PLACEMENT]
    cpu = [sample.cpu_us for sample in samples if sample.cpu_us is not None]
    return replace(
        cell,
        median_us=median(sample.time_us for sample in samples),
        cpu_median_us=median(cpu) if cpu else None,
        placement_spread=max(medians) / min(medians) - 1 if len(medians) > 1 else None,
    )
