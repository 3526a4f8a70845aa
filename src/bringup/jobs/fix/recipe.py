"""A set of repairs as plain data, and the graph that it makes of the candidate."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from bringup.core.graph import Graph, Node
from bringup.graph.attributes import attribute_differences
from bringup.graph.edit import Editor
from bringup.graph.ops import ARITHMETIC
from bringup.jobs.fix import ranges
from bringup.jobs.fix.block_scales import Blocks
from bringup.jobs.fix.block_weights import BlockSite, store_blocks
from bringup.jobs.fix.calibration import CalibrationStats
from bringup.jobs.fix.layer_pairs import LayerPairs
from bringup.jobs.fix.replace_layer import LayerReplacer
from bringup.jobs.fix.weights import (
    Weights,
    WeightSite,
    reference_weights,
    rescale_bias,
    store,
    store_float16,
    store_quantised,
    weight_site,
)

_QLINEAR_OPS = ("QLinearConv", "QLinearAveragePool", "QLinearLeakyRelu")  # with their float operator's attributes
_FOLLOWS_FROM_WEIGHTS = {("Gemm", "transB"), ("BatchNormalization", "momentum")}


@dataclass(frozen=True)
class Recipe:
    """Each set holds layers, by the name of the reference's tensor."""

    attributes: frozenset[str] = frozenset()
    weights: Mapping[str, int] = field(default_factory=dict)  # with the bits for them, if they are integers
    blocks: Mapping[str, int] = field(default_factory=dict)  # weights in blocks, with their bits
    ranges: frozenset[str] = frozenset()
    operators: frozenset[str] = frozenset()  # the reference's operators, with weights as small as the candidate's
    keep_float: frozenset[str] = frozenset()  # the reference's operators, in the reference's precision
    float_outputs: frozenset[str] = frozenset()  # outputs that skip their last QuantizeLinear
    unsigned: bool = False  # uint8 activations in place of int8 ones

    @property
    def replaced(self) -> frozenset[str]:
        """The layers that give way to the reference's, so that no smaller repair applies to them."""
        return self.operators | self.keep_float


def apply(
    recipe: Recipe, pairs: LayerPairs, statistics: CalibrationStats, blocks: Iterable[tuple[BlockSite, Blocks]]
) -> Graph:
    """Ranges come first, since new weights and layers take their scales from the tensors around them."""
    editor = Editor(pairs.candidate)
    _recalibrate(editor, pairs, recipe.ranges, statistics)
    if recipe.unsigned:
        ranges.make_unsigned(editor)
    for layer in recipe.attributes - recipe.replaced:
        _restore_attributes(editor, pairs, layer)
    for layer, bits in recipe.weights.items():
        if layer not in recipe.replaced and (found := weights_and_site(pairs, layer)):
            weights, site = found
            store(editor, site, weights, bits, statistics.means.get(weights.node.inputs[0]))
    for block_site, quantised in blocks:
        store_blocks(editor, block_site, quantised)
    for layer in recipe.float_outputs - recipe.replaced:
        if rounded := rounded_output(pairs, layer):
            source, output = rounded
            editor.add("Identity", [source], layer, output=output)
    _replace_layers(editor, pairs, recipe)
    return editor.graph()


def _recalibrate(editor: Editor, pairs: LayerPairs, layers: frozenset[str], statistics: CalibrationStats) -> None:
    changed: set[str] = set()
    for layer in pairs.in_order(layers):
        changed.update(ranges.recalibrate(editor, pairs.layers[layer].candidate.output, *statistics.ranges[layer]))
    for node in pairs.candidate.nodes:
        if (site := weight_site(pairs.candidate, node)) and site.source in changed:
            rescale_bias(editor, site)


def _restore_attributes(editor: Editor, pairs: LayerPairs, layer: str) -> None:
    for node, _, differences in changed_attributes(pairs, layer):
        wanted = {**node.attributes, **differences}
        stated = {key: value for key, value in wanted.items() if value is not None}
        editor.put(replace(editor.current(node), attributes=stated))


