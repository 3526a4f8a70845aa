"""Operators that the candidate's graph has replaced, lost, added or connected differently."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from bringup.core.graph import Node
from bringup.core.results.compare import Cause
from bringup.core.tensor import Array
from bringup.graph.ops import CLAMPS, MOVES, WEIGHTED
from bringup.jobs.compare.diagnose.causes.experiment import Experiment
from bringup.jobs.compare.diagnose.causes.explanation import Explanation
from bringup.jobs.compare.diagnose.causes.node_diff import (
    constant_value,
    is_preprocessing,
    paired_nodes,
    unpaired_nodes,
)

_NOT_COMMUTATIVE = frozenset({"Sub", "Div", "Pow", "Concat", "MatMul"})


def changed_operators(experiment: Experiment) -> Iterator[Explanation]:
    if not experiment.plan.candidate.model:
        return
    lost, added = unpaired_nodes(experiment)
    substitutes = [node for node in added if node.kind not in WEIGHTED | MOVES]
    for node in reversed(lost):
        for substitute in substitutes:
            yield from _replaced_node(experiment, node, substitute)
        yield from lost_node(experiment, node)
    for node, counterpart in paired_nodes(experiment):
        if node.activation != counterpart.activation:
            yield from _changed_activation(experiment, node, counterpart.activation)
        yield from swapped_operands(experiment, node)


def lost_node(experiment: Experiment, node: Node) -> Iterator[Explanation]:
    if node.kind in WEIGHTED:
        return
    for source in experiment.data_inputs(node)[:2]:
        if fit := experiment.fit(experiment.run_without(node, source)):
            proof = f"The {node.op} is missing: leaving it out reproduces the output {fit}."
            yield experiment.explanation(_cause_of_loss(experiment, node), proof, [node.name])


def swapped_operands(experiment: Experiment, node: Node) -> Iterator[Explanation]:
    if node.kind not in _NOT_COMMUTATIVE or len(node.inputs) < 2:
        return
    if fit := experiment.fit(experiment.run_with_node(replace(node, inputs=node.inputs[::-1]))):
        proof = f"The operands of {node.op} are swapped: reversing them reproduces the output {fit}."
        remedy = f"Give {node.op} its inputs in the reference's order."
        yield experiment.explanation("layout" if node.kind == "Concat" else "operator", proof, [node.name], remedy)


def changed_wiring(experiment: Experiment) -> Iterator[Explanation]:
    """The candidate's layer reads a tensor that the reference's does not."""
    plan, layer = experiment.plan, experiment.layer
    if not plan.candidate.model or not layer.subgraph.nodes:
        return
    reference_reads = set(layer.subgraph.inputs)
    computing = plan.candidate_partitioner.data_nodes(layer.candidate_subgraph)
    for_values = {name for node in computing for name in node.inputs}  # and not for a shape alone
    candidate_reads = {  # by the reference's names
        plan.layers[plan.by_candidate[name]].pair.reference
        for name in layer.candidate_subgraph.inputs
        if name in plan.by_candidate and name in for_values
    }
    extra, missing = sorted(candidate_reads - reference_reads), sorted(reference_reads - candidate_reads)
    if extra and (fit := experiment.fit(experiment.exact_output)):
        in_place_of = f", in place of {', '.join(missing)}" if missing else ""
        proof = f"The candidate reads {', '.join(extra)} here{in_place_of}, and its file reproduces the output {fit}."
        yield experiment.explanation("operator", proof, remedy="Connect this node's inputs as the reference does.")


def added_clamp(experiment: Experiment) -> Iterator[Explanation]:
    """A range may be narrow because the candidate clamps on purpose, where the reference does not."""
    reference_kinds = {kind for node in experiment.reference_nodes for kind in (node.kind, node.activation)}
    for node in experiment.candidate_nodes:
        for kind in (node.kind, node.activation):
            if kind in CLAMPS and kind not in reference_kinds:
                yield experiment.explanation(
                    "operator", f"The candidate has a {kind} here, and the reference does not."
                )


def _replaced_node(experiment: Experiment, node: Node, substitute: Node) -> Iterator[Explanation]:
    same_format = experiment.plan.reference.format == experiment.plan.candidate.format
    takes_integers = substitute.op.startswith("Q")
    if same_format and not takes_integers:
        output = experiment.run_with_node(*_transplant(experiment, node, substitute))
    else:  # the float ONNX operator that does the same job stands in for it
        kind = substitute.kind
        output = experiment.run_with_node(Node(node.name, kind, node.inputs, node.outputs, kind, substitute.attributes))
    if fit := experiment.fit(output):
        proof = f"The candidate has {substitute.kind} in place of {node.op}, which reproduces the output {fit}."
        yield experiment.explanation("operator", proof, [node.name])


def _transplant(experiment: Experiment, node: Node, substitute: Node) -> tuple[Node, dict[int, Array]]:
    """The candidate's node, connected as the reference's is; and its constants, by their position in its inputs."""
    data_inputs = iter(experiment.data_inputs(node))
    inputs, constants = [], {}
    for position, name in enumerate(substitute.inputs):
        values = constant_value(experiment.candidate_graph, name)
        if values is not None:
            constants[position] = values
        inputs.append(next(data_inputs, node.inputs[0]) if name and values is None else "")
    return replace(substitute, name=node.name, inputs=tuple(inputs), outputs=node.outputs), constants


def _changed_activation(experiment: Experiment, node: Node, activation: str | None) -> Iterator[Explanation]:
    if fit := experiment.fit(experiment.run_with_node(replace(node, activation=activation))):
        difference = f"{node.op} ends in {activation or 'no activation'}, not in {node.activation or 'none'}"
        yield experiment.explanation("operator", f"{difference}, which reproduces the output {fit}.", [node.name])


def _cause_of_loss(experiment: Experiment, node: Node) -> Cause:
    if node.kind == "Transpose":
        return "layout"
    return "input" if is_preprocessing(experiment, node) else "operator"
