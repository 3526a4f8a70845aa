"""Constants that differ: a pad value, a clip bound, the gain of a normalisation, one projection of an attention."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from bringup.accuracy.precision import FLOAT32, Precision
from bringup.core.graph import Node
from bringup.core.results.compare import Cause
from bringup.core.tensor import Array, Tensor
from bringup.graph.attributes import format_value
from bringup.graph.ops import ARITHMETIC, WEIGHTED, WEIGHTED_OR_SEQUENCE
from bringup.jobs.compare.diagnose.causes.experiment import Experiment
from bringup.jobs.compare.diagnose.causes.explanation import Explanation
from bringup.jobs.compare.diagnose.causes.node_diff import constant_value, is_preprocessing, paired_nodes
from bringup.measure.tensors import compare_tensors

# Operators whose float constants come from training.
LEARNED = WEIGHTED_OR_SEQUENCE | {
    "BatchNormalization",
    "LayerNormalization",
    "InstanceNormalization",
    "PRelu",
    "Gather",
}
_MAX_PRINTED_VALUES = 8
_MAX_FUSED_CONSTANTS = 32


def changed_constants(experiment: Experiment) -> Iterator[Explanation]:
    """In a node that the candidate has too. Weights have hypotheses of their own."""
    for node, counterpart in paired_nodes(experiment):
        comparable = node.op == counterpart.op and node.kind not in WEIGHTED
        if comparable and (changed := _differing_constants(experiment, node, counterpart)):
            yield from _try_constants(experiment, node, changed)


def changed_fused_constants(experiment: Experiment) -> Iterator[Explanation]:
    """In a fused operator, whose constants should each equal one of the many nodes that it replaces.

    A constant that only the reference has is replaced in turn by each of its size that only the candidate has.
    """
    if len(experiment.candidate_nodes) >= len(experiment.reference_nodes):
        return
    originals = list(_reference_constants(experiment))
    if len(originals) > _MAX_FUSED_CONSTANTS:
        return
    precision = experiment.layer.precision
    fused = list(_candidate_constants(experiment))
    unmatched = [
        values for values in fused if not any(_agree(original, values, precision) for *_, original in originals)
    ]
    kept = {node for node, _ in paired_nodes(experiment) if node.kind in WEIGHTED}  # `weights` can say more of them
    for node, position, original in originals:
        if node in kept or any(_agree(original, values, precision) for values in fused):
            continue
        for values in unmatched:
            if values.size == original.size:
                replacement = values.reshape(original.shape).astype(original.dtype)
                yield from _try_constants(experiment, node, {position: replacement})


def changed_parameter(experiment: Experiment, node: Node, counterpart: Node) -> str | None:
    """The name of a float constant of the node for which its counterpart has, at that size, only other values."""
    converted = [constant_value(experiment.candidate_graph, name) for name in counterpart.inputs]
    for name in node.inputs:
        original = constant_value(experiment.reference_graph, name)
        if original is None or original.dtype.kind != "f":
            continue
        # Sorted, since another format may store them in another order.
        rivals = [np.sort(values, None) for values in converted if values is not None and values.size == original.size]
        if rivals and not any(_agree(np.sort(original, None), rival, experiment.layer.precision) for rival in rivals):
            return name
    return None


def _reference_constants(experiment: Experiment) -> Iterator[tuple[Node, int, Array]]:
    """Each float constant, with the node that reads it and its position among that node's inputs."""
    for node in experiment.reference_nodes:
        for position, name in enumerate(node.inputs):
            values = constant_value(experiment.reference_graph, name)
            if values is not None and values.dtype.kind == "f":
                yield node, position, values


def _candidate_constants(experiment: Experiment) -> Iterator[Array]:
    """The float constants, and the float attributes too: fusion turns a constant epsilon into one."""
    for node in experiment.candidate_nodes:
        yield from (np.array(value, np.float32) for value in node.attributes.values() if isinstance(value, float))
        for name in node.inputs:
            values = constant_value(experiment.candidate_graph, name)
            if values is None or values.dtype.kind != "f":
                continue
            if "Attention" in node.kind and values.ndim and values.shape[-1] % 3 == 0:
                yield from np.split(values, 3, axis=-1)  # query, key and value
            else:
                yield values


def _differing_constants(experiment: Experiment, node: Node, counterpart: Node) -> dict[int, Array]:
    """The candidate's values, by their position among the node's inputs."""
    differing = {}
    for position, name in enumerate(counterpart.inputs):
        values = constant_value(experiment.candidate_graph, name)
        if values is None:
            continue
        original_name = _input_at(node, position)
        original = constant_value(experiment.reference_graph, original_name)
        if not original_name:
            differing[position] = values
        elif original is None:
            continue  # the reference computes this input
        elif original.shape != values.shape or not _agree(original, values, experiment.layer.precision):
            differing[position] = values.astype(original.dtype)
    return differing


def _try_constants(experiment: Experiment, node: Node, constants: Mapping[int, Array]) -> Iterator[Explanation]:
    fit = experiment.fit(experiment.run_with_node(node, constants))
    if not fit:
        return
    position, values = next(iter(constants.items()))
    name = _input_at(node, position)
    if values.size <= _MAX_PRINTED_VALUES:
        original = constant_value(experiment.reference_graph, name)
        difference = f"{node.op} is given {format_value(values)} where the reference has {format_value(original)}"
    else:
        difference = f"The values of {name or 'an operand'} differ from the reference's"
    proof = f"{difference}. That change reproduces the output {fit}."
    yield experiment.explanation(_cause(experiment, node, values), proof, [node.name])


def _input_at(node: Node, position: int) -> str:
    return node.inputs[position] if position < len(node.inputs) else ""


def _agree(original: Array, converted: Array, precision: Precision) -> bool:
    """Whether two constants differ by no more than rounding to this precision."""
    if original.size != converted.size:
        return False
    converted = converted.reshape(original.shape)
    if original.dtype.kind != "f":
        return np.array_equal(original, converted)
    if precision.quantised:
        return compare_tensors(Tensor(original), Tensor(converted)).sqnr_db >= precision.layer_db + 12
    underflow = 0 if precision is FLOAT32 else 1e-7  # where float16 runs out of digits
    return np.allclose(converted, original, rtol=10 ** (-precision.layer_db / 20), atol=underflow, equal_nan=True)


def _cause(experiment: Experiment, node: Node, values: Array) -> Cause:
    if node.kind in ("Reshape", "Transpose"):
        return "layout"
    if is_preprocessing(experiment, node):
        return "input"
    is_learned = node.kind in LEARNED or (node.kind in ARITHMETIC and values.size > 1)
    return "weights" if is_learned and values.dtype.kind == "f" else "attribute"