def _replace_layers(editor: Editor, pairs: LayerPairs, recipe: Recipe) -> None:
    replacer = LayerReplacer(editor, pairs, recipe.keep_float)
    for layer in pairs.in_order(recipe.replaced):
        weighted = replacer.replace_layer(layer)
        if weighted is None or layer in recipe.keep_float:
            continue
        site, weights = weighted
        if has_integer_weights(pairs, layer):
            store_quantised(editor, site, weights, recipe.weights.get(layer, 8), None)
        elif "float16" in _weight_types(pairs, layer):
            store_float16(editor, site, weights)


def weights_and_site(pairs: LayerPairs, layer: str) -> tuple[Weights, WeightSite] | None:
    """The reference's weights for a layer, if they can go straight into the candidate's node."""
    in_reference, in_candidate = pairs.data_nodes(layer)
    sites = [site for node in in_candidate if (site := weight_site(pairs.candidate, node))]
    fold = not any(node.kind == "BatchNormalization" for node in in_candidate)
    weights = reference_weights(pairs.reference, in_reference, fold=fold) if len(sites) == 1 else None
    if weights is None or weights.node.kind != sites[0].node.kind:
        return None
    if weights.node.attributes.get("transB", 0) != sites[0].node.attributes.get("transB", 0):
        weights = replace(weights, node=replace(sites[0].node, inputs=weights.node.inputs), values=weights.values.T)
    # A converter may fold constant factors and offsets into the weights, as it does a BatchNormalization.
    arithmetic = [sum(node.kind in ARITHMETIC for node in side) for side in (in_reference, in_candidate)]
    fits = weights.values.shape == pairs.candidate.info(sites[0].weights).shape and arithmetic[0] <= arithmetic[1]
    return (weights, sites[0]) if fits else None


def rounded_output(pairs: LayerPairs, layer: str) -> tuple[str, str] | None:
    """A float tensor, and the output that is only that tensor quantised and dequantised again."""
    graph, stored = pairs.candidate, pairs.layers[layer].candidate.output
    writer, readers = graph.producers.get(stored), graph.consumers.get(stored, [])
    in_reference, in_candidate = ([node.kind for node in side[-1:]] for side in pairs.data_nodes(layer))
    if (
        writer is None or writer.op != "QuantizeLinear" or in_reference != in_candidate
    ):  # its range may stand in for a ReLU
        return None
    outputs = [
        node.outputs[0] for node in readers if node.op == "DequantizeLinear" and node.outputs[0] in graph.outputs
    ]
    return (writer.inputs[0], outputs[0]) if outputs else None


def has_integer_weights(pairs: LayerPairs, layer: str) -> bool:
    return not _weight_types(pairs, layer).isdisjoint(("int8", "uint8"))


def _weight_types(pairs: LayerPairs, layer: str) -> set[str | None]:
    inputs = (name for node in pairs.layers[layer].candidate.nodes for name in node.inputs)
    stored = (pairs.candidate.info(name) for name in inputs if name in pairs.candidate.constants)
    return {info.dtype for info in stored if len(info.shape or ()) > 1}


def changed_attributes(pairs: LayerPairs, layer: str) -> Iterator[tuple[Node, Node, dict[str, Any]]]:
    """The candidate's node, the reference's, and the reference's values where they differ (None if it has none)."""
    in_reference, in_candidate = pairs.data_nodes(layer)
    for kind in dict.fromkeys(node.kind for node in in_reference):
        originals = [node for node in in_reference if node.kind == kind]
        conversions = [node for node in in_candidate if node.kind == kind]
        if len(originals) != len(conversions):
            continue
        for original, converted in zip(originals, conversions, strict=True):
            if differences := _reference_values(original, converted):
                yield converted, original, differences


def _reference_values(original: Node, converted: Node) -> dict[str, Any]:
    if converted.op not in (original.op, *_QLINEAR_OPS):
        return {}
    return {
        key: original.attributes.get(key)
        for key in sorted(attribute_differences(original, converted))
        if key != "channels_last" and (original.kind, key) not in _FOLLOWS_FROM_WEIGHTS
    }
