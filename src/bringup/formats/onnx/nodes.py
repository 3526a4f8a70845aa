"""ONNX nodes to core nodes, and back."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import AttributeProto, defs, helper, numpy_helper

from bringup.core.graph import Node, TensorInfo
from bringup.formats.model_files import Malformed, check_node, wrong_type
from bringup.formats.narrow_types import numpy_type
from bringup.formats.onnx.annotations import read_source

_KINDS = {
    "ConvInteger": "Conv",
    "FusedConv": "Conv",
    "NhwcFusedConv": "Conv",
    "QGemm": "Gemm",
    "FusedGemm": "Gemm",
    "MatMulInteger": "MatMul",
    "MatMulIntegerToFloat": "MatMul",
    "DynamicQuantizeMatMul": "MatMul",
    "FusedMatMul": "MatMul",
    "MatMulNBits": "MatMul",
    "MatMulBnb4": "MatMul",
    "GatherBlockQuantized": "Gather",
    "QAttention": "Attention",
    "DynamicQuantizeLSTM": "LSTM",
    "FastGelu": "Gelu",
    "NhwcMaxPool": "MaxPool",
}
_PLAIN = {AttributeProto.FLOAT: "f", AttributeProto.INT: "i"}
_LISTS = {AttributeProto.FLOATS: "floats", AttributeProto.INTS: "ints"}


def read_node(native: onnx.NodeProto, name: str) -> Node:
    """A node with subgraphs lists the outer tensors that they use after its own inputs."""
    op, attributes = interned(native.op_type), _attributes(native)
    return Node(
        name=interned(name),
        op=op,
        inputs=tuple(map(interned, (*native.input, *_captures(native)))),
        outputs=tuple(map(interned, native.output)),
        kind=_KINDS.get(op) or op.removeprefix("QLinear"),
        attributes=attributes,
        activation=attributes.get("activation") if op.startswith(("Fused", "NhwcFused")) else None,
        native=native,
        read_source=partial(read_source, native) if native.metadata_props else None,
    )


def interned(name: str) -> str:
    """One string for all mentions of a name, since protobuf makes a new one at each. Broken UTF-8 comes as bytes."""
    return sys.intern(name) if isinstance(name, str) else name


def check_against_schema(node: Node, opsets: Mapping[str, int]) -> None:
    """Operators that ONNX does not define are checked only where they do the job of one that it does."""
    domain = "" if node.native.domain == "ai.onnx" else node.native.domain
    schema = _schema(node.op, opsets.get(domain, 1), domain)
    if schema is None:
        if domain == "com.microsoft" and node.inputs:  # the runtime names an input that is missing
            check_node(node)
        return
    if schema.has_outputs and not node.outputs:
        raise Malformed(f"the {node.op} {node.name!r} has no outputs")
    for attribute in node.native.attribute:
        wanted = schema.attribute_types.get(attribute.name)
        if wanted is not None and attribute.type not in (AttributeProto.UNDEFINED, int(wanted)):
            raise wrong_type(
                node, attribute.name, f"{wanted.name}, not {AttributeProto.AttributeType.Name(attribute.type)}"
            )


class _Schema(NamedTuple):
    has_outputs: bool
    attribute_types: Mapping[str, Any]


@lru_cache(maxsize=1024)
def _schema(op: str, opset: int, domain: str) -> _Schema | None:
    try:
        schema = defs.get_schema(op, opset, domain)
    except (defs.SchemaError, TypeError):
        return None
    return _Schema(bool(schema.min_output), {name: declared.type for name, declared in schema.attributes.items()})


def with_stated_type(node: Node, tensors: Mapping[str, TensorInfo]) -> Node:
    """CastLike takes only a type from its second input, so where that is known, nothing flows from there."""
    like = tensors.get(node.inputs[1]) if node.op == "CastLike" and len(node.inputs) == 2 else None
    if like is None or like.dtype is None:
        return node
    attributes = {**node.attributes, "to": helper.np_dtype_to_tensor_dtype(numpy_type(like.dtype))}
    return replace(node, kind="Cast", inputs=node.inputs[:1], attributes=attributes)


def write_node(node: Node) -> onnx.NodeProto:
    """A new node outside the default domain spells its operator as `domain::Op`."""
    domain, _, op = node.op.rpartition("::")
    op = "Cast" if op == "CastLike" and "to" in node.attributes else op
    written = onnx.NodeProto(name=node.name, op_type=op, output=node.outputs)
    inputs, before = node.inputs, {}
    if isinstance(node.native, onnx.NodeProto) and node.native.op_type == node.op:
        domain, before = node.native.domain, _attributes(node.native)
        written.attribute.extend(
            attribute
            for attribute in node.native.attribute
            if attribute.name not in before or _same(before[attribute.name], node.attributes.get(attribute.name))
        )
        if captures := _captures(node.native):
            inputs = node.inputs[: -len(captures)]
            _rename(written, dict(zip(captures, node.inputs[-len(captures) :], strict=True)))
    if domain:
        written.domain = domain
    written.input.extend(inputs)
    for name, value in node.attributes.items():
        if not _same(before.get(name), value):
            tensor = isinstance(value, np.ndarray)
            written.attribute.append(helper.make_attribute(name, numpy_helper.from_array(value) if tensor else value))
    return written


def subgraphs(native: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in native.attribute:
        if attribute.type == AttributeProto.GRAPH:
            yield attribute.g
        elif attribute.type == AttributeProto.GRAPHS:
            yield from attribute.graphs


def _attributes(native: onnx.NodeProto) -> dict[str, Any]:
    """Numbers, strings and their lists. Tensors and subgraphs stay in the native node."""
    found: dict[str, Any] = {}
    for attribute in native.attribute:
        if attribute.type in _PLAIN:
            found[attribute.name] = getattr(attribute, _PLAIN[attribute.type])
        elif attribute.type in _LISTS:
            found[attribute.name] = tuple(getattr(attribute, _LISTS[attribute.type]))
        elif attribute.type == AttributeProto.STRINGS:
            found[attribute.name] = tuple(text.decode(errors="replace") for text in attribute.strings)
        elif attribute.type == AttributeProto.STRING and attribute.name != "ep_cache_context":
            found[attribute.name] = attribute.s.decode(errors="replace")
    return found


def _same(before: Any, after: Any) -> bool:
    return not isinstance(after, np.ndarray) and before == (tuple(after) if isinstance(after, list) else after)


def _captures(native: onnx.NodeProto) -> list[str]:
    outer: dict[str, None] = {}
    for graph in subgraphs(native):
        local = {"", *(value.name for value in graph.input), *(tensor.name for tensor in graph.initializer)}
        local.update(output for node in graph.node for output in node.output)
        used = [name for node in graph.node for name in (*node.input, *_captures(node))]
        outer.update(dict.fromkeys(name for name in used if name not in local))
    return list(outer)


def _rename(native: onnx.NodeProto, names: Mapping[str, str]) -> None:
    for graph in subgraphs(native):
        for node in graph.node:
            node.input[:] = [names.get(name, name) for name in node.input]
            _rename(node, names)
