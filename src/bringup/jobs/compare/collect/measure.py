"""Reduce the tensors of one sample to the statistics of each layer."""

from __future__ import annotations

import numpy as np

from bringup.accuracy.layout import align, without_mask
from bringup.accuracy.precision import FLOAT16
from bringup.accuracy.rounding import QuantizedRange
from bringup.accuracy.thresholds import MASKED
from bringup.core.errors import InputError
from bringup.core.tensor import Tensor, is_text, type_name
from bringup.jobs.compare.collect.runner import SampleRun, TensorPair
from bringup.jobs.compare.collect.stats import LayerStats, ShapeMismatch, Worst
from bringup.jobs.compare.collect.stored_precision import stored_precision, stored_step
from bringup.jobs.compare.comparison import Comparison
from bringup.jobs.compare.floor.bound import add_bound
from bringup.jobs.compare.plan import MAX_SLICES, PlannedLayer
from bringup.jobs.compare.qparams import quantized_range
from bringup.measure.histograms import histograms
from bringup.measure.metrics import kl_divergence
from bringup.measure.sums import Sums
from bringup.measure.tensors import compare_by_channel, compare_tensors
from bringup.measure.values import real_blocks


def measure_layer(comparison: Comparison, layer: PlannedLayer, run: SampleRun) -> LayerStats:
    try:
        tensors = run.tensor_pair(layer)
    except InputError as error:
        return LayerStats(unreadable=error.headline)
    if tensors is None or is_text(tensors.reference.data.dtype) or is_text(tensors.candidate.data.dtype):
        return LayerStats(absent=True)

    stats = LayerStats(shape=tensors.reference.shape, candidate_shape=tensors.candidate.shape)
    stats.candidate_dtype = type_name(tensors.candidate.data.dtype)
    axis = comparison.plan.channel_axis(layer, len(tensors.reference.shape))
    compared = _add_own_error(stats, layer, tensors, run.sample, axis) if tensors.own is not None else None
    if tensors.aligned is None:
        stats.shape_mismatch = ShapeMismatch(run.sample, tensors.reference.shape, tensors.candidate.shape)
    else:
        _add_total_error(stats, layer, tensors, run.sample, axis, with_kl="kl" in comparison.request.metrics)
        if not comparison.plan.between_models:
            stats.stored = stored_precision(tensors.reference, tensors.candidate, stats.total.sqnr_db)
            stats.stored_step = stored_step(tensors.candidate) if stats.stored.quantised else None
        elif tensors.candidate.data.dtype == np.float16:  # a file need not state the types of its inner tensors
            stats.stored = FLOAT16
    if compared:
        add_bound(comparison.plan, layer, stats, compared)
    return stats


def _add_own_error(
    stats: LayerStats, layer: PlannedLayer, tensors: TensorPair, sample: int, axis: int
) -> tuple[Tensor, Tensor] | None:
    """Returns the two tensors that `stats.in_range` compares."""
    expected, actual = tensors.own, tensors.aligned
    assert expected
    if actual is None or actual.shape != expected.shape:
        actual = align(expected, tensors.candidate, layer.layout_options)
    if actual is None:
        stats.own_shape_mismatch = ShapeMismatch(sample, expected.shape, tensors.candidate.shape)
        return None
    if layer.masked:
        expected, actual = without_mask(expected, actual)
    stats.own = stats.in_range = own = _compare_with_channels(stats, expected, actual, axis)
    stats.worst_own = Worst(own.sqnr_db, sample)
    span = quantized_range(layer.qparams)
    if span and _is_clipped(own, span):
        stats.clipped_channels = stats.channels
        expected = Tensor(np.clip(expected.real(), span.low, span.high))
        stats.in_range = _compare_with_channels(stats, expected, actual, axis)
    return expected, actual


def _is_clipped(own: Sums, span: QuantizedRange) -> bool:
    """Whether the candidate stays within its range where the reference leaves it."""
    low, high = span.low - span.step, span.high + span.step
    stays_inside = low <= own.candidate_min and own.candidate_max <= high
    return stays_inside and (own.reference_min < low or own.reference_max > high)


def _add_total_error(
    stats: LayerStats, layer: PlannedLayer, tensors: TensorPair, sample: int, axis: int, *, with_kl: bool
) -> None:
    expected, actual = tensors.reference, tensors.aligned
    assert actual
    if layer.masked:
        expected, actual = without_mask(expected, actual)
    if stats.own is None:
        stats.total = _compare_with_channels(stats, expected, actual, axis)
    else:
        stats.total = compare_tensors(expected, actual)
    stats.worst = Worst(stats.total.sqnr_db, sample, stats.total.cosine)
    if stats.total.nan_count or stats.total.inf_count:
        correct = tensors.own if tensors.own and tensors.own.shape == actual.shape else expected
        stats.overflow_peak = _overflow_peak(correct, actual, layer)
    if with_kl and (divergence := kl_divergence(expected, actual, stats.total)) is not None:
        stats.divergence, stats.divergence_samples = divergence, 1
    if sample == 0:
        stats.histograms = histograms(expected, actual)


def _compare_with_channels(stats: LayerStats, expected: Tensor, actual: Tensor, axis: int) -> Sums:
    """Also leaves the sums of each channel in `stats`, where the tensor has channels."""
    shape = expected.shape
    if len(shape) < 2 or not 1 < shape[axis] <= MAX_SLICES:
        return compare_tensors(expected, actual)
    sums, stats.channels = compare_by_channel(expected, actual, axis)
    stats.axis = axis % len(shape)
    return sums


def _overflow_peak(expected: Tensor, actual: Tensor, layer: PlannedLayer) -> float:
    peak = 0.0
    for left, right, _ in real_blocks(expected, actual):
        lost = np.isfinite(left) & ~np.isfinite(right) & (left > MASKED if layer.masked else True)
        peak = max(peak, float(np.abs(left[lost]).max(initial=0)))
    return peak
