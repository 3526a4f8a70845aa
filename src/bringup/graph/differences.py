"""What differs between two graphs, layer by layer, with no sample run: wiring, attributes, opsets, small constants.

A sound conversion changes much that does not matter. Rounding, and nodes that only convert types, are seen through
here. Whether any other difference matters is for a trial to show, so each says how to make it in the reference.
"""

from __future__ import annotations

import math
from collections import ChainMap, Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import numpy as np

from bringup.core.graph import Graph, Node
from bringup.core.tensor import Array, Tensor
from bringup.graph.attributes import attribute_differences, describe_attributes, format_value, with_attributes_of
from bringup.graph.constants import real_values, resolve
from bringup.graph.ops import CLAMPS, CONVERSIONS, MOVES, SHAPE_ATTRIBUTES, WEIGHTED_OR_SEQUENCE
from bringup.graph.opsets import meaning_change
from bringup.graph.partition import Partitioner, Subgraph

MAX_CONSTANT_SIZE = 16

Subject: TypeAlias = Literal["wiring", "attribute", "opset", "constant", "clamp", "body"]

_COMMUTATIVE = frozenset({"Add", "Mul", "Sum", "Mean", "Max", "Min", "And", "Or", "Xor", "Equal"})
_COMPUTES_WITH_INTEGERS = frozenset(
    {"Add", "Sub", "Mul", "Div", "Mod", "Max", "Min", "Clip", "Where", "TopK", "NonMaxSuppression"}
    | {"Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual"}
)
_MASK_VALUE = -9000  # converters rightly choose their own "very negative"
_HALF = np.finfo(np.float16)
_MAX_DEPTH = 8


@dataclass(frozen=True)
class NodeDifference:
    subject: Subject
    node: Node  # of the reference
    what: str
    changed: Node | None = None  # that node as the candidate has it, where the reference's format can say so
    constants: Mapping[int, Array] = field(default_factory=dict)  # its new constants, by position
    tensors: tuple[tuple[str, str], ...] = ()  # of wiring: what the reference reads, and what the candidate does
    is_shape: bool = False  # it says how values are arranged. If that matters, any sample shows it


