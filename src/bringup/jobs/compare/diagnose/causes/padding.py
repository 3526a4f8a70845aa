"""Padding that moved between a Pad node and the Conv or pooling after it, which pads with other values."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from bringup.core.graph import Graph, Node
from bringup.graph.attributes import format_value
from bringup.jobs.compare.diagnose.causes.experiment import Experiment
from bringup.jobs.compare.diagnose.causes.explanation import Explanation
from bringup.jobs.compare.diagnose.causes.node_diff import constant_value, unpaired_nodes

_OWN_PADDING = {
    "MaxPool": "never takes its own padding for the maximum",
    "AveragePool": "leaves its own padding out of the mean, or else pads with zeros",
    "Conv": "pads with zeros",
}


def folded_pad(experiment: Experiment) -> Iterator[Explanation]:
    graph, (lost, _) = experiment.reference_graph, unpaired_nodes(experiment)
    for pad, window in _padded_windows(experiment.reference_nodes):
        if pad not in lost:
            continue
        fit = experiment.fit(experiment.exact_output) if _pads_more(experiment, window) else None
        if not fit and (folded := _folded(graph, pad, window)):
            fit = experiment.fit(experiment.run_with_node(folded))
        if fit:
            proof = (
                f"The Pad is folded into the {window.kind}, which reproduces the output {fit}. "
                f"The Pad {_describe(graph, pad)}, but {window.kind} {_OWN_PADDING[window.kind]}."
            )
            remedy = f"Keep the Pad as a node of its own before the {window.kind}."
            yield experiment.explanation("operator", proof, [pad.name, window.name], remedy)


def unfolded_pad(experiment: Experiment) -> Iterator[Explanation]:
    _, added = unpaired_nodes(experiment)
    for pad, window in _padded_windows(experiment.candidate_nodes):
        if pad in added and window.kind != "Conv" and (fit := experiment.fit(experiment.exact_output)):
            proof = (
                f"The candidate has a Pad before its {window.kind}, and its file reproduces the output {fit}. "
                f"The Pad {_describe(experiment.candidate_graph, pad)}, but the reference's {window.kind} "
                f"{_OWN_PADDING[window.kind]}."
            )
            yield experiment.explanation("operator", proof, remedy=f"Let the {window.kind} do its own padding.")


def _padded_windows(nodes: Sequence[Node]) -> Iterator[tuple[Node, Node]]:
    for pad in (node for node in nodes if node.kind == "Pad"):
        yield from (
            (pad, node) for node in nodes if node.kind in _OWN_PADDING and set(node.inputs[:1]) & set(pad.outputs)
        )


def _pads_more(experiment: Experiment, window: Node) -> bool:
    """Whether the candidate's pooling has padding of its own that the reference's has not."""
    if window.kind == "Conv":
        return False  # zeros fold soundly into it, so only a trial can tell
    return any(
        node.kind == window.kind and sum(node.attributes.get("pads", ())) > sum(window.attributes.get("pads", ()))
        for node in experiment.candidate_nodes
    )


def _folded(graph: Graph, pad: Node, window: Node) -> Node | None:
    """The window operator with the Pad's sizes added to its own. None unless those are spatial, channels first."""
    sizes = pad.attributes.get("pads") or constant_value(graph, (*pad.inputs, "")[1])
    if sizes is None or len(sizes) < 6 or np.ndim(sizes) != 1:
        return None
    by_end = np.reshape(sizes, (2, -1))
    spatial, own = by_end[:, 2:].ravel(), window.attributes.get("pads")
    if by_end[:, :2].any() or (own and len(own) != len(spatial)):
        return None
    pads = tuple((spatial + np.array(own or 0)).tolist())
    return replace(window, inputs=(pad.inputs[0], *window.inputs[1:]), attributes={**window.attributes, "pads": pads})


def _describe(graph: Graph, pad: Node) -> str:
    if (mode := pad.attributes.get("mode", "constant")) != "constant":
        return f"has the mode {mode}"
    value = constant_value(graph, (*pad.inputs, "", "")[2])
    return f"fills with {format_value(pad.attributes.get('value', 0) if value is None else value)}"
