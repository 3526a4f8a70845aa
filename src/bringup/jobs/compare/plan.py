"""From paired tensors to layers: what each covers, what feeds it, and in which precision it works."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from bringup.accuracy import precision as precisions
from bringup.accuracy.layout import LayoutOptions
from bringup.accuracy.precision import Precision
from bringup.core.graph import Graph, Node, TensorInfo
from bringup.graph.matching.observable import has_readable_type
from bringup.graph.matching.pair import Pair
from bringup.graph.ops import CONVERSIONS, MOVES
from bringup.graph.partition import Partitioner, Subgraph
from bringup.jobs.compare.declared_precision import activation_precisions, declared_precisions, passes_through_float16
from bringup.jobs.compare.qparams import find_qparams, value_readers
from bringup.jobs.compare.sources import Source, is_quantized

_CARRIES_MASK = CONVERSIONS | MOVES | {"Add", "Where", "Max", "Min", "Concat", "Trilu"}
_READS_MASK = frozenset({"Softmax", "LogSoftmax", "Attention", "MultiHeadAttention"})

MAX_SLICES = 1 << 16  # along an axis, for a layer's error to be broken down by them


@dataclass(frozen=True, slots=True)
class PlannedLayer:
    """A pair of tensors, with the nodes that compute them from the pairs before."""

    index: int
    pair: Pair
    subgraph: Subgraph  # of the reference
    candidate_subgraph: Subgraph
    nodes: tuple[str, ...]  # the names of the reference's nodes that values flow through
    op: str  # for display, such as "Conv+Relu"
    kinds: frozenset[str]  # of its operators, in ONNX's vocabulary
    upstream: tuple[int, ...]  # the layers that feed it directly
    declared_precision: Precision  # the coarsest that the graphs declare
    precision: Precision  # the coarsest of that, the types that the runtimes compute in, and `--precision`
    float_precision: Precision  # the coarsest float type that its activations are computed in
    qparams: TensorInfo | None  # the tensor whose scale and zero point the candidate's output is quantised with
    reference_qparams: TensorInfo | None  # and the reference's
    has_dump: bool  # on either side, so its integers may come without their scales
    through_float16: bool  # the candidate's output is float16, or was cast from float16
    layout_options: LayoutOptions  # how the candidate's tensor may be rearranged to fit the reference's
    masked: bool  # it feeds a softmax, so it may hold an attention mask's huge values, which are left out of its error
    missing: str | None  # why a side has no such tensor
    cut: bool  # to measure own errors, the reference's next layers read the candidate's tensor in place of this one

    @property
    def comparable(self) -> bool:
        return not self.pair.skip and not self.missing


class Coverage(NamedTuple):
    share: float  # of the reference's nodes, that a compared layer covers
    unpaired_reference: list[str]
    unpaired_candidate: list[str]


class LayerPlan:
    """The layers, each after all that feed it. Everywhere else, a layer is known by its index in `layers`."""

    def __init__(
        self, reference: Source, candidate: Source, pairs: Sequence[Pair], stated_precision: Precision | None
    ) -> None:
        self.reference, self.candidate = reference, candidate
        self.models = [model for model in (reference.model, candidate.model) if model]  # a dump has none
        self._stated_precision = stated_precision
        self._mask_carriers = _mask_carriers(reference.graph) | _mask_carriers(candidate.graph)

        # A folder of .npy files has no edges, and then the other side tells what feeds what.
        self.has_edges = _has_edges(reference.graph) or _has_edges(candidate.graph)
        self._follows_reference = _has_edges(reference.graph) or not self.has_edges
        self._pairs = self._in_running_order(_after_input_quantizers(candidate, pairs))

        self.by_reference, self.by_candidate = self._index_by_tensor()
        self.partitioner = Partitioner(reference.graph, self.by_reference)
        self.candidate_partitioner = Partitioner(candidate.graph, self.by_candidate)
        self.layers = [self._layer(index, pair) for index, pair in enumerate(self._pairs)]
        self.downstream = _downstream(self.layers)
        self.reference_is_quantized = is_quantized(reference.graph)
        self._applied: list[str | None] = []
        self.apply_arithmetic()

    def apply_arithmetic(self) -> None:
        """Lower each layer's precision to the type that the runtimes compute in. Some know it only after loading."""
        stated = [side.arithmetic.dtype for side in (self.reference, self.candidate)]
        if stated == self._applied:
            return
        self._applied = stated
        lowered = [*map(precisions.of_dtype, filter(None, stated)), *filter(None, [self._stated_precision])]
        floats = [found for found in lowered if found in (precisions.FLOAT32, precisions.FLOAT16, precisions.BFLOAT16)]
        self.layers = [self._in_precision(layer, lowered, floats) for layer in self.layers]

    @property
    def between_models(self) -> bool:
        return len(self.models) == 2

    def comparable_layers(self) -> list[PlannedLayer]:
        return [layer for layer in self.layers if layer.comparable]

    def outputs(self) -> list[PlannedLayer]:
        """The layers that end in an output of the model. Between dumps that declare none, the last layer."""
        declared = [self.by_reference[name] for name in self.reference.graph.outputs if name in self.by_reference]
        if not declared:
            declared = [self.by_candidate[name] for name in self.candidate.graph.outputs if name in self.by_candidate]
        if declared or self.models:
            return [self.layers[index] for index in dict.fromkeys(declared)]
        return self.comparable_layers()[-1:]

    def is_whole_model(self, layer: PlannedLayer) -> bool:
        """Whether the reference shows only its outputs, so that this one layer holds the error of a whole model."""
        return not self.reference.graph.nodes and layer.pair.reference in self.reference.graph.outputs

    def coverage(self, layers: Sequence[PlannedLayer] | None = None) -> Coverage:
        """How many of the nodes lie in `layers`, which by default are all that can be compared."""
        covered: set[str] = set()
        candidate_covered: set[str] = set()
        for layer in self.comparable_layers() if layers is None else layers:
            covered.update(layer.nodes)
            candidate_covered.update(node.name for node in layer.candidate_subgraph.nodes)
        names = _names_to_cover(self.partitioner)
        unpaired = [name for name in names if name not in covered]
        return Coverage(
            1 - len(unpaired) / len(names) if names else 1.0,
            unpaired,
            [name for name in _names_to_cover(self.candidate_partitioner) if name not in candidate_covered],
        )

    def channel_axis(self, layer: PlannedLayer, rank: int) -> int:
        """The axis along which a layer's error is broken down."""
        layout, last = self.reference.graph.info(layer.pair.reference).layout, layer.subgraph.nodes[-1:]
        if last and last[0].kind == "Concat" and -rank <= last[0].attributes.get("axis", 1) < rank:
            return int(last[0].attributes.get("axis", 1))
        if layout and len(layout) == rank and "C" in layout:
            return layout.index("C")
        return 1 if rank > 3 and not self.reference.channels_last and "MatMul" not in layer.kinds else -1

    def _in_running_order(self, pairs: list[Pair]) -> list[Pair]:
        if not self.has_edges:
            return pairs
        graph = (self.reference if self._follows_reference else self.candidate).graph
        order = {name: position for position, name in enumerate(graph.producers)}
        return sorted(
            pairs, key=lambda pair: order.get(pair.reference if self._follows_reference else pair.candidate, -1)
        )

    def _index_by_tensor(self) -> tuple[dict[str, int], dict[str, int]]:
        """The comparable layers, by each side's tensor. Of those that share the reference's tensor, the first."""
        usable = [(index, pair) for index, pair in enumerate(self._pairs) if not pair.skip and not self._missing(pair)]
        by_reference = {pair.reference: index for index, pair in reversed(usable)}
        return by_reference, {pair.candidate: index for index, pair in usable}

    def _missing(self, pair: Pair) -> str | None:
        if not self.candidate.has(pair.candidate):
            return "the candidate has no file for it"
        return None if self.reference.has(pair.reference) else "the reference has no file for it"

    def _layer(self, index: int, pair: Pair) -> PlannedLayer:
        subgraph = self.partitioner.subgraph(pair.reference)
        candidate_subgraph = self.candidate_partitioner.subgraph(pair.candidate)
        reference_nodes = self.partitioner.data_nodes(subgraph)
        operators = (
            reference_nodes if self._follows_reference else self.candidate_partitioner.data_nodes(candidate_subgraph)
        )
        qparams = find_qparams(self.candidate.graph, pair.candidate)
        declared = self._declared_precision(subgraph, candidate_subgraph, qparams)
        return PlannedLayer(
            index=index,
            pair=pair,
            subgraph=subgraph,
            candidate_subgraph=candidate_subgraph,
            nodes=self._node_names(pair, reference_nodes),
            op=_op_label(operators),
            kinds=frozenset(node.kind for node in operators),
            upstream=self._upstream(index, subgraph, candidate_subgraph),
            declared_precision=declared,
            precision=declared,
            float_precision=precisions.FLOAT32,
            qparams=qparams,
            reference_qparams=find_qparams(self.reference.graph, pair.reference),
            has_dump=not self.between_models,
            through_float16=passes_through_float16(self.candidate.graph, pair.candidate),
            layout_options=self._layout_options(pair, reference_nodes),
            masked=pair.reference in self._mask_carriers or pair.candidate in self._mask_carriers,
            missing=self._missing(pair),
            cut=self.reference.can_cut and self.by_reference.get(pair.reference) == index,
        )

    def _node_names(self, pair: Pair, reference_nodes: Sequence[Node]) -> tuple[str, ...]:
        if pair.nodes and not _has_edges(self.reference.graph):
            return pair.nodes
        return tuple(node.name for node in reference_nodes)

    def _upstream(self, index: int, subgraph: Subgraph, candidate_subgraph: Subgraph) -> tuple[int, ...]:
        """The layers that feed this one. A compiler's copy of a tensor, in another type or layout, is a layer too."""
        original = self.by_reference.get(self._pairs[index].reference, index)
        candidate_sources = [self.by_candidate.get(name, index) for name in candidate_subgraph.inputs]
        if not self._follows_reference:
            sources = candidate_sources
        elif original != index:
            sources = [original]
        else:
            copies = {self._pairs[at].reference: at for at in candidate_sources if self._pairs[at].method == "copy"}
            sources = [copies.get(name, self.by_reference.get(name, index)) for name in subgraph.inputs]
        return tuple(source for source in dict.fromkeys(sources) if source < index)

    def _declared_precision(
        self, subgraph: Subgraph, candidate_subgraph: Subgraph, qparams: TensorInfo | None
    ) -> Precision:
        declared = [
            *declared_precisions(self.reference, subgraph),
            *declared_precisions(self.candidate, candidate_subgraph),
        ]
        return precisions.coarsest([*declared, precisions.of_tensor(qparams)] if qparams else declared)

    def _in_precision(self, layer: PlannedLayer, lowered: list[Precision], floats: list[Precision]) -> PlannedLayer:
        if layer.declared_precision is precisions.EXACT:
            return layer
        precision = precisions.coarsest([layer.declared_precision, *lowered])
        activations = [
            precisions.FLOAT64 if precision is precisions.FLOAT64 else precisions.FLOAT32,
            *activation_precisions(self.reference, layer.subgraph),
            *activation_precisions(self.candidate, layer.candidate_subgraph),
        ]
        return replace(layer, precision=precision, float_precision=precisions.coarsest([*activations, *floats]))

    def _layout_options(self, pair: Pair, reference_nodes: Sequence[Node]) -> LayoutOptions:
        layouts = self.reference.graph.info(pair.reference).layout, self.candidate.graph.info(pair.candidate).layout
        other_format = self.reference.format != self.candidate.format or not self.candidate.model
        other_layout = other_format or (None not in layouts and layouts[0] != layouts[1])
        # Within one format, a Transpose that gives another shape is more likely wrong than moved.
        moved = other_layout or not any(node.kind == "Transpose" for node in reference_nodes)
        return LayoutOptions(moved, other_layout, reshaped=not self.between_models)


