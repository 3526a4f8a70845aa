"""The precision that a model's file declares, read from its content and never from its name."""

from __future__ import annotations

from collections.abc import Iterator

from bringup.core.graph import Graph, Node
from bringup.core.model import Model
from bringup.formats.narrow_types import bit_width, is_narrow_float
from bringup.graph.ops import DECODERS, REORDERINGS, WEIGHTED_OR_SEQUENCE

UNKNOWN = "unknown"

_COARSEST_FIRST = ("quantized_16bit", "quantized_8bit", "float16", "unquantized")  # w8a16 counts as 16-bit
_KEEP_VALUES = DECODERS | REORDERINGS
_INTEGER_VARIANTS = {
    **dict.fromkeys(("int2", "uint2", "int4", "uint4", "int8", "uint8"), "quantized_8bit"),
    **dict.fromkeys(("int16", "uint16"), "quantized_16bit"),
}
_FLOAT_VARIANTS = {"float16": "float16", "bfloat16": "float16", "float32": "unquantized", "float64": "unquantized"}
_MAX_STEPS_BACK = 8


def variant_of(model: Model) -> str:
    """`unquantized`, `float16`, `quantized_8bit`, `quantized_16bit`, `mixed`, or `unknown` for an opaque file.

    The layers with weights decide, and the variant is `mixed` where they differ. Without such layers, the types of
    the tensors that the model computes decide.
    """
    variants = {_layer_variant(model.graph, node) for node in _weighted_layers(model.graph)} - {UNKNOWN}
    if not variants:
        return _variant_of_tensors(model.graph)
    return variants.pop() if len(variants) == 1 else "mixed"


def weight_bits(model: Model) -> list[int]:
    """The widths of the layers' quantised weights, ascending. The variant `quantized_8bit` covers 4 bits too."""
    widths = (min(_weight_widths(model.graph, node), default=None) for node in _weighted_layers(model.graph))
    return sorted({width for width in widths if width})


def _weight_widths(graph: Graph, node: Node) -> Iterator[int]:
    weights = [name for name in node.inputs if name and name not in graph.activations]
    for info in (graph.info(form) for name in weights for form in _forms(graph, name, _KEEP_VALUES)):
        if (steps := info.quantization or info.rounding) and (steps.limits or steps.levels is not None):
            yield steps.bits()
        elif info.dtype and (info.dtype in _INTEGER_VARIANTS or is_narrow_float(info.dtype)):
            yield bit_width(info.dtype)


def _weighted_layers(graph: Graph) -> list[Node]:
    """A product of two activations counts only where no layer has weights."""
    products = [node for node in graph.nodes if node.kind in WEIGHTED_OR_SEQUENCE]
    learned = [node for node in products if any(name and name not in graph.activations for name in node.inputs)]
    return learned or products


def _layer_variant(graph: Graph, node: Node) -> str:
    return _coarsest({_stored_as(graph, name) for name in _operands(graph, node)})


def _variant_of_tensors(graph: Graph) -> str:
    stated = [graph.info(name) for name in graph.activations | set(graph.outputs)]
    # Among float tensors, bytes without a scale are pixels or labels.
    real = [info for info in stated if info.quantization or info.dtype in _FLOAT_VARIANTS]
    return _coarsest({_stored_as(graph, info.name) for info in real or stated})


def _coarsest(variants: set[str]) -> str:
    return next((variant for variant in _COARSEST_FIRST if variant in variants), UNKNOWN)


def _operands(graph: Graph, node: Node) -> list[str]:
    """The weights, and the data too where it is quantised."""
    names = [name for name in node.inputs if name]
    weights = [name for name in names[1:] if name not in graph.activations]
    if not weights:
        return names
    data_is_quantised = _stored_as(graph, names[0], _KEEP_VALUES - {"Cast"}).startswith("quantized")
    return [*weights, names[0]] if data_is_quantised else weights


def _stored_as(graph: Graph, tensor: str, through: frozenset[str] = _KEEP_VALUES) -> str:
    """The coarsest form that a tensor has."""
    variants = set()
    for form in _forms(graph, tensor, through):
        dtype, producer = graph.info(form).dtype or "", graph.producers.get(form)
        variants.add(_INTEGER_VARIANTS.get(dtype) or _FLOAT_VARIANTS.get(dtype, UNKNOWN))
        if is_narrow_float(dtype):
            variants.add("quantized_8bit")
        if producer and producer.kind == "FakeQuantize":
            variants.add("quantized_16bit" if producer.attributes.get("levels", 256) > 256 else "quantized_8bit")
    return _coarsest(variants)


def _forms(graph: Graph, tensor: str, through: frozenset[str]) -> Iterator[str]:
    """The tensor, and those behind it, looking back through operators that keep its values."""
    for _ in range(_MAX_STEPS_BACK):
        yield tensor
        producer = graph.producers.get(tensor)
        if producer is None or producer.kind not in through or not producer.inputs:
            break
        tensor = producer.inputs[0]
