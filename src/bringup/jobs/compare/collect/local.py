"""Collect on this machine: one sample at a time, and one window of its layers at a time, shared among the cores."""

from __future__ import annotations

import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain, count
from typing import TypeAlias

from bringup.jobs.compare.collect.measure import measure_layer
from bringup.jobs.compare.collect.outputs import measure_outputs
from bringup.jobs.compare.collect.overlap import overlapped_map
from bringup.jobs.compare.collect.parallel import CAN_FORK, forked_map
from bringup.jobs.compare.collect.runner import Runner, SampleRun
from bringup.jobs.compare.collect.stats import LayerStats, Measurements
from bringup.jobs.compare.comparison import Comparison
from bringup.jobs.compare.plan import PlannedLayer

Batch: TypeAlias = list[PlannedLayer]

_LAYERS_PER_BATCH = 8
_BATCHES_PER_PROCESS = 16  # fewer do not pay for a fork


def collect_locally(
    comparison: Comparison, runner: Runner, samples: Sequence[int], layers: range | None = None
) -> Iterator[Measurements]:
    """The measurements of each sample in turn, for those layers or for all."""
    wanted = range(len(comparison.plan.layers)) if layers is None else layers
    windows = [_batches(comparison, [index for index in window if index in wanted]) for window in runner.windows]
    batches = sum(map(len, windows))
    pool = ThreadPoolExecutor(comparison.cores)
    try:
        for position, sample in enumerate(samples):
            runner.done, runner.total = position * batches, len(samples) * batches
            yield _collect_sample(comparison, runner, sample, windows, pool)
    finally:
        pool.shutdown(cancel_futures=True)


def _collect_sample(
    comparison: Comparison, runner: Runner, sample: int, windows: list[list[Batch]], pool: ThreadPoolExecutor
) -> Measurements:
    run = runner.run_sample(sample)
    layers: dict[int, LayerStats] = {}
    done_before = runner.done
    for stats, done in _measure_windows(comparison, runner, run, windows, pool):
        layers.update(stats)
        runner.done = done_before + done
        runner.report("comparing")

    measurements = measure_outputs(comparison, layers.keys(), run, runner.run_unobserved(run))
    measurements.layers = dict(sorted(layers.items()))
    measurements.samples = range(sample, sample + 1)
    measurements.notes = (run.note,) if run.note else ()
    return measurements


def _measure_windows(
    comparison: Comparison, runner: Runner, run: SampleRun, windows: list[list[Batch]], pool: ThreadPoolExecutor
) -> Iterator[tuple[dict[int, LayerStats], int]]:
    """The statistics of each batch, with how many batches are done by then."""
    batches = list(chain.from_iterable(windows))
    if (processes := _processes(comparison, len(batches))) > 1:
        return forked_map(partial(_measure_batch, comparison, run), batches, processes)

    def measure(window: int) -> Iterator[dict[int, LayerStats]]:
        return pool.map(partial(_measure_batch, comparison, run.in_window(window)), windows[window])

    def announced() -> Iterator[int]:
        for window, wanted in enumerate(windows):
            if wanted:
                runner.report("running the reference's subgraphs" if run.is_cut else "comparing")
                yield window

    measured = overlapped_map(measure, announced(), comparison.budget.windows_at_once)
    return zip(chain.from_iterable(measured), count(1))


def _measure_batch(comparison: Comparison, run: SampleRun, batch: Batch) -> dict[int, LayerStats]:
    return {layer.index: measure_layer(comparison, layer, run) for layer in batch}


def _batches(comparison: Comparison, indices: Sequence[int]) -> list[Batch]:
    layers = [comparison.plan.layers[index] for index in indices]
    return [layers[start : start + _LAYERS_PER_BATCH] for start in range(0, len(layers), _LAYERS_PER_BATCH)]


def _processes(comparison: Comparison, batches: int) -> int:
    """More than one only between two large dumps, and never in a thread of somebody else's, such as Dask's."""
    if comparison.plan.models or not CAN_FORK or threading.current_thread() is not threading.main_thread():
        return 1
    return min(comparison.cores, batches // _BATCHES_PER_PROCESS)
