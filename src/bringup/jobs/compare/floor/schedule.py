"""Measure the floor of the layers that the bound has not cleared, on as few samples as will show each at its worst."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from operator import call

from bringup.accuracy.thresholds import STAND_IN_DB
from bringup.jobs.compare.collect.overlap import overlapped_map
from bringup.jobs.compare.collect.runner import Runner
from bringup.jobs.compare.collect.stats import Floor, LayerStats, Measurements
from bringup.jobs.compare.floor.experiment import measure_floor
from bringup.jobs.compare.plan import LayerPlan


def with_floors(plan: LayerPlan, runner: Runner, measurements: Measurements) -> Measurements:
    layers = dict(measurements.layers)
    for sample, indices in layers_by_sample(layers).items():
        for index, floor in _floors(plan, runner, sample, indices, measurements.layers).items():
            layers[index] = replace(layers[index], floors=[*layers[index].floors, floor])
    return replace(measurements, layers=layers)


def _floors(
    plan: LayerPlan, runner: Runner, sample: int, indices: Sequence[int], layers: Mapping[int, LayerStats]
) -> dict[int, Floor]:
    run = runner.run_sample(sample)
    window_of = {index: position for position, window in enumerate(runner.windows) for index in window}

    def experiments() -> Iterator[Callable[[], Floor | None]]:
        for index in indices:
            runner.report("measuring what rounding costs")
            yield partial(measure_floor, plan, plan.layers[index], run.in_window(window_of[index]), layers)

    floors = overlapped_map(call, experiments(), runner.budget.floors_at_once)
    return {index: floor for index, floor in zip(indices, floors, strict=True) if floor}


def layers_by_sample(layers: Mapping[int, LayerStats]) -> dict[int, list[int]]:
    """Which layers to measure on which sample. A greedy cover: first the sample on which most are near their worst."""
    open_doubts = [(index, samples) for index, stats in layers.items() for samples in _worst_samples(stats)]
    chosen = {}
    while open_doubts:
        votes = Counter(sample for _, samples in open_doubts for sample in samples)
        best = max(sorted(votes), key=lambda sample: votes[sample])
        chosen[best] = sorted({index for index, samples in open_doubts if best in samples})
        open_doubts = [(index, samples) for index, samples in open_doubts if best not in samples]
    return chosen


def _worst_samples(stats: LayerStats) -> list[set[int]]:
    """For the whole tensor, and for its rows and channels, where each is in doubt."""
    found = []
    for levels in zip(*stats.doubts.values(), strict=True):
        if (worst_db := max(levels)) > 0:
            found.append({at for at, db in zip(stats.doubts, levels, strict=True) if db >= worst_db - STAND_IN_DB})
    return found
