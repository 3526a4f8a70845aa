"""Faults in how numbers are stored and computed, where the graph itself is right."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from bringup.accuracy.precision import FLOAT16_MAX
from bringup.accuracy.thresholds import SHORT_RANGE, WASTED_RANGE
from bringup.core.graph import Node
from bringup.core.tensor import Array, Tensor
from bringup.graph.attributes import format_value
from bringup.jobs.compare.diagnose.causes.experiment import Experiment
from bringup.jobs.compare.diagnose.causes.explanation import Explanation, suspect_nodes
from bringup.jobs.compare.qparams import quantized_range
from bringup.jobs.compare.verdict.findings import format_channels

_BIAS_REMEDY = "The weights' scale is too small for the bias: raise it there."
_MASK_REMEDY = (
    "Keep the masked scores and the Softmax in float, or mask with a value about 20 below the lowest score "
    "and calibrate again."
)


def mask_sets_range(experiment: Experiment) -> Iterator[Explanation]:
    """An attention mask's huge value is inside a quantised range, here or on the way to the softmax."""
    plan, layer = experiment.plan, experiment.layer
    later = [plan.layers[index] for index in plan.downstream[layer.index]]
    for masked in (layer, *later):
        span, tensor = quantized_range(masked.qparams), experiment.run.reference(masked.pair.reference)
        if not (layer.masked and masked.masked and span and tensor and tensor.data.size):
            continue
        values = tensor.real()
        lowest = float(values.min())
        scores = values[values > lowest / 2]
        spread = float(np.ptp(scores)) if scores.size and lowest < 0 else 0.0
        if spread and span.low <= lowest / 2 and WASTED_RANGE * spread < -lowest:
            proof = (
                f"The mask's value, {lowest:.3g}, sets the range of {masked.pair.reference}. One step is then "
                f"{span.step:.3g}, and the real scores span only {spread:.3g}."
            )
            nodes = dict.fromkeys([*suspect_nodes(plan, layer), *suspect_nodes(plan, masked)])
            yield experiment.explanation("resolution", proof, list(nodes), _MASK_REMEDY)


def overflowed_constant(experiment: Experiment) -> Iterator[Explanation]:
    if not experiment.layer.masked:  # an attention mask is meant to be huge
        yield from _float16_overflow(experiment)
    if experiment.layer.precision.quantised:
        yield from _saturated_bias(experiment)


def nonfinite_constant(experiment: Experiment) -> Iterator[Explanation]:
    for name, values in _stored_constants(experiment, "float32", "float16"):
        count = np.isnan(values).sum()
        if not count and values.size > 1:  # a single Inf is a bound or a fill value
            count = np.isinf(values).sum()
        if count:
            yield experiment.explanation("weights", f"The candidate's {name} holds {count:,} NaN or Inf.")


def undefined_operand(experiment: Experiment) -> Iterator[Explanation]:
    """The layer is right, and an error before it has moved an operand to where the operator is not defined."""
    expected, actual = experiment.expected, experiment.actual
    if not experiment.can_run_trials or not np.array_equal(np.isfinite(expected), np.isfinite(actual)):
        return
    proof = "The reference gives NaN or Inf there too, if it is given the candidate's inputs to this layer."
    for name, values in experiment.feeds.items():
        original = experiment.run.reference(name)
        if not original or values.dtype.kind != "f":
            continue
        if count := np.sum(np.isinf(values) & np.isfinite(original.real())):
            proof += f" {name} is infinite in {count:,} places where the reference's is finite."
        elif count := np.sum((values <= 0) & (original.real() > 0)):
            proof += f" {name} is zero or negative in {count:,} places where the reference's is positive."
    remedy = "Keep the layers just before it in a wider type, or clamp its operand to where the operator is defined."
    yield experiment.explanation("resolution", proof, remedy=remedy)