def _has_edges(graph: Graph) -> bool:
    return bool(graph.consumers)


def _after_input_quantizers(candidate: Source, pairs: Sequence[Pair]) -> list[Pair]:
    """Pair an input with its quantised form, so that the input's rounding is not blamed on the first operator."""
    paired = {pair.candidate for pair in pairs}

    def moved(pair: Pair) -> Pair:
        if candidate.model and pair.candidate in candidate.graph.inputs:
            readers = value_readers(candidate.graph, pair.candidate)
            if len(readers) == 1 and readers[0].kind == "QuantizeLinear" and readers[0].outputs[0] not in paired:
                stored = readers[0].outputs[0]
                return replace(pair, candidate=stored) if has_readable_type(candidate.graph, stored) else pair
        return pair

    return [moved(pair) for pair in pairs]


def _downstream(layers: Sequence[PlannedLayer]) -> list[list[int]]:
    """For each layer, those that read it."""
    readers: list[list[int]] = [[] for _ in layers]
    for layer in layers:
        for source in layer.upstream:
            readers[source].append(layer.index)
    return readers


def _op_label(nodes: Sequence[Node]) -> str:
    if not nodes:
        return "input"
    return (
        "+".join(dict.fromkeys(node.op for node in nodes if node.op and node.kind not in CONVERSIONS)) or nodes[-1].op
    )


def _names_to_cover(partitioner: Partitioner) -> list[str]:
    nodes = partitioner.data_nodes(Subgraph("", partitioner.graph.nodes, ()))
    return [node.name for node in nodes if node.outputs and not node.is_copy]


def _mask_carriers(graph: Graph) -> set[str]:
    """The tensors that reach a softmax through operators that keep an attention mask's huge values."""
    carriers: set[str] = set()
    for node in reversed(graph.nodes):
        if node.kind in _READS_MASK or (node.kind in _CARRIES_MASK and not carriers.isdisjoint(node.outputs)):
            carriers.update(node.inputs)
    return carriers
