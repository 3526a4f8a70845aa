"""Check how well a layer's quantisation ranges suit its values.

A floor is measured with the candidate's own ranges, so it would explain the error of a badly chosen one. Hence these
checks. In them, `spare_db` is how far an SQNR stands above the table's limit for the layer's precision.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from bringup.accuracy import thresholds
from bringup.accuracy.precision import Precision
from bringup.accuracy.rounding import FixedSteps
from bringup.core.graph import Node
from bringup.jobs.compare.collect.stats import LayerStats, RangeUse
from bringup.jobs.compare.plan import LayerPlan, PlannedLayer
from bringup.jobs.compare.qparams import quantized_range
from bringup.jobs.compare.verdict.findings import Finding, format_db
from bringup.measure.sums import ChannelSums, Sums, decibels

_FIXED_RANGE = frozenset({"Softmax", "Sigmoid", "Tanh", "HardSigmoid", "LogSoftmax", "LpNormalization"})
_CALIBRATE_AGAIN = "Calibrate again, on samples prepared exactly like these, or narrow this tensor's range."
_OWN_SCALES = "Give these values a scale of their own, as a separate tensor, or leave this layer in float."


def range_findings(
    plan: LayerPlan, layer: PlannedLayer, layer_stats: Mapping[int, LayerStats], precision: Precision
) -> Iterator[Finding | None]:
    stats = layer_stats[layer.index]
    for use in _range_uses(layer, stats):
        inherited = any(quantized_range(plan.layers[source].qparams) == use.span for source in layer.upstream)
        is_chosen = not inherited and not layer.kinds & _FIXED_RANGE
        yield _clipping(use, precision)
        yield _low_resolution(use, precision, is_chosen=is_chosen)
    yield _coarse_weights(stats, precision)
    yield _shared_scale(plan, layer, layer_stats)
    yield _lost_in_floats(stats, precision)


def miscalibrated_input(layer: PlannedLayer, stats: LayerStats) -> str | None:
    """A sentence, if a faulty input's range is far from its samples'. That spoils every later range as well."""
    span, total = quantized_range(layer.qparams), stats.total
    width = max(total.reference_max, 0) - min(total.reference_min, 0)
    if layer.op != "input" or span is None or not width:
        return None
    if 1 / thresholds.GROSSLY_SHORT_RANGE < (span.high - span.low) / width < thresholds.WASTED_RANGE:
        return None
    return (
        f"The model seems calibrated on inputs that were scaled differently: {layer.pair.reference!r} is quantised "
        f"for {span.low:.4g} to {span.high:.4g}, and these samples span {_format_range(total)}."
    )


def _range_uses(layer: PlannedLayer, stats: LayerStats) -> Iterator[RangeUse]:
    """Of its output, and of the quantisers inside it."""
    steps = FixedSteps.of(layer.qparams)
    if steps and stats.own and stats.in_range:
        yield RangeUse(steps.span, stats.total, stats.own, stats.in_range)
    for floor in stats.floors:
        yield from floor.ranges


def _clipping(use: RangeUse, precision: Precision) -> Finding | None:
    """The range is too narrow for the values."""
    span, total, own, in_range, _ = use
    if own.error <= 2 * in_range.error:
        return None
    # By the reference's values, since damage upstream may drive any layer out of its range.
    overshoot = (max(total.reference_max, span.high) - min(total.reference_min, span.low)) / _width(use)
    spare_db = decibels(own.signal, own.error - in_range.error) - precision.layer_db
    severe = overshoot >= thresholds.SHORT_RANGE and spare_db < thresholds.CLIPPING_DB.severe
    if not severe and spare_db >= thresholds.CLIPPING_DB.mild:
        return None
    gross = overshoot >= thresholds.GROSSLY_SHORT_RANGE and spare_db < thresholds.CLIPPING_DB.gross
    text = f"{_format_span(use)}, but its values span {_format_range(total)}"
    return Finding(
        "clipping", f"{text}; with them clipped, SQNR is {format_db(own.sqnr_db)}", mild=not severe, gross=gross
    )


def _low_resolution(use: RangeUse, precision: Precision, *, is_chosen: bool) -> Finding | None:
    """The range is so wide that the values use few of its steps."""
    span, total, own, _, _ = use
    if not total.signal or own.identical or own.error > thresholds.FLOOR_MARGIN * _rounding_noise(own, span.step):
        return None
    used_share = (max(total.reference_max, 0) - min(total.reference_min, 0)) / _width(use)
    is_wasted = is_chosen and used_share < 1 / thresholds.WASTED_RANGE
    if not is_chosen:
        limits = thresholds.GIVEN_RANGE_DB
    else:
        limits = thresholds.WASTED_RANGE_DB if is_wasted else thresholds.FULL_RANGE_DB
    spare_db = own.sqnr_db - precision.layer_db
    if spare_db >= limits.mild:
        return None
    undamaged_db = decibels(total.signal, _rounding_noise(total, span.step)) - precision.layer_db
    steps = f"{math.ceil(used_share * _width(use) / span.step):,} of its {round(_width(use) / span.step) + 1:,} steps"
    text = f"{_format_span(use)}, but its values ({_format_range(total)}) use only {steps}"
    return Finding(
        "resolution",
        f"{text}, so SQNR is {format_db(own.sqnr_db)}",
        mild=spare_db >= limits.severe,
        gross=max(spare_db, undamaged_db) < limits.gross,
        remedy=_CALIBRATE_AGAIN if is_wasted else "",
    )


def _coarse_weights(stats: LayerStats, precision: Precision) -> Finding | None:
    floor = stats.floor
    if floor is None or not floor.mostly_weights or not stats.in_range or not stats.in_range.signal:
        return None
    level_db = stats.in_range.sqnr_db
    spare_db = level_db - precision.layer_db
    few_steps = floor.weight_range_used <= 1 / thresholds.WASTED_RANGE and spare_db < thresholds.WASTED_RANGE_DB.severe
    if not few_steps and spare_db >= thresholds.COARSE_WEIGHTS_DB:
        return None
    text = f"its weights are rounded so coarsely that layer SQNR is {format_db(level_db)}"
    return Finding("weights", text, mild=not few_steps, gross=few_steps)


def _lost_in_floats(stats: LayerStats, precision: Precision) -> Finding | None:
    """Values that underflow or cancel, so that one layer alone loses more than a whole model may."""
    if precision.quantised or not stats.own or not stats.own.signal or stats.own.sqnr_db >= precision.output_db:
        return None
    if stats.floor and stats.floor.holds_integers:
        return None
    text = (
        f"{precision.name} is too coarse here: its rounding alone lowers layer SQNR to {format_db(stats.own.sqnr_db)}"
    )
    return Finding("resolution", text, mild=True, remedy="Leave this layer in float32.")


def _rounding_noise(sums: Sums, step: float) -> float:
    return sums.count * step * step / 12


def _width(use: RangeUse) -> float:
    return use.span.high - use.span.low or 1e-30


def _format_span(use: RangeUse) -> str:
    subject = f"the quantisation range of {use.tensor}" if use.tensor else "its quantisation range"
    return f"{subject} is {use.span.low:.4g} to {use.span.high:.4g}"


def _format_range(sums: Sums) -> str:
    return f"{sums.reference_min:.4g} to {sums.reference_max:.4g}"


class _Slice(NamedTuple):
    """A run of channels."""

    name: str
    start: int
    stop: int


def _shared_scale(plan: LayerPlan, layer: PlannedLayer, layer_stats: Mapping[int, LayerStats]) -> Finding | None:
    """One scale for values of very different size: a detector's boxes survive, and its scores all round to zero."""
    stats, span = layer_stats[layer.index], quantized_range(layer.qparams)
    step = span.step if span else stats.stored_step
    channels, looks_sound = stats.channels, stats.own and stats.own.sqnr_db > thresholds.RUINED_SLICE_DB
    if not step or channels is None or not looks_sound:
        return None
    for name, start, stop in _slices(plan, layer, layer_stats, channels):
        signal, error = channels.signal[start:stop].sum(), channels.error[start:stop].sum()
        level_db, rms = decibels(signal, error), np.sqrt(signal / (channels.elements * (stop - start)))
        if signal and level_db < thresholds.ROUNDED_AWAY_DB and rms < step:
            text = (
                f"values of very different size share one scale, {step:.3g}: those of {name} ({start} to "
                f"{stop - 1} along axis {stats.axis}) are about {rms:.2g}, so their SQNR is {format_db(level_db)}"
            )
            last = layer.subgraph.nodes[-1:]
            concat = last[0].name if last and last[0].kind == "Concat" else None
            return Finding("resolution", text, gross=True, node=concat, remedy=_OWN_SCALES)
    return None