def mismatched_qparams(experiment: Experiment) -> Iterator[Explanation]:
    """A node reads a quantised tensor with another scale or zero point than it was written with."""
    graph = experiment.candidate_graph
    for node in _candidate_data_nodes(experiment):
        dequantizes = node.op == "DequantizeLinear" or node.op.startswith("QLinear")
        qparams = graph.info(node.inputs[0]).quantization if dequantizes else None
        if qparams is None:
            continue
        parameters = {"scale": qparams.scale, "zero point": qparams.zero_point}  # in the order of the node's inputs
        for (label, written), name in zip(parameters.items(), node.inputs[1:], strict=False):
            read = graph.constants.get(name, written)
            differs = read.size == written.size == 1 and not np.allclose(read, written)
            if differs and experiment.fit(experiment.exact_output):
                both = f"{format_value(written)}, and read with {format_value(read)}"
                yield experiment.explanation("attribute", f"Its input is written with the {label} {both}.")


def bad_inner_range(experiment: Experiment) -> Iterator[Explanation]:
    """A quantiser inside the layer has a range of its own, which may be too narrow or too wide."""
    output_range = quantized_range(experiment.layer.qparams)
    for node in _candidate_data_nodes(experiment):
        if node.kind == "QuantizeLinear":
            inner_range = quantized_range(experiment.candidate_graph.info(node.outputs[0]))
            if inner_range is not None and inner_range != output_range:
                yield from _check_range(experiment, node.inputs[0], inner_range[0], inner_range[1])


def _check_range(experiment: Experiment, name: str, lowest: float, highest: float) -> Iterator[Explanation]:
    tensor = _candidate_tensor(experiment, name)
    if tensor is None or not tensor.data.size:
        return
    low, high = float(tensor.real().min()), float(tensor.real().max())
    proof = f"The range of {name} is {lowest:.4g} to {highest:.4g}, but its values span {low:.4g} to {high:.4g}."
    needed_low = 0 if lowest == 0 else min(low, lowest)  # a range that starts at zero may stand in for a ReLU
    if max(high, highest) - needed_low > SHORT_RANGE * (highest - lowest):
        yield experiment.explanation("clipping", proof)
    if WASTED_RANGE * (max(high, 0) - min(low, 0)) < highest - lowest:
        yield experiment.explanation("resolution", proof)


def _float16_overflow(experiment: Experiment) -> Iterator[Explanation]:
    for name, values in _stored_constants(experiment, "float16"):
        if count := (np.abs(values) >= FLOAT16_MAX).sum():
            yield experiment.explanation("overflow", f"{count:,} values of {name} do not fit in float16.")


def _saturated_bias(experiment: Experiment) -> Iterator[Explanation]:
    """An int32 bias stands at its limit, in the channels that hold much of the error."""
    axis = experiment.channel_axis
    for name, bias in _stored_constants(experiment, "int32"):
        saturated = np.flatnonzero(np.abs(bias.ravel() / 2**31) > 0.99)
        if not saturated.size:
            continue
        expected, actual = experiment.expected, experiment.actual
        if actual.shape != expected.shape or bias.size != actual.shape[axis]:
            continue
        errors = np.square(actual - expected, dtype=float)
        if np.take(errors, saturated, axis).sum() > errors.sum() / 3:
            channels = format_channels(saturated)
            proof = f"The error lies in {channels}, where the bias {name} stands at the limit of int32."
            yield experiment.explanation("overflow", proof, remedy=_BIAS_REMEDY)


def _stored_constants(experiment: Experiment, *dtypes: str) -> Iterator[tuple[str, Array]]:
    """The constants of these types that the candidate's layer reads, as its file stores them."""
    graph = experiment.candidate_graph
    for name in dict.fromkeys(name for node in experiment.layer.candidate_subgraph.nodes for name in node.inputs):
        if name in graph.constants and graph.info(name).dtype in dtypes:
            yield name, graph.constants[name]


def _candidate_data_nodes(experiment: Experiment) -> list[Node]:
    """Unlike `Experiment.candidate_nodes`, these include the quantisers and dequantisers."""
    return experiment.plan.candidate_partitioner.data_nodes(experiment.layer.candidate_subgraph)


def _candidate_tensor(experiment: Experiment, name: str) -> Tensor | None:
    if name in experiment.layer.candidate_subgraph.inputs:
        return experiment.run.candidate(name)
    return (experiment.run_candidate_exactly([name]) or {}).get(name)
