"""A cause in words: which nodes, on what evidence, and what to do."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from bringup.core.results.compare import Cause, WeightScales
from bringup.graph.ops import CONVERSIONS, MOVES
from bringup.jobs.compare.diagnose.causes.rounded_weights import WeightStorage
from bringup.jobs.compare.plan import LayerPlan, PlannedLayer
from bringup.jobs.compare.verdict.findings import Finding, Symptom

FEW_NODES = 4  # a suspect should name no more

REMEDIES: dict[Cause, str] = {
    "attribute": "Give the converted node the reference's value.",
    "shape": "Check its padding, strides and rounding mode against the reference's.",
    "weights": "Convert or quantise this layer's weights again, from the reference.",
    "layout": "Check the order of the axes here: converters between NCHW and NHWC often miss a transpose.",
    "operator": "Restore the reference's operators here, or keep the converter from rewriting them.",
    "clipping": "Calibrate again, on samples like these, or widen this tensor's range.",
    "resolution": "Give this layer more bits or a narrower range, or leave it in float.",
    "overflow": "Keep this layer in a wider type, or scale its values down.",
    "input": "Make both sides prepare their input in the same way.",
    "kernel": "The file is right. Lower the runtime's optimisation level, or force it to full precision.",
    "unknown": "Look at its worst elements with --examine.",
}
_CAUSE_OF_SYMPTOM: dict[Symptom, Cause] = {
    "shape": "shape",
    "overflow": "overflow",
    "clipping": "clipping",
    "resolution": "resolution",
    "weights": "weights",
    "index": "resolution",
}
_REMEDY_OF_SYMPTOM: dict[Symptom, str] = {
    "weights": "Give its weights more bits, or leave this layer in float32.",
    "index": "Keep the indices as integers, or keep this Cast and the nodes that read it in float32.",
}


@dataclass(frozen=True)
class Explanation:
    cause: Cause
    nodes: tuple[str, ...]
    evidence: str
    remedy: str
    weight_scales: WeightScales | None = None

    def of_rounded_weights(self, storage: WeightStorage | None) -> Explanation:
        """With the remedy for weights that are right, and stored in this way."""
        return replace(self, remedy=storage.remedy, weight_scales=storage.scales) if storage else self


def make_explanation(
    cause: Cause, nodes: Sequence[str], finding: Finding, proof: str = "", remedy: str = ""
) -> Explanation:
    """The evidence is the finding as a sentence, and then the proof of the cause."""
    evidence = f"{finding.text[0].upper()}{finding.text[1:]}."
    return Explanation(cause, tuple(nodes), f"{evidence} {proof}" if proof else evidence, remedy or REMEDIES[cause])


def explain_untested(plan: LayerPlan, layer: PlannedLayer, finding: Finding) -> Explanation:
    """What the finding alone says, without any experiment."""
    cause, remedy = _CAUSE_OF_SYMPTOM.get(finding.symptom, "unknown"), _REMEDY_OF_SYMPTOM.get(finding.symptom, "")
    casts = [node.name for node in layer.subgraph.nodes if node.kind == "Cast" and finding.symptom == "index"]
    nodes = [finding.node] if finding.node else casts or suspect_nodes(plan, layer)
    explanation = make_explanation(cause, nodes, finding, remedy=finding.remedy or remedy)
    return explanation.of_rounded_weights(WeightStorage.in_layer(plan, layer) if cause == "weights" else None)


def suspect_nodes(plan: LayerPlan, layer: PlannedLayer) -> tuple[str, ...]:
    """The layer's nodes without its conversions and, if that leaves too many, without those that only move values."""
    if not layer.nodes:
        return _input_consumers(plan, layer.pair.reference)
    kinds = {node.name: node.kind for node in layer.subgraph.nodes}
    names = tuple(name for name in layer.nodes if kinds.get(name) not in CONVERSIONS) or layer.nodes
    if len(names) > FEW_NODES:
        names = tuple(name for name in names if kinds.get(name) not in MOVES) or names
    return names


def _input_consumers(plan: LayerPlan, tensor: str) -> tuple[str, ...]:
    """An input has no nodes, and is best known by those that read it."""
    consumers = [node.name for node in plan.reference.graph.consumers.get(tensor, ()) if node.kind != "Shape"]
    return tuple(consumers[:FEW_NODES]) or (tensor,)