def _slices(
    plan: LayerPlan, layer: PlannedLayer, layer_stats: Mapping[int, LayerStats], channels: ChannelSums
) -> list[_Slice]:
    """The parts of a concatenation; or, in a model's output, the long runs of channels that are far weaker."""
    nodes = layer.subgraph.nodes
    if nodes and nodes[-1].kind == "Concat":
        ends = _concatenation_ends(plan, nodes[-1], layer_stats[layer.index], layer_stats)
        if ends and ends[-1] == channels.channels:
            parts = map(_Slice, nodes[-1].inputs, [0, *ends], ends)
            return [part for part in parts if part.stop > part.start]
    if layer.pair.reference not in plan.reference.graph.outputs or layer.kinds & (_FIXED_RANGE | {"Relu", "Clip"}):
        return []
    weak = channels.signal < channels.signal.max() / thresholds.WEAK_CHANNEL
    runs = np.flatnonzero(np.diff(weak, prepend=False, append=False)).reshape(-1, 2).tolist()
    return [_Slice("one slice", start, stop) for start, stop in runs if stop - start >= weak.size * thresholds.WEAK_RUN]


def _concatenation_ends(
    plan: LayerPlan, concat: Node, stats: LayerStats, layer_stats: Mapping[int, LayerStats]
) -> list[int] | None:
    """The channel at which each input ends. None where the size of one is not known."""
    assert stats.shape and stats.axis is not None
    sizes = []
    for name in concat.inputs:
        measured = layer_stats.get(plan.by_reference.get(name, -1))
        shape = measured.shape if measured else plan.reference.graph.info(name).shape
        size = shape[stats.axis] if shape and len(shape) == len(stats.shape) else None
        if not isinstance(size, int):
            return None
        sizes.append(size)
    return list(accumulate(sizes))
