"""Weights that differ from the reference's, and in what way."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bringup.core.graph import Graph, Node
from bringup.core.tensor import Array, Quantization
from bringup.graph.ops import ARITHMETIC
from bringup.graph.weights import Weights, weights_of
from bringup.jobs.compare.diagnose.causes.experiment import Experiment
from bringup.jobs.compare.diagnose.causes.explanation import Explanation
from bringup.jobs.compare.diagnose.causes.rounded_weights import WeightStorage
from bringup.jobs.compare.diagnose.causes.values import chance_agreement_db
from bringup.jobs.compare.memory.budget import MAX_EXPLAINED_WEIGHTS
from bringup.jobs.compare.verdict.findings import format_channels, format_db
from bringup.measure.sums import decibels

FOLDABLE = ARITHMETIC | {"BatchNormalization"}  # a converter may fold these into the weights before them
_COARSE_DB = 26  # quantised weights below this lose too much, even if they are rounded correctly
_REARRANGED_DB = 30  # at which rearranged weights are taken to be the same values
_SAME_BIAS_DB = 40
_SAME_QUANTIZED_DB = 60


class _Difference(NamedTuple):
    sentence: str
    rounded_to: WeightStorage | None = None  # where coarse rounding is all that differs


def changed_weights(experiment: Experiment) -> Iterator[Explanation]:
    for node, difference in _weight_differences(experiment):
        if fit := experiment.fit(experiment.exact_output):
            proof = f"{difference.sentence} The candidate's file reproduces the output {fit}."
            found = experiment.explanation("weights", proof, with_folded_nodes(experiment, node))
            yield found.of_rounded_weights(difference.rounded_to)


def coarse_weights(experiment: Experiment) -> Iterator[Explanation]:
    """For a finding that blames the weights already, so that no trial is needed."""
    for node, difference in _weight_differences(experiment):
        found = experiment.explanation("weights", difference.sentence, with_folded_nodes(experiment, node))
        yield found.of_rounded_weights(difference.rounded_to)


def with_folded_nodes(experiment: Experiment, node: Node) -> list[str]:
    """The names of a node, and of those after it that a converter may fold into its weights."""
    names, tensor = [node.name], node.outputs[0]
    for other in experiment.reference_nodes:
        if other.kind in FOLDABLE and experiment.data_inputs(other) == [tensor]:
            names.append(other.name)
            tensor = other.outputs[0]
    return names


def rearrangements(weights: Array) -> list[tuple[str, Array]]:
    """The usual ways to get [outputs, inputs, *kernel] wrong, each with its description."""
    shape, kernel = weights.shape, tuple(range(2, weights.ndim))
    mistakes = [("with inputs and outputs transposed", weights.swapaxes(0, 1).reshape(shape))]
    if kernel:
        mistakes += [
            ("with each kernel flipped", np.flip(weights, kernel)),
            ("with each kernel transposed", weights.transpose(0, 1, *kernel[::-1]).reshape(shape)),
            ("stored with channels last, and read with channels first", np.moveaxis(weights, 1, -1).reshape(shape)),
            ("stored kernel first, and read outputs first", weights.transpose(*kernel, 1, 0).reshape(shape)),
        ]
    mistakes += [
        ("with the input channels reversed", weights[:, ::-1]),
        ("with the output channels reversed", weights[::-1]),
    ]
    return [(description, changed) for description, changed in mistakes if not np.array_equal(changed, weights)]


def _weight_differences(experiment: Experiment) -> Iterator[tuple[Node, _Difference]]:
    """Each node of the reference whose weights the candidate has changed, and how."""
    originals = _weighted_nodes(experiment.reference_graph, experiment.reference_nodes)
    converted = _weighted_nodes(experiment.candidate_graph, experiment.candidate_nodes)
    if len(originals) != len(converted):
        return
    for (node, before), (_, after) in zip(originals, converted, strict=True):
        folded = len(with_folded_nodes(experiment, node)) > 1
        if difference := _describe_change(before, after, folded=folded, layer_db=experiment.layer.precision.layer_db):
            yield node, difference


def _weighted_nodes(graph: Graph, nodes: Sequence[Node]) -> list[tuple[Node, Weights]]:
    return [(node, weights) for node in nodes if (weights := weights_of(graph, node))]


@np.errstate(all="ignore")
def _describe_change(before: Weights, after: Weights, *, folded: bool, layer_db: float) -> _Difference | None:
    """None where fine rounding explains the difference. With `folded`, each channel may have a factor of its own."""
    if before.tensor.data.size != after.tensor.data.size or before.tensor.data.size > MAX_EXPLAINED_WEIGHTS:
        return None
    original = before.tensor.real().astype(np.float32)
    converted = after.tensor.real().astype(np.float32).reshape(original.shape)
    signal = _energy(converted)
    if not signal:
        return _Difference("Its weights are all zero.")

    quantization = after.tensor.quantization
    rounding = _rounding_error(quantization, original.size)
    errors = _channel_errors(original, converted, rescale=folded)
    sqnr_db = decibels(signal, float(errors.sum()))
    same_db = _SAME_QUANTIZED_DB if quantization else layer_db + 6
    if errors.sum() <= _tolerance(signal, rounding, same_db):
        if sqnr_db < _COARSE_DB and (storage := WeightStorage.of(after.tensor)):
            return _Difference(f"In {storage}, its weights keep an SQNR of only {format_db(sqnr_db)}.", storage)
        of_bias = None if folded else _describe_bias_change(before, after)
        return _Difference(of_bias) if of_bias else None

    tolerance = _tolerance(signal, rounding, _REARRANGED_DB)
    where = _where(errors, rounding)
    return _Difference(
        _describe_rearrangement(original, converted, tolerance, folded=folded)
        or (None if folded else _describe_rescaling(original, converted, tolerance, where))
        or _describe_offset(original, after, tolerance, where)
        or _describe_reordering(original, converted)
        or f"Its weights differ from the reference's, with an SQNR of {format_db(sqnr_db)}{where}."
    )


def _where(errors: Array, rounding_error: float) -> str:
    """The end of a sentence that names the wrong channels, unless most are."""
    wrong = np.flatnonzero(errors > max(errors.max() / 100, 10 * rounding_error / len(errors)))
    return f", in {format_channels(wrong)}" if 0 < wrong.size <= len(errors) / 2 else ""


def _describe_rearrangement(original: Array, converted: Array, tolerance: float, *, folded: bool) -> str | None:
    for description, rearranged in rearrangements(original):
        if _channel_errors(rearranged, converted, rescale=folded).sum() <= tolerance:
            return f"Its weights are the reference's {description}."
    return None


def _describe_rescaling(original: Array, converted: Array, tolerance: float, where: str) -> str | None:
    if _channel_errors(original, converted, rescale=True).sum() > tolerance:
        return None
    signs = np.sign(np.einsum("ij,ij->i", *(side.reshape(len(side), -1) for side in (original, converted))))
    negated = _energy(converted - original * np.expand_dims(signs, tuple(range(1, original.ndim)))) <= tolerance
    return f"Its weights are the reference's, {'negated' if negated else 'scaled wrongly'}{where}."


def _describe_offset(original: Array, after: Weights, tolerance: float, where: str) -> str | None:
    """A wrong zero point moves every weight by the same whole number of steps."""
    if (quantization := after.tensor.quantization) is None:
        return None
    stored = after.tensor.data.astype(np.float32)
    converted = quantization.decode(stored).reshape(original.shape)
    step = quantization.decode(stored + 1).reshape(original.shape) - converted
    offset = np.rint(np.nanmedian(np.where(step, (converted - original) / step, np.nan)))
    if not offset or not _energy(converted - offset * step - original) <= tolerance:
        return None
    steps = f"{abs(offset):.0f} step{'s' if abs(offset) > 1 else ''}"
    return (
        f"Its zero point is off: the weights are {steps} {'above' if offset > 0 else 'below'} the reference's{where}."
    )


def _describe_reordering(original: Array, converted: Array) -> str | None:
    error = _energy(np.sort(converted, axis=None) - np.sort(original, axis=None))
    if decibels(_energy(original), error) < max(_SAME_QUANTIZED_DB, chance_agreement_db(original.size)):
        return None
    return "Its weights have the reference's values, in another order."


def _describe_bias_change(before: Weights, after: Weights) -> str | None:
    if before.bias is None or after.bias is None or before.bias.data.size != after.bias.data.size:
        return None  # it may be added by a node of its own
    original, converted = before.bias.real().astype(float).ravel(), after.bias.real().astype(float).ravel()
    sqnr_db = decibels(_energy(original), _energy(converted - original))
    if sqnr_db >= _SAME_BIAS_DB:
        return None
    if not converted.any():
        return "Its bias is all zero."
    return f"Its bias differs from the reference's, with an SQNR of {format_db(sqnr_db)}."


def _rounding_error(quantization: Quantization | None, count: int) -> float:
    """The squared error to expect from rounding so many values: a twelfth of the squared step for each."""
    return float(np.mean(np.square(quantization.scale, dtype=float))) / 12 * count if quantization else 0.0


def _tolerance(signal: float, rounding_error: float, sqnr_db: float) -> float:
    """The squared error within which two sets of weights count as the same."""
    return max(3 * rounding_error, signal * 10 ** (-sqnr_db / 10))


def _channel_errors(original: Array, converted: Array, *, rescale: bool) -> Array:
    """The squared error of each output channel; with `rescale`, after the factor that fits that channel best."""
    left, right = original.reshape(len(original), -1), converted.reshape(len(converted), -1)
    if rescale:
        factors = np.einsum("ij,ij->i", left, right, dtype=float) / np.einsum("ij,ij->i", left, left, dtype=float)
        left = left * np.nan_to_num(factors, posinf=0, neginf=0).astype(np.float32)[:, None]
    return np.asarray(np.square(right - left, dtype=float).sum(axis=1))


def _energy(values: Array) -> float:
    return float(np.square(values, dtype=float).sum())