@dataclass(frozen=True)
class GraphComparer:
    reference: Partitioner
    candidate: Partitioner
    counterparts: dict[str, str]  # the reference's tensor for each of the candidate's boundaries
    ignore_rounding: bool = True

    def differences(self, ours: Subgraph, theirs: Subgraph) -> Iterator[NodeDifference]:
        nodes, others = _computing(self.reference, ours), _computing(self.candidate, theirs)
        pairs = _pair_nodes(nodes, others)
        inner = {name: mine for node, other in pairs for name, mine in zip(other.outputs, node.outputs, strict=False)}
        for node, other in pairs:
            yield from self._wiring(node, other, ours, inner)
            if change := meaning_change(self.reference.graph, node, self.candidate.graph, other):
                yield NodeDifference("opset", node, change, is_shape=True)
            yield from self._attributes(node, other)
            yield from self._constants(node, other)
            yield from self._bodies(node, other)
        yield from self._clamps(nodes, others)

    def paired_nodes(self, ours: Subgraph, theirs: Subgraph) -> list[tuple[Node, Node]]:
        return _pair_nodes(_computing(self.reference, ours), _computing(self.candidate, theirs))

    def _wiring(self, node: Node, other: Node, ours: Subgraph, inner: dict[str, str]) -> Iterator[NodeDifference]:
        graph = self.reference.graph
        known = {*ours.inputs, *inner.values()} - {""}
        reads = [_source(graph, name, known) for name in node.inputs if self.reference.is_data(name)]
        their_reads = [self._their_source(name, inner) for name in other.inputs if self.candidate.is_data(name)]
        if len(reads) != len(their_reads) or not all((*reads, *their_reads)):
            return  # a node that only one side has stands between
        if node.kind in _COMMUTATIVE:
            shared = set(reads) & set(their_reads)
            reads, their_reads = (sorted(side, key=lambda name: name not in shared) for side in (reads, their_reads))
            if sorted(reads) == sorted(their_reads):
                return
        swaps = tuple(pair for pair in zip(reads, their_reads, strict=True) if not _same_value(graph, *pair))
        if swaps:
            expected, actual = (" and ".join(side) for side in zip(*swaps, strict=True))
            what = f"{node.op} reads {actual} where the reference reads {expected}."
            yield NodeDifference("wiring", node, what, tensors=swaps)

    def _their_source(self, tensor: str, inner: dict[str, str]) -> str:
        known = ChainMap(self.counterparts, inner)
        return known.get(_source(self.candidate.graph, tensor, known), "")

    def _attributes(self, node: Node, other: Node) -> Iterator[NodeDifference]:
        names = attribute_differences(node, other)
        if node.op != other.op or len(node.inputs) != len(other.inputs):
            # Another operator, or another version of it, may say by other means what it leaves out.
            names = [name for name in names if name in other.attributes]
            names = [name for name in names if name in node.attributes or name in ("ceil_mode", "count_include_pad")]
        names = [name for name in names if not _same_float(node.attributes.get(name), other.attributes.get(name))]
        for is_shape in (False, True):
            if chosen := [name for name in names if (name in SHAPE_ATTRIBUTES) == is_shape]:
                what, changed = f"{describe_attributes(node, other, chosen)}.", with_attributes_of(other, node, chosen)
                yield NodeDifference("attribute", node, what, changed, is_shape=is_shape)

    def _constants(self, node: Node, other: Node) -> Iterator[NodeDifference]:
        """Weights are left out: converters fold other nodes into them, and any sample exercises them."""
        if node.op != other.op or node.kind in WEIGHTED_OR_SEQUENCE:
            return
        for position, (name, other_name) in enumerate(zip(node.inputs, other.inputs, strict=False)):
            original, converted = _small(self.reference.graph, name), _small(self.candidate.graph, other_name)
            if not original or not converted or self._is_same_constant(node, original, converted):
                continue
            before, after = original.real(), converted.real()
            what = f"{node.op} is given {format_value(after)} where the reference has {format_value(before)}."
            looks_up = node.kind == "Gather" and position == 0
            is_shape = before.dtype.kind in "iu" and node.kind not in _COMPUTES_WITH_INTEGERS and not looks_up
            is_shape = is_shape or before.size != after.size or node.kind == "Resize"
            with np.errstate(all="ignore"):
                constants = {position: after.astype(before.dtype)}
            yield NodeDifference("constant", node, what, node, constants, is_shape=is_shape)

    def _is_same_constant(self, node: Node, original: Tensor, converted: Tensor) -> bool:
        if original.data.size != converted.data.size:
            return False
        before, after = (np.asarray(side.real(), np.float64).ravel() for side in (original, converted))
        same = (before == after) | (np.isnan(before) & np.isnan(after))
        if self.ignore_rounding and node.kind != "Resize" and original.real().dtype.kind not in "iub":
            same |= _within_rounding(before, after, converted) | _within_rounding(after, before, original)
        return bool(same.all())

    def _bodies(self, node: Node, other: Node) -> Iterator[NodeDifference]:
        """The samples may never enter a branch or a loop, so only the files can show what differs there."""
        ours, theirs = (side.read_bodies() if side.read_bodies else {} for side in (node, other))
        for name in sorted(ours.keys() & theirs.keys()):
            for what in dict.fromkeys(self._in_body(ours[name], theirs[name])):
                yield NodeDifference("body", node, f"In the {name} of {node.op}: {what}")

    def _in_body(self, body: Graph, other: Graph) -> Iterator[str]:
        namesakes = {name: name for name in other.inputs if name in body.inputs}
        comparer = GraphComparer(Partitioner(body, ()), Partitioner(other, ()), namesakes, self.ignore_rounding)
        ours, theirs = (Subgraph("", side.nodes, side.inputs) for side in (body, other))
        yield from (difference.what for difference in comparer.differences(ours, theirs))

        kinds = Counter(node.kind for node in _computing(comparer.reference, ours))
        other_kinds = Counter(node.kind for node in _computing(comparer.candidate, theirs))
        if lost := kinds - other_kinds:  # a converter may well add operators
            added = ", ".join(other_kinds - kinds) or "nothing"
            yield f"The candidate has {added} where the reference has {', '.join(lost)}."

    def _clamps(self, nodes: Sequence[Node], others: Sequence[Node]) -> Iterator[NodeDifference]:
        """An upper bound that one side lacks, as when ReLU6 has become ReLU, and all else is the same."""
        rest, other_rest = ([node.kind for node in side if node.kind not in CLAMPS | MOVES] for side in (nodes, others))
        ours, theirs = _upper_bounds(self.reference.graph, nodes), _upper_bounds(self.candidate.graph, others)
        if nodes and rest == other_rest and bool(ours) != bool(theirs):
            has, lacks = ("reference", "candidate") if ours else ("candidate", "reference")
            yield NodeDifference("clamp", (ours or nodes)[-1], f"The {has} has a Clip here, and the {lacks} has none.")


