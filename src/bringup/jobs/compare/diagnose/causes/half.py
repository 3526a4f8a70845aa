"""What a 16-bit float cannot hold, apart from large values: a tiny epsilon, and a large index."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from bringup.accuracy.precision import BFLOAT16, FLOAT16, Precision
from bringup.core.graph import Graph, Node
from bringup.graph.attributes import format_value
from bringup.jobs.compare.diagnose.causes.experiment import Experiment
from bringup.jobs.compare.diagnose.causes.explanation import Explanation, suspect_nodes
from bringup.jobs.compare.diagnose.causes.node_diff import constant_value
from bringup.jobs.compare.plan import LayerPlan, PlannedLayer

_KEEPS_FROM_ZERO = frozenset({"Add", "Max", "Clip"})  # how an epsilon is applied
_LAYERS_BACK = 3  # from a division to its epsilon, as through a square root and an Expand
_EPSILON_REMEDY = "Raise it to 1e-4, which float16 holds in full, or keep these nodes in float32."


def half_type(plan: LayerPlan, layer: PlannedLayer, stored: Precision | None) -> np.dtype[Any] | None:
    """The 16-bit float that the layer's values pass through. `stored` is what a dump's values show."""
    known = (layer.precision, stored, plan.candidate.lowered_to)
    if BFLOAT16 in known:
        return np.dtype("bfloat16")
    return np.dtype(np.float16) if FLOAT16 in known or layer.through_float16 else None


def vanished_epsilon(experiment: Experiment) -> Iterator[Explanation]:
    plan, layer = experiment.plan, experiment.layer
    if half_type(plan, layer, None) != np.float16 and not _has_float16_values(experiment.actual):
        return
    for node, value in _vanished_constants(plan, layer):
        proof = (
            f"The epsilon of {node.name}, {format_value(value)}, is 0 in float16, whose smallest value is 6e-08. "
            "It no longer keeps a divisor or a logarithm from zero."
        )
        nodes = dict.fromkeys([node.name, *suspect_nodes(plan, layer)[-2:]])
        yield experiment.explanation("overflow", proof, list(nodes), _EPSILON_REMEDY)


def _vanished_constants(plan: LayerPlan, layer: PlannedLayer) -> Iterator[tuple[Node, float]]:
    """The reference's epsilons, in this layer or just before it, that are zero in float16 and were not raised."""
    nearby = [layer]
    for _ in range(_LAYERS_BACK + 1):
        for source in nearby:
            kept = [value for _, value in _epsilons(plan.candidate.graph, source.candidate_subgraph.nodes)]
            for node, value in _epsilons(plan.reference.graph, source.subgraph.nodes):
                if _vanishes(value) and (not kept or any(abs(other) <= abs(value) * 2 for other in kept)):
                    yield node, value
        nearby = [plan.layers[index] for source in nearby for index in source.upstream]


def _epsilons(graph: Graph, nodes: tuple[Node, ...]) -> Iterator[tuple[Node, float]]:
    for node in nodes:
        if "epsilon" in node.attributes:
            yield node, float(node.attributes["epsilon"])
        for name in node.inputs if node.kind in _KEEPS_FROM_ZERO else ():
            values = constant_value(graph, name)
            if values is not None and values.size == 1 and values.dtype.kind == "f":
                yield node, float(values.item())


def _vanishes(value: float) -> bool:
    return 0 < abs(value) < 1 and not np.float16(value)


@np.errstate(over="ignore")
def _has_float16_values(values: Any) -> bool:
    return np.array_equal(values.astype(np.float16), values, equal_nan=True)
