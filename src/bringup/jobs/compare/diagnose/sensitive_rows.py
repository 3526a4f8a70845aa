"""An output's row that is ruined although every layer is sound: would any rounding of that size ruin it?

A model may magnify all error at a few positions, as at the edge of a mask or at a token that attention has nearly no
use for. The reference shows that when it runs with each layer's own error shuffled, which keeps the error's size and
loses its place. A row that some layer spoils, as by clipping it, then stops standing out.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from bringup.accuracy.slices import Slice
from bringup.accuracy.thresholds import FLOOR_DRAWS, SLICE_ERROR_DB
from bringup.core.tensor import Tensor
from bringup.jobs.compare.collect.runner import Runner, SampleRun
from bringup.jobs.compare.collect.stats import Measurements
from bringup.jobs.compare.diagnose.attribution import injections
from bringup.jobs.compare.plan import PlannedLayer
from bringup.jobs.compare.verdict import Verdict
from bringup.jobs.compare.verdict.findings import format_db
from bringup.measure.tensors import compare_by_channel

_MARGIN = 10 ** (SLICE_ERROR_DB / 10)


def without_sensitive_rows(verdict: Verdict, runner: Runner) -> Measurements | None:
    """The measurements with one axis of one output left unchecked, and a note. None if no ruined row is excused."""
    measurements = verdict.measurements
    for judged in () if verdict.findings else verdict.outputs:
        layer, axis = judged.output.layer, judged.ruined.axis if judged.ruined else None
        if layer is None or axis is None or not _counts_positions(verdict, layer, axis):
            continue
        stats = measurements.agreement[layer.index]
        row = stats.slices.worst_row(axis)
        if row and _is_sensitive(verdict, runner, layer, row):
            note = (
                f"The output {judged.output.name!r} has an SQNR of {format_db(row.sqnr_db)} at index {row.position} of "
                f"axis {axis} on sample {row.sample}. The reference magnifies any error there, so no layer is to blame."
            )
            agreement = measurements.agreement | {layer.index: replace(stats, slices=stats.slices.without(axis))}
            return replace(measurements, agreement=agreement, notes=(*measurements.notes, note))
    return None


def _counts_positions(verdict: Verdict, layer: PlannedLayer, axis: int) -> bool:
    """A ruined sample of a batch, or a ruined channel, is an answer lost, whatever the reason."""
    rank = len(verdict.measurements.outputs[layer.index].shape or ())
    return axis not in (0, verdict.plan.channel_axis(layer, rank) % rank)


def _is_sensitive(verdict: Verdict, runner: Runner, layer: PlannedLayer, row: Slice) -> bool:
    assert row.sample is not None
    run, random = runner.run_sample(row.sample), np.random.default_rng(row.sample)
    for injection in injections(verdict.plan, [run], _RowError(layer.pair.reference, row)):
        errors = {name: error for own in injection.errors.values() for name, error in own.items()}
        for _ in range(FLOOR_DRAWS):
            shuffled = {name: random.permuted(error) for name, error in errors.items() if name not in run.feeds}
            if row.error / _MARGIN <= injection.measure({**injection.feeds, **shuffled}) < np.inf:
                return True
    return False


@dataclass(frozen=True)
class _RowError:
    output: str
    row: Slice

    def measure(self, run: SampleRun, results: Mapping[str, Tensor]) -> float:
        """The row's mean squared error, or 0 if the usual row has nearly as much."""
        expected, actual = run.reference(self.output), results[self.output]
        assert self.row.axis is not None
        if expected is None or expected.shape != actual.shape:
            return 0.0
        errors = compare_by_channel(expected, actual, self.row.axis)[1].error / self.row.values
        error = float(errors[self.row.position])
        return error if error > _MARGIN * np.median(errors) else 0.0