def _computing(partitioner: Partitioner, subgraph: Subgraph) -> list[Node]:
    return [node for node in partitioner.data_nodes(subgraph) if node.kind not in CONVERSIONS]


def _pair_nodes(nodes: Sequence[Node], others: Sequence[Node]) -> list[tuple[Node, Node]]:
    """Only where it is beyond doubt: by kind and name, or as the only one of its kind on each side."""
    pairs = []
    for node in nodes:
        alike = [other for other in others if other.kind == node.kind]
        if len(alike) != 1 or sum(mine.kind == node.kind for mine in nodes) != 1:
            alike = [other for other in alike if other.name == node.name]
        pairs += [(node, other) for other in alike if node.outputs]
    return pairs


def _source(graph: Graph, tensor: str, known: Container[str]) -> str:
    """The known tensor of which this one is a copy in some type, or ""."""
    while tensor not in known:
        node = graph.producers.get(tensor)
        if node is None or node.kind not in CONVERSIONS or not node.inputs:
            return ""
        tensor = node.inputs[0]
    return tensor


def _same_value(graph: Graph, first: str, second: str, depth: int = _MAX_DEPTH) -> bool:
    """Whether two tensors are computed alike from the same sources, so that an optimiser may keep only one."""
    first, second = _uncopied(graph, first), _uncopied(graph, second)
    if first == second:
        return True
    if (ours := _small(graph, first)) and (theirs := _small(graph, second)):
        return np.array_equal(ours.real(), theirs.real())
    node, other = graph.producers.get(first), graph.producers.get(second)
    if not node or not other or (node.op, len(node.inputs)) != (other.op, len(other.inputs)):
        return False
    if node.outputs.index(first) != other.outputs.index(second) or attribute_differences(node, other):
        return False
    inputs = zip(node.inputs, other.inputs, strict=True)
    return not depth or all(_same_value(graph, *pair, depth - 1) for pair in inputs)


def _uncopied(graph: Graph, tensor: str) -> str:
    while (node := graph.producers.get(tensor)) and node.kind in CONVERSIONS and node.inputs:
        tensor = node.inputs[0]
    return tensor


def _small(graph: Graph, name: str) -> Tensor | None:
    """A small constant. A large one is not read."""
    sizes = [size for size in graph.info(name).shape or () if isinstance(size, int)]
    if not name or name in graph.activations or math.prod(sizes) > MAX_CONSTANT_SIZE:
        return None
    constant = resolve(graph, name)
    return constant.tensor if constant and constant.tensor.data.size <= MAX_CONSTANT_SIZE else None


def _same_float(first: object, second: object) -> bool:
    return isinstance(first, float) and isinstance(second, float) and math.isclose(first, second, rel_tol=1e-5)


@np.errstate(all="ignore")
def _within_rounding(before: Array, after: Array, stored: Tensor) -> Array:
    """Which values are no further from the original than the way that they are stored explains.

    A converter to float16 moves a value that would not fit to one that does. Only a value that became zero differs.
    """
    masks = (before <= _MASK_VALUE) & (after <= _MASK_VALUE)
    if stored.quantization:
        step = np.abs(stored.quantization.scale).max() * stored.quantization.gaps(stored.data).ravel()
        return np.asarray(masks | (np.abs(after - before) <= step))
    is_half = np.array_equal(after.astype(np.float16), after)
    tolerance = 2.0**-8 if stored.data.dtype.name == "bfloat16" else _HALF.eps if is_half else 1e-5
    too_small = (np.abs(before) < _HALF.tiny) & (np.abs(after) <= 2 * _HALF.tiny)
    too_large = (np.abs(before) > _HALF.max) & (np.abs(after) >= -_MASK_VALUE)
    moved_to_fit = is_half & (too_small | too_large) & (np.sign(before) == np.sign(after))
    return np.asarray(masks | moved_to_fit | np.isclose(after, before, rtol=tolerance, atol=0))


def _upper_bounds(graph: Graph, nodes: Sequence[Node]) -> list[Node]:
    """The nodes that cut large values off."""

    def has_bound(node: Node) -> bool:
        if node.kind != "Clip":
            return node.activation == "Clip"
        if len(node.inputs) == 1:
            return bool(node.attributes.get("max", 6 if "6" in node.op else math.inf) <= _HALF.max)
        bound = real_values(graph, (*node.inputs, "")[2])
        return bound is not None and bool((bound <= _HALF.max).all())

    return [node for node in nodes if has_bound(node)]
