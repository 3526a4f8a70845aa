"""The floor of one layer on one sample, and how the layer's own error stands against it.

The first run rounds to nearest. Some errors cannot be reproduced, only imitated at random, and a floor that a few
values decide may then be low by chance. So a layer that the first run does not explain gets more, and the worst counts.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial

import numpy as np

from bringup.accuracy import precision as precisions
from bringup.accuracy.layout import align, without_mask
from bringup.accuracy.outputs import holds_indices
from bringup.accuracy.precision import Precision
from bringup.accuracy.rounding import FixedSteps, FloatFormat, jitter, noise_power
from bringup.accuracy.thresholds import FLOOR_DRAWS, FLOOR_MARGIN, KERNEL_BITS_LOST, MASKED
from bringup.core.errors import BringupError
from bringup.core.tensor import Array, Tensor
from bringup.graph.ops import CONVERSIONS, MOVES
from bringup.jobs.compare.collect.runner import SampleRun
from bringup.jobs.compare.collect.stats import Floor, LayerStats, RangeUse, RuinedSlices
from bringup.jobs.compare.floor import bound
from bringup.jobs.compare.floor.activations import Place, activation_roundings
from bringup.jobs.compare.floor.constants import rounded_constants
from bringup.jobs.compare.floor.rounded_subgraph import RoundedSubgraph
from bringup.jobs.compare.layer_precision import input_precisions, layer_precision, stored_precisions
from bringup.jobs.compare.plan import LayerPlan, PlannedLayer
from bringup.jobs.compare.sources import LiveSource
from bringup.measure.tensors import compare_tensors


def measure_floor(
    plan: LayerPlan, layer: PlannedLayer, run: SampleRun, layer_stats: Mapping[int, LayerStats]
) -> Floor | None:
    """None where the layer has no own error on this sample."""
    tensors = run.tensor_pair(layer)
    if tensors is None or tensors.own is None:
        return None
    actual = tensors.aligned if tensors.aligned and tensors.aligned.shape == tensors.own.shape else None
    if (actual := actual or align(tensors.own, tensors.candidate, layer.layout_options)) is None:
        return None
    with np.errstate(all="ignore"):
        return _Experiment(plan, layer, run, layer_stats, tensors.own, actual).floor()


class _Experiment:
    def __init__(
        self,
        plan: LayerPlan,
        layer: PlannedLayer,
        run: SampleRun,
        layer_stats: Mapping[int, LayerStats],
        expected: Tensor,
        actual: Tensor,
    ) -> None:
        self._plan, self._layer, self._run = plan, layer, run
        self._random = np.random.default_rng([layer.index, run.sample])
        self._precision = layer_precision(layer, layer_stats)
        self._floats = bound.float_precision(layer, stored_precisions(layer, layer_stats))
        self._holds_integers = holds_indices(expected)
        self._inputs_are_rounded = _is_coarse(precisions.coarsest(input_precisions(plan, layer, layer_stats)))
        self._complete = bound.declares_rounding(plan, layer, self._precision) and not (
            _is_coarse(self._precision) and _is_float_dump_of_quantized(plan, layer_stats)
        )
        self._places: list[Place] = []
        self._ranges: list[RangeUse] = []
        self._weights_noise, self._range_used = 0.0, 1.0

        if layer.masked:
            expected, actual = without_mask(expected, actual)
        self._exact, values = self._in_working_type(expected.real(), actual.real())
        self._counted = np.isfinite(self._exact) & np.isfinite(values)
        if layer.masked:
            self._counted &= (self._exact != 0) | (values != 0)
        self._counts_all = bool(self._counted.all())
        steps = FixedSteps.of(layer.qparams)
        self._clipping = steps if steps and _is_within(steps, values) else None
        self._in_range = self._clipping.clip(self._exact) if self._clipping else self._exact
        self._signal = self._squared(self._exact)
        self._error = self._distance(values)

    def floor(self) -> Floor:
        highest = peak = None
        for noise in self._draws():
            highest = noise if highest is None else max(highest, noise, key=np.sum)
            peak = noise if peak is None else np.maximum(peak, noise)
            floor = self._judged(highest, peak)
            is_near = floor.table or floor.holds_integers or floor.error <= FLOOR_MARGIN * floor.noise
            if is_near and floor.error <= floor.allowed and not floor.ruined:
                break
        return floor

    def _in_working_type(self, expected: Array, actual: Array) -> tuple[Array, Array]:
        """float32 takes half the time and memory. It will do for a coarse rounding, if the squares fit."""
        is_enough = _is_coarse(self._precision) and expected.dtype == np.float32 and not self._holds_integers
        dtype = np.float32 if is_enough and _squares_fit(expected) and _squares_fit(actual) else np.float64
        return np.asarray(expected, dtype), np.asarray(actual, dtype)

    # The runs.

    def _draws(self) -> Iterator[Array]:
        """The squared error at each value, run by run."""
        if self._holds_integers and not self._may_flip():
            yield np.zeros_like(self._exact)
            return
        if not self._layer.subgraph.nodes:  # an input
            yield self._noise(self._exact)
            return
        with suppress(BringupError, ValueError, KeyError), self._rounded_subgraph() as subgraph:
            self._note_ranges(subgraph)
            run = partial(subgraph.run, self._exact.dtype)
            with_weights = run()
            self._weights_noise = float(self._distance(with_weights).sum())
            rounds_inside = self._rounds_activations_inside()
            yield self._noise(run(partial(self._rounded, to_nearest=True)) if rounds_inside else with_weights)
            for _ in range(FLOOR_DRAWS - 1):
                yield self._noise(run(partial(self._rounded, to_nearest=False)))
            return
        # The format cannot express the rounded subgraph, or the runtime will not run it.
        self._complete = False
        yield self._noise(self._exact)

    def _rounds_activations_inside(self) -> bool:
        """Beside integer steps, float32 rounds nothing. Where its last bits do count, the later runs show it."""
        return bool(self._places) or self._holds_integers or _is_coarse(self._floats) or not self._precision.quantised

    def _may_flip(self) -> bool:
        """Whether its integers follow from real values that are rounded, and so may change on a near-tie."""
        graph, subgraph = self._plan.reference.graph, self._layer.subgraph
        types = [self._run.fed[name].dtype.name for name in subgraph.inputs]
        types += [graph.info(node.outputs[0]).dtype or "float" for node in subgraph.nodes[:-1]]
        return any("float" in name for name in types) and (self._inputs_are_rounded or _is_coarse(self._precision))

    def _rounded_subgraph(self) -> RoundedSubgraph:
        plan, layer = self._plan, self._layer
        assert isinstance(plan.reference, LiveSource)
        halves = FloatFormat.named(self._floats.name) if _is_coarse(self._floats) else None
        roundings, constants = activation_roundings(plan, layer), rounded_constants(plan, layer, halves, self._random)
        self._places, self._range_used = roundings.places, constants.range_used
        self._complete &= roundings.complete and constants.complete
        return RoundedSubgraph(plan.reference, layer.subgraph, self._run.fed, self._inner_tensors(), constants.stored)

    def _inner_tensors(self) -> list[str]:
        """Those of the reference that are rounded, between the layer's inputs and its output."""
        graph, subgraph = self._plan.reference.graph, self._layer.subgraph
        names = {place.tensor for place in self._places}
        if _is_coarse(self._floats) or not self._precision.quantised:  # beside integer steps, float32 rounds nothing
            names.update(node.outputs[0] for node in subgraph.nodes if node.kind not in MOVES | CONVERSIONS)
        inner = (names & graph.activations) - {*subgraph.inputs, subgraph.output}
        return sorted(name for name in inner if "float" in (graph.info(name).dtype or "float"))

    def _rounded(self, name: str, values: Array, *, to_nearest: bool) -> Array:
        """What takes the place of an input or an inner tensor."""
        if self._holds_integers and name in self._layer.subgraph.inputs:
            values = self._with_ties_broken(name, values)
        for place in self._places:
            if place.tensor == name:
                values = self._rounded_at(place, values, to_nearest=to_nearest)
        if not _is_coarse(self._floats):  # kernels differ in their last bits
            kept = FloatFormat(FloatFormat.named(self._floats.name).bits - KERNEL_BITS_LOST)
            return self._rounded_at(Place(name, kept, is_exact=False), values, to_nearest=False)
        floats = FloatFormat.named(self._floats.name)
        # A runtime may round a tensor only to hand it out, and compute on with more bits.
        is_exact = not np.array_equal(floats.nearest(values), values, equal_nan=True)
        return self._rounded_at(Place(name, floats, is_exact), values, to_nearest=to_nearest)

    def _rounded_at(self, place: Place, values: Array, *, to_nearest: bool) -> Array:
        if place.is_exact and to_nearest:
            return place.rounding.nearest(values)
        if isinstance(place.rounding, FloatFormat) and np.array_equal(values, np.rint(values)):
            return values  # indices or a mask
        kept = place.rounding.clip(values) if place.is_exact else values
        errors = jitter(place.rounding, kept, self._random) * (FLOOR_MARGIN if self._holds_integers else 1)
        return np.where(kept > MASKED, kept + errors, kept)

    def _with_ties_broken(self, name: str, values: Array) -> Array:
        """Quantised values are often equal, and any of them may come first."""
        source = self._plan.by_reference.get(name)
        steps = None if source is None else FixedSteps.of(self._plan.layers[source].qparams)
        return values + steps.steps(values) * self._random.uniform(-0.5, 0.5, values.shape) if steps else values

    def _note_ranges(self, subgraph: RoundedSubgraph) -> None:
        for name, steps, is_exact in self._places:
            if not is_exact or not isinstance(steps, FixedSteps) or not steps.is_uniform:
                continue
            if (values := self._exact if name == self._layer.pair.reference else subgraph.values(name)) is not None:
                rounded, undamaged = Tensor(steps.nearest(values)), self._run.reference(name)
                own, in_range = (compare_tensors(Tensor(before), rounded) for before in (values, steps.clip(values)))
                total = compare_tensors(undamaged, undamaged) if undamaged else own
                self._ranges.append(RangeUse(steps.span, total, own, in_range, name))

    # Their errors.

    def _noise(self, output: Array) -> Array:
        if output.shape != self._exact.shape:  # a count that follows from the data
            output = self._exact
        if self._holds_integers:
            return self._distance(output)
        last = [place.rounding for place in self._places if place.tensor == self._layer.pair.reference]
        noise = bound.output_noise(self._layer, self._floats, output)
        for rounding in last:
            output = rounding.clip(output)
            noise = noise + noise_power(rounding, output)
        return np.asarray(self._distance(output) + self._counted_only(noise, noise))

    def _distance(self, values: Array) -> Array:
        """From the unrounded output, squared, apart from what the candidate's range cuts off."""
        if values.shape != self._exact.shape:
            return np.zeros_like(self._exact)
        if self._holds_integers:
            return np.asarray(values != self._exact, float)
        return self._squared((self._clipping.clip(values) if self._clipping else values) - self._in_range)

    def _squared(self, values: Array) -> Array:
        return self._counted_only(np.square(values), values)

    def _counted_only(self, powers: Array, values: Array) -> Array:
        """Zero where a value does not count, or is not finite."""
        if self._counts_all and np.isfinite(powers.sum()):
            return np.asarray(powers)
        return np.where(self._counted & np.isfinite(values), powers, 0)

    def _judged(self, noise: Array, peak: Array) -> Floor:
        signal, error = float(self._signal.sum()), float(self._error.sum())
        if self._holds_integers:
            return Floor(self._run.sample, signal, error, 0.0, FLOOR_MARGIN * float(peak.sum()), holds_integers=True)
        table = bound.table_precision(self._precision, is_declared=self._complete)
        undeclared, total = bound.table_noise(signal, table), float(noise.sum())
        # In a slice, undeclared noise may be even, as steps make it, or follow the values, as a float format does.
        by_value = peak + undeclared / noise.size + bound.table_noise(1, table) * self._signal
        independent_values = 1 / float(np.square(noise / total).sum()) if total else 1
        return Floor(
            self._run.sample,
            signal,
            error,
            total,
            allowed=bound.margin_for(FLOOR_MARGIN, independent_values) * total + FLOOR_MARGIN * undeclared,
            table=table if undeclared > total else None,
            ruined=self._ruined_slices(by_value, (total + undeclared) / noise.size),
            weights_noise=self._weights_noise,
            weight_range_used=self._range_used,
            ranges=tuple(self._ranges),
            channel_errors=self._by_slice(self._error, self._channel_axis()) if noise.ndim > 1 else None,
        )

    def _channel_axis(self) -> int:
        return self._plan.channel_axis(self._layer, self._exact.ndim) % self._exact.ndim

    def _ruined_slices(self, noise: Array, mean_noise: float) -> RuinedSlices | None:
        """Along the axis where they are most clearly beyond their floor."""
        found = []
        for axis, count in enumerate(noise.shape):
            if count > 1:
                signal, error, expected = (self._by_slice(part, axis) for part in (self._signal, self._error, noise))
                excess = error / bound.slice_limits(self._layer, expected, mean_noise, noise.size // count)
                if (ruined := np.flatnonzero((excess > 1) & bound.is_ruined(signal, error))).size:
                    is_channel = axis == self._channel_axis()
                    slices = RuinedSlices(axis, is_channel, ruined, signal[ruined].sum(), error[ruined].sum())
                    found.append((float(error[ruined].sum()), -ruined.size / count, slices))
        return max(found, key=lambda entry: entry[:2])[2] if found else None

    def _by_slice(self, values: Array, axis: int) -> Array:
        return np.asarray(values.sum(tuple(other for other in range(values.ndim) if other != axis)), float)


def _squares_fit(values: Array) -> bool:
    """In float32, with room for their sums and for errors far smaller than the values."""
    return 1e-9 < max(float(values.max(initial=0)), -float(values.min(initial=0))) < 1e9


def _is_within(steps: FixedSteps, values: Array) -> bool:
    clipped = steps.clip(values)
    beyond = clipped != values
    return np.allclose(clipped[beyond], values[beyond], equal_nan=True)


def _is_coarse(precision: Precision) -> bool:
    return precision.layer_db < precisions.FLOAT32.layer_db


def _is_float_dump_of_quantized(plan: LayerPlan, layer_stats: Mapping[int, LayerStats]) -> bool:
    """Such a dump comes from another model than the reference, whose weights are not known."""
    if plan.candidate.model or not plan.reference_is_quantized:
        return False
    return not any(stats.stored_step for stats in layer_stats.values())
