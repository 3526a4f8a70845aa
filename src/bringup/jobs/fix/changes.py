"""A recipe in words."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

from bringup.core.graph import Node
from bringup.core.results.fix import Change, ChangeKind
from bringup.formats.variant import variant_of
from bringup.jobs.fix import ranges
from bringup.jobs.fix.block_weights import WIDE_BITS
from bringup.jobs.fix.builder import Builder
from bringup.jobs.fix.layer_pairs import LayerPairs
from bringup.jobs.fix.recipe import Recipe, changed_attributes, has_integer_weights, weights_and_site

_MOST_ITEMISED = 4
_FLOAT_PRECISIONS = {"unquantized": "in full-precision float", "float16": "in 16-bit float"}


def describe(builder: Builder, recipe: Recipe) -> Iterator[Change]:
    pairs, replaced = builder.pairs, recipe.replaced
    for layer in pairs.in_order(recipe.attributes - recipe.operators):
        for converted, original, differences in changed_attributes(pairs, layer):
            restored = (
                f"{key} from {_shown(converted.attributes.get(key))} to {_shown(v)}" for key, v in differences.items()
            )
            yield Change(kind="attribute", nodes=[original.name], description=f"Restored {', '.join(restored)}.")
    for layer in pairs.in_order(recipe.operators):
        yield _operators(pairs, layer)
    yield from _weights(pairs, {name: bits for name, bits in recipe.weights.items() if name not in replaced})
    yield from _blocks(builder, {name: bits for name, bits in recipe.blocks.items() if name not in replaced})
    yield from _ranges(builder, pairs.in_order(recipe.ranges))
    yield from _kept_float(builder, recipe.keep_float)
    if outputs := recipe.float_outputs - replaced:
        yield _change(pairs, "precision", outputs, "Kept the output in float, without its last quantiser.")
    if recipe.unsigned:
        reason = "The values are the same, and ONNX Runtime on x86 runs more layers as integers."
        yield Change(kind="activations", nodes=[], description=f"Stored the activations as uint8, not int8. {reason}")


def _shown(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    return "its default" if value is None else str(list(value) if isinstance(value, tuple) else value)


def _change(pairs: LayerPairs, kind: ChangeKind, layers: Collection[str], description: str) -> Change:
    return Change(kind=kind, nodes=pairs.node_names(layers), description=description)


def _operators(pairs: LayerPairs, layer: str) -> Change:
    def spelled(nodes: list[Node]) -> str:
        return "+".join(node.op for node in nodes)

    in_reference, in_candidate = map(spelled, pairs.data_nodes(layer))
    if in_reference == in_candidate:
        return _change(
            pairs, "operator", [layer], f"Restored the reference's {in_reference}, with its constants and inputs."
        )
    return _change(
        pairs,
        "operator",
        [layer],
        f"Restored the reference's {in_reference}{in_candidate and f' in place of {in_candidate}'}.",
    )


def _weights(pairs: LayerPairs, bits: dict[str, int]) -> Iterator[Change]:
    restored = [name for name in bits if weights_and_site(pairs, name)]
    integers = [name for name in restored if has_integer_weights(pairs, name)]
    if floats := set(restored) - set(integers):
        yield _change(pairs, "weights", floats, "Restored the reference's weights and bias.")
    again = "Quantised the reference's weights again, with a scale for each channel"
    if full := [name for name in integers if bits[name] == 8]:
        yield _change(pairs, "weights", full, f"{again}, in the full 8 bits.")
    if reduced := [name for name in integers if bits[name] == 7]:
        yield _change(pairs, "weights", reduced, f"{again}, in 7 bits so that the kernel's sums do not saturate.")


def _blocks(builder: Builder, bits: dict[str, int]) -> Iterator[Change]:
    pairs, sites = builder.pairs, builder.block_sites
    widened = [name for name in bits if bits[name] > sites[name].bits]
    if refitted := bits.keys() - widened:
        how = "in the same number of bits, with each block's scale fitted to the layer's inputs"
        yield _change(pairs, "weights", refitted, f"Quantised the reference's weights again, {how}.")
    if widened:
        which = f"{len(widened)} of {len(sites)} weight matrices"
        description = f"Stored {which} in {WIDE_BITS} bits."
        if any(sites[name].rounds_inputs(WIDE_BITS) for name in widened):
            description += " MatMulNBits multiplies them as integers (accuracy_level 4), which keeps it fast."
        yield _change(pairs, "precision", widened, description)


def _ranges(builder: Builder, layers: list[str]) -> Iterator[Change]:
    pairs = builder.pairs
    if len(layers) > _MOST_ITEMISED:
        yield _change(pairs, "range", layers, f"Calibrated {len(layers)} ranges again, on the reference's values.")
        return
    for layer in layers:
        spans = (
            ranges.quantised_range(pairs.candidate, pairs.layers[layer].candidate.output),
            builder.statistics.ranges[layer],
        )
        before, after = (f"[{low:.4g}, {high:.4g}]" for low, high in filter(None, spans))
        yield _change(pairs, "range", [layer], f"Calibrated its range again, from {before} to {after}.")


def _kept_float(builder: Builder, layers: frozenset[str]) -> Iterator[Change]:
    pairs = builder.pairs

    def shared_a_scale(name: str) -> bool:
        quantised = any(node.op in ("QuantizeLinear", "QLinearConcat") for node in pairs.layers[name].candidate.nodes)
        return quantised and [node.kind for node in pairs.data_nodes(name)[0][-1:]] == ["Concat"]

    joins = set(filter(shared_a_scale, layers))
    if joins:
        yield _change(pairs, "split", joins, "Concatenated its inputs in float, so that each keeps a scale of its own.")
    if rest := layers - joins:
        which, them = ("this layer", "it") if len(rest) == 1 else (f"{len(rest)} of {len(pairs.layers)} layers", "them")
        precision = _FLOAT_PRECISIONS.get(variant_of(builder.reference), "unchanged")
        yield _change(pairs, "precision", rest, f"Kept {which} {precision}, as the reference has {them}.")
