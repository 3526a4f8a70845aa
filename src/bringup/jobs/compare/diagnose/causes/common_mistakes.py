"""The mistakes that converters usually make, tried blindly. They need no graph of the candidate, so suit a dump."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from bringup.core.graph import Graph, Node
from bringup.core.tensor import Array
from bringup.graph.attributes import format_value
from bringup.graph.weights import weight_positions, weights_of
from bringup.jobs.compare.diagnose.causes.experiment import Experiment
from bringup.jobs.compare.diagnose.causes.explanation import Explanation
from bringup.jobs.compare.diagnose.causes.node_diff import unpaired_nodes
from bringup.jobs.compare.diagnose.causes.operators import lost_node, swapped_operands
from bringup.jobs.compare.diagnose.causes.weights import rearrangements, with_folded_nodes

_MAX_WEIGHTS = 1 << 24
_OTHER_POOLING = {"MaxPool": "AveragePool", "AveragePool": "MaxPool"}
_POOLING_ATTRIBUTES = ("kernel_shape", "strides", "pads", "auto_pad", "ceil_mode")
# The attributes on which frameworks disagree, by operator.
_USUAL_VALUES: dict[str, dict[str, tuple[Any, ...]]] = {
    "AveragePool": {"count_include_pad": (0, 1), "ceil_mode": (0, 1)},
    "MaxPool": {"ceil_mode": (0, 1)},
    "Resize": {
        "coordinate_transformation_mode": ("half_pixel", "align_corners", "asymmetric"),
        "mode": ("nearest", "linear"),
        "nearest_mode": ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
    },
    "Pad": {"mode": ("constant", "edge", "reflect")},
    "BatchNormalization": {"epsilon": (1e-5, 1e-4, 1e-3, 1e-2, 1e-1)},
    "LayerNormalization": {"epsilon": (1e-12, 1e-5, 1e-3, 1e-2, 1e-1)},
    "InstanceNormalization": {"epsilon": (1e-5, 1e-3, 1e-2)},
    "LeakyRelu": {"alpha": (0.01, 0.1, 0.2, 0.3)},
    "HardSigmoid": {"alpha": (0.2, 1 / 6)},
    "Softmax": {"axis": (-1, 1, -2, 0)},
    "Gelu": {"approximate": ("none", "tanh")},
    "DepthToSpace": {"mode": ("DCR", "CRD")},
}


def rearranged_weights(experiment: Experiment) -> Iterator[Explanation]:
    for node in experiment.reference_nodes:
        for mistake, constants in _weight_mistakes(experiment.reference_graph, node):
            if fit := experiment.fit(experiment.run_with_node(node, constants)):
                proof = f"{mistake} the output {fit}."
                yield experiment.explanation("weights", proof, with_folded_nodes(experiment, node))


def wrong_operator(experiment: Experiment) -> Iterator[Explanation]:
    """A lost node or activation, swapped operands, or the other kind of pooling."""
    if experiment.candidate_nodes:
        return  # its graph has shown what is there
    for node in reversed(experiment.reference_nodes):
        yield from lost_node(experiment, node)
        yield from swapped_operands(experiment, node)
        if node.activation and (fit := experiment.fit(experiment.run_with_node(replace(node, activation=None)))):
            proof = f"Its {node.activation} is missing: leaving it out reproduces the output {fit}."
            yield experiment.explanation("operator", proof, [node.name])
        pooling = _OTHER_POOLING.get(node.op)
        if pooling and (fit := experiment.fit(experiment.run_with_node(_as_pooling(node, pooling)))):
            proof = f"{pooling} in place of {node.op} reproduces the output {fit}."
            yield experiment.explanation("operator", proof, [node.name])


def wrong_attribute(experiment: Experiment) -> Iterator[Explanation]:
    """Where the candidate's nodes are known, only in those that it has."""
    lost = unpaired_nodes(experiment)[0] if experiment.candidate_nodes else []
    for node in (node for node in experiment.reference_nodes if node not in lost):
        for name, value in _attribute_mistakes(node):
            changed = replace(node, attributes={**node.attributes, name: value})
            if fit := experiment.fit(experiment.run_with_node(changed)):
                original = format_value(node.attributes.get(name))
                mistake = f"{node.op} acts as if its {name} were {format_value(value)}"
                proof = f"{mistake}, where the reference has {original}. That change reproduces the output {fit}."
                yield experiment.explanation("attribute", proof, [node.name])


def _weight_mistakes(graph: Graph, node: Node) -> Iterator[tuple[str, dict[int, Array]]]:
    """The start of a sentence about each mistake, and the constants that make it, by input position."""
    weights = weights_of(graph, node)
    if not weights or weights.tensor.quantization or weights.axes is None or weights.tensor.data.size > _MAX_WEIGHTS:
        return
    position, bias_position = weight_positions(node)
    if node.inputs[position] != weights.name:
        return  # other nodes unpack them first
    if weights.bias and bias_position and not weights.bias.quantization:
        yield "Its bias is missing: a bias of zero reproduces", {bias_position: np.zeros_like(weights.bias.data)}
    stored_order = np.argsort(weights.axes)
    for description, rearranged in rearrangements(weights.tensor.data):
        yield f"The reference's weights {description} reproduce", {position: rearranged.transpose(stored_order)}


def _as_pooling(node: Node, op: str) -> Node:
    attributes = {name: value for name, value in node.attributes.items() if name in _POOLING_ATTRIBUTES}
    return replace(node, op=op, kind=op, attributes=attributes)


def _attribute_mistakes(node: Node) -> Iterator[tuple[str, Any]]:
    for name, values in _USUAL_VALUES.get(node.kind, {}).items():
        yield from ((name, value) for value in values if value != node.attributes.get(name))
    pads = tuple(node.attributes.get("pads", ()))
    if any(pads):
        yield from (("pads", misplaced) for misplaced in _misplaced_pads(pads))


def _misplaced_pads(pads: tuple[int, ...]) -> list[tuple[int, ...]]:
    """`pads` holds the beginning of each axis, and then the end of each."""
    rank = len(pads) // 2
    begins, ends = pads[:rank], pads[rank:]
    totals = [begin + end for begin, end in zip(begins, ends, strict=True)]
    smaller_begins = [max(0, begin - 1) for begin in begins]
    larger_ends = [total - begin for total, begin in zip(totals, smaller_begins, strict=True)]
    zeros = [0] * rank
    options = [(*zeros, *totals), (*totals, *zeros), (*smaller_begins, *larger_ends), (*smaller_begins, *ends)]
    return [option for option in dict.fromkeys(options) if option != pads]
