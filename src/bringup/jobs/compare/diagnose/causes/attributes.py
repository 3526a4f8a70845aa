"""Attributes that differ between a node of the reference and its counterpart in the candidate."""

from __future__ import annotations

from collections.abc import Iterator

from bringup.core.graph import Node
from bringup.graph.attributes import (
    attribute_differences,
    describe_attributes,
    significant_attributes,
    with_attributes_of,
)
from bringup.graph.ops import SHAPE_ATTRIBUTES
from bringup.graph.opsets import meaning_change
from bringup.jobs.compare.diagnose.causes.experiment import Experiment
from bringup.jobs.compare.diagnose.causes.explanation import Explanation
from bringup.jobs.compare.diagnose.causes.node_diff import paired_nodes

# Attributes that mean the same in every operator of a kind, such as Conv and QLinearConv.
_PORTABLE = frozenset({"pads", "auto_pad", "strides", "dilations", "ceil_mode", "count_include_pad", "alpha", "axis"})
# Attributes that say what a node computes even at their default, which other defaults, such as `pads` of 0, may not.
_MEANT_AT_DEFAULT = frozenset({"alpha", "beta", "count_include_pad", "keepdims", "mode"})


def changed_attributes(experiment: Experiment) -> Iterator[Explanation]:
    """Give the reference's node the candidate's values: one at a time, then all together."""
    for node, counterpart in paired_nodes(experiment):
        differing = _comparable_differences(node, counterpart)
        trials = [[name] for name in differing]
        if len(differing) > 1:
            trials.append(differing)
        for names in trials:
            if fit := experiment.fit(experiment.run_with_node(with_attributes_of(counterpart, node, names))):
                proof = f"{describe_attributes(node, counterpart, names)}. That change reproduces the output {fit}."
                yield experiment.explanation("layout" if names == ["perm"] else "attribute", proof, [node.name])


def changed_meaning(experiment: Experiment) -> Iterator[Explanation]:
    """The node is the same, but the two files' opsets define it differently."""
    for node, counterpart in paired_nodes(experiment):
        change = meaning_change(experiment.reference_graph, node, experiment.candidate_graph, counterpart)
        if change and (fit := experiment.fit(experiment.exact_output)):
            proof = f"{change} The candidate's file reproduces the output {fit}."
            remedy = (
                f"Export the model for opset {experiment.candidate_graph.opset}, or convert it with "
                "onnx.version_converter. Changing the opset's number alone changes what this node computes."
            )
            yield experiment.explanation("operator", proof, [node.name], remedy)


def unconfirmed_attributes(experiment: Experiment) -> Iterator[Explanation]:
    """A difference that no trial confirmed is still the first thing to look at."""
    for _, difference in described_differences(experiment):
        proof = f"{difference}, though that alone does not reproduce the output."
        yield experiment.explanation("unknown", proof, remedy="Restore that first, and compare again.")


def described_differences(experiment: Experiment) -> Iterator[tuple[Node, str]]:
    """Each node that the candidate has as the same operator with other attributes, and a clause that says which."""
    same_format = experiment.plan.reference.format == experiment.plan.candidate.format
    for node, counterpart in paired_nodes(experiment):
        names = attribute_differences(node, counterpart) if node.op == counterpart.op else []
        if names := [name for name in names if same_format or name not in SHAPE_ATTRIBUTES]:
            yield node, describe_attributes(node, counterpart, names)


def _comparable_differences(node: Node, counterpart: Node) -> list[str]:
    differing = attribute_differences(node, counterpart)
    if node.op == counterpart.op:
        return differing
    # Another operator has attributes of its own, and may say by other means what it leaves out.
    comparable = _stated(counterpart) & (_stated(node) | _PORTABLE)
    return [name for name in counterpart.attributes if name in differing and name in comparable]


def _stated(node: Node) -> set[str]:
    return set(significant_attributes(node)) | (node.attributes.keys() & _MEANT_AT_DEFAULT)
