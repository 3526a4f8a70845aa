"""A bound that needs no run: whatever else a layer rounds, its floor is at least the rounding of its output."""

from __future__ import annotations

import math

import numpy as np

from bringup.accuracy import precision as precisions
from bringup.accuracy.outputs import holds_indices
from bringup.accuracy.precision import Precision
from bringup.accuracy.rounding import FixedSteps, FloatFormat, noise_power
from bringup.accuracy.thresholds import FEW_VALUES, FLOOR_MARGIN, RUINED_SLICE_DB, SLICE_MARGIN
from bringup.core.tensor import Array, Tensor
from bringup.jobs.compare.collect.stats import Doubt, LayerStats
from bringup.jobs.compare.plan import MAX_SLICES, LayerPlan, PlannedLayer
from bringup.measure.sums import ChannelSums, Sums
from bringup.measure.tensors import compare_by_channel

_SAMPLED_VALUES = 4096
_HALVES = (precisions.FLOAT16, precisions.BFLOAT16)


def add_bound(plan: LayerPlan, layer: PlannedLayer, stats: LayerStats, tensors: tuple[Tensor, Tensor]) -> None:
    """Note in the statistics of one sample what rounding the output costs, and whether the error is beyond that."""
    own = stats.in_range
    assert own and stats.worst_own
    if own.nonfinite_mismatches or not own.count:
        return
    sample = stats.worst_own.sample
    if holds_indices(tensors[0]):
        stats.doubts = {} if own.identical else {sample: Doubt(_excess_db(own.error, 1) + 1, -math.inf)}
        return
    stored = [stats.stored] if stats.stored else []
    precision = precisions.coarsest([layer.precision, *stored])
    is_declared = declares_rounding(plan, layer, precision)
    stats.output_noise = _output_noise(layer, float_precision(layer, stored), tensors[0], own)
    noise = stats.output_noise + table_noise(own.signal, table_precision(precision, is_declared=is_declared))
    doubt = Doubt(_excess_db(own.error, FLOOR_MARGIN * noise), _slice_excess_db(layer, stats, tensors, noise))
    if max(doubt) > 0:
        stats.doubts = {sample: doubt}


def float_precision(layer: PlannedLayer, stored: list[Precision]) -> Precision:
    """What its activations are computed in, between any quantisers. `stored` is what a dump's values show."""
    return precisions.coarsest([layer.float_precision, *(found for found in stored if found in _HALVES)])


def declares_rounding(plan: LayerPlan, layer: PlannedLayer, precision: Precision) -> bool:
    """Whether it is known how the layer rounds: from a float type alone, or from the scales in a model's file."""
    if precision.layer_db >= precisions.BFLOAT16.layer_db and not precision.quantised:
        return True
    if precision is not layer.declared_precision:
        return False
    return plan.reference_is_quantized or bool(plan.candidate.model and plan.candidate.has_structure)


def table_precision(precision: Precision, *, is_declared: bool) -> Precision:
    """The format whose fixed limit covers undeclared rounding. If all is declared, float32 arithmetic remains."""
    return precisions.FLOAT32 if is_declared and precision is not precisions.FLOAT64 else precision


def table_noise(signal: float, precision: Precision) -> float:
    """The table's limit as a noise: with `FLOOR_MARGIN` times this error, a layer is exactly at that limit."""
    return signal * 10 ** (-precision.layer_db / 10) / FLOOR_MARGIN


def output_noise(layer: PlannedLayer, floats: Precision, values: Array) -> Array:
    """The squared error to expect at each value from storing it, on either side."""
    noise = noise_power(FloatFormat.named(floats.name), values) if floats in _HALVES else np.zeros_like(values)
    if candidate := FixedSteps.of(layer.qparams):
        values = candidate.clip(values)
        noise = noise + noise_power(candidate, values)
    if reference := FixedSteps.of(layer.reference_qparams):  # the values are rounded already, but near-ties may flip
        flips = np.square(reference.steps(values)) / 12 * (values != 0)
        noise = np.maximum(noise, flips) if candidate and candidate.span == reference.span else noise + flips
    return noise


def margin_for(margin: float, count: float) -> float:
    """The mean of a few squared errors strays further from what is expected."""
    return margin * (1 + FEW_VALUES / 2 / max(count, 1))


def slice_limits(layer: PlannedLayer, noise: Array | float, mean_noise: float, size: int) -> Array:
    """The most error that each row or channel of `size` values may have, given the noise expected in it.

    One that is quiet in the floor's run by chance is still allowed a step, and the tensor's usual error.
    """
    steps = [FixedSteps.of(info) for info in (layer.qparams, layer.reference_qparams)]
    step = max((found.span.step for found in steps if found and found.quantization.levels is None), default=0.0)
    least = max(step * step / 12, mean_noise if size < FEW_VALUES else mean_noise / SLICE_MARGIN)
    return np.asarray(margin_for(SLICE_MARGIN, size) * np.maximum(noise, least * size))


def is_ruined(signal: Array, error: Array) -> Array:
    return np.asarray(signal < error * 10 ** (RUINED_SLICE_DB / 10))


def _output_noise(layer: PlannedLayer, floats: Precision, expected: Tensor, own: Sums) -> float:
    """From evenly spread values."""
    if floats not in _HALVES and not layer.qparams and not layer.reference_qparams:
        return 0.0
    steps = [FixedSteps.of(info) for info in (layer.qparams, layer.reference_qparams)]
    if any(found and found.quantization.axis is not None for found in steps):  # a value's step depends on its place
        values = np.asarray(expected.real(), float)
    else:
        stride = max(1, expected.data.size // _SAMPLED_VALUES) | 1
        values = np.asarray(Tensor(expected.data.flat[::stride], expected.quantization).real(), float)
    with np.errstate(all="ignore"):
        values = np.nan_to_num(values, nan=0, posinf=0, neginf=0)
        noise, signal = float(output_noise(layer, floats, values).sum()), float(np.square(values).sum())
    by_signal = own.signal / signal if signal else 0.0
    # A float format's noise follows the signal. For steps take the smaller ratio, in case loud values were picked.
    return noise * (min(by_signal, own.count / values.size) if any(steps) else by_signal)


def _slice_excess_db(layer: PlannedLayer, stats: LayerStats, tensors: tuple[Tensor, Tensor], noise: float) -> float:
    """How far the worst ruined row or channel is beyond the least that it is allowed."""
    own, shape, worst_db = stats.in_range, tensors[0].shape, -math.inf
    assert own
    for axis, count in enumerate(shape):
        if not 1 < count <= MAX_SLICES:
            continue
        size = math.prod(shape) // count
        limit = float(slice_limits(layer, 0.0, noise / own.count, size))
        if min(own.error, own.max_abs**2 * size) > limit:
            slices = _slices(stats, tensors, axis)
            ruined = slices.error[is_ruined(slices.signal, slices.error)]
            worst_db = max(worst_db, _excess_db(float(ruined.max(initial=0)), limit))
    return worst_db


def _slices(stats: LayerStats, tensors: tuple[Tensor, Tensor], axis: int) -> ChannelSums:
    return stats.channels if stats.channels and axis == stats.axis else compare_by_channel(*tensors, axis)[1]


def _excess_db(error: float, limit: float) -> float:
    return 10 * (math.log10(error) - math.log10(max(limit, 1e-300))) if error else -math.inf
