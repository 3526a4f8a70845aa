"""An ONNX file as a core graph."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from graphlib import CycleError, TopologicalSorter
from itertools import chain
from pathlib import Path

import onnx
from onnx import helper, shape_inference

from bringup.core.errors import InputError
from bringup.core.graph import Graph, LazyConstants, Node, TensorInfo
from bringup.core.model import Model
from bringup.core.tensor import Array
from bringup.formats.onnx.nodes import check_against_schema, interned, read_node, subgraphs, with_stated_type
from bringup.formats.onnx.packed import packed_weights
from bringup.formats.onnx.quantization import annotate
from bringup.formats.onnx.skeleton import read_skeleton
from bringup.formats.onnx.weights import dtype_name, external_files, load_tensor

_CHANNELS_FIRST = {3: "NCW", 4: "NCHW", 5: "NCDHW"}
_SPATIAL = frozenset({"Conv", "ConvTranspose", "MaxPool", "AveragePool", "GlobalAveragePool", "BatchNormalization"})
_CONSTANT_TYPES = {"value_float": 1, "value_floats": 1, "value_int": 7, "value_ints": 7}


def read_model(path: Path) -> Model:
    native = read_skeleton(path)
    try:
        companions = external_files(list(stored_tensors(native.graph)), path)
        return Model("onnx", path, read_graph(native, path), companions, native=native)
    except (ValueError, TypeError, OverflowError, OSError) as error:
        raise InputError(f"is damaged: {error}", subject=path, remedy="export it again") from None


def constant_tensors(graph: onnx.GraphProto) -> dict[str, onnx.TensorProto]:
    """Initializers and the values of Constant nodes, by name."""
    found = {interned(tensor.name): tensor for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type != "Constant" or not node.output or not node.attribute:
            continue
        attribute = node.attribute[0]
        if attribute.name == "value":
            found[interned(node.output[0])] = attribute.t
        elif attribute.name in _CONSTANT_TYPES:
            value = helper.get_attribute_value(attribute)
            shape, values = ([len(value)], value) if isinstance(value, list) else ([], [value])
            found[node.output[0]] = helper.make_tensor(node.output[0], _CONSTANT_TYPES[attribute.name], shape, values)
    return found


def read_graph(native: onnx.ModelProto, path: Path) -> Graph:
    stored = constant_tensors(native.graph)
    given = {tensor.name for tensor in native.graph.initializer}
    given.update(tensor.values.name for tensor in native.graph.sparse_initializer)
    inputs = tuple(value.name for value in native.graph.input if value.name not in given)
    outputs = tuple(value.name for value in native.graph.output)
    nodes = list(_named_nodes(native.graph.node, path))
    _check_wiring(nodes, {*given, *inputs}, outputs, path)
    opsets = {"" if opset.domain == "ai.onnx" else opset.domain: opset.version for opset in native.opset_import}
    for node in nodes:
        check_against_schema(node, opsets)
    if _is_in_running_order(nodes):
        tensors = _infer_tensors(native)
    else:
        nodes = _in_running_order(nodes, path)
        tensors = _infer_tensors(_with_nodes(native, nodes))
    tensors.update(_infos(stored))
    names = [*tensors, *(text for node in nodes for text in (node.name, node.op, *node.outputs, *node.attributes))]
    if not all(isinstance(name, str) for name in names):  # protobuf hands over bytes where the UTF-8 is broken
        raise ValueError("a name in it is not valid UTF-8")
    loaders = _loaders(stored, path)
    for info, load in packed_weights(nodes, LazyConstants(dict(loaders))):
        tensors[info.name], loaders[info.name] = info, load
    constants = LazyConstants(loaders)
    annotate(nodes, tensors, constants)
    nodes = [with_stated_type(node, tensors) for node in nodes]
    _mark_layouts(nodes, tensors)
    opset = next((entry.version for entry in native.opset_import if entry.domain in ("", "ai.onnx")), None)
    return Graph(tuple(nodes), inputs, outputs, tensors, constants, opset)


def _infos(stored: dict[str, onnx.TensorProto]) -> dict[str, TensorInfo]:
    return {name: TensorInfo(name, dtype_name(t.data_type), tuple(t.dims)) for name, t in stored.items()}


def _loaders(stored: dict[str, onnx.TensorProto], path: Path) -> dict[str, Callable[[], Array]]:
    return {name: partial(load_tensor, t, path) for name, t in stored.items()}


def _named_nodes(natives: Iterable[onnx.NodeProto], path: Path) -> Iterator[Node]:
    seen: Counter[str] = Counter()
    for native in natives:
        name = native.name or next(filter(None, native.output), native.op_type)
        seen[name] += 1
        node = read_node(native, name if seen[name] == 1 else f"{name}#{seen[name]}")
        yield replace(node, read_bodies=partial(_bodies, native, path)) if next(subgraphs(native), None) else node


def _bodies(native: onnx.NodeProto, path: Path) -> dict[str, Graph]:
    return {one.name: _body(one.g, path) for one in native.attribute if one.type == onnx.AttributeProto.GRAPH}


def _body(native: onnx.GraphProto, path: Path) -> Graph:
    """Its inputs are its own, and then the outer tensors that it reads."""
    stored, nodes = constant_tensors(native), tuple(_named_nodes(native.node, path))
    local = {"", *stored, *(name for node in nodes for name in node.outputs)}
    outer = [name for node in nodes for name in node.inputs if name not in local]
    return Graph(
        nodes,
        inputs=tuple(dict.fromkeys([*(value.name for value in native.input), *outer])),
        outputs=tuple(value.name for value in native.output),
        tensors=_infos(stored),
        constants=LazyConstants(_loaders(stored, path)),
    )


def _check_wiring(nodes: list[Node], given: set[str], outputs: tuple[str, ...], path: Path) -> None:
    written = Counter(output for node in nodes for output in node.outputs if output)
    needed = {*outputs, *(name for node in nodes for name in node.inputs if name)}
    if twice := [name for name, count in written.items() if count > 1]:
        raise InputError(f"two of its nodes write {twice[0]!r}", subject=path, remedy="export it again")
    if lacking := needed - given - written.keys():
        raise InputError(f"nothing in it writes {min(lacking)!r}", subject=path, remedy="export it again")


def _is_in_running_order(nodes: list[Node]) -> bool:
    unwritten = {name for node in nodes for name in node.outputs if name}
    for node in nodes:
        if not unwritten.isdisjoint(node.inputs):
            return False
        unwritten.difference_update(node.outputs)
    return True


def _in_running_order(nodes: list[Node], path: Path) -> list[Node]:
    """The file's own order, changed only where a node stands before one that it needs."""
    writers = {name: position for position, node in enumerate(nodes) for name in node.outputs if name}
    needs = {
        position: {writers[name] for name in node.inputs if name in writers} for position, node in enumerate(nodes)
    }
    sorter = TopologicalSorter(needs)
    try:
        sorter.prepare()
    except CycleError:
        raise InputError("its nodes form a cycle", subject=path, remedy="export it again") from None
    ready: list[int] = []
    ordered = []
    while sorter.is_active():
        for position in sorter.get_ready():
            heapq.heappush(ready, position)
        earliest = heapq.heappop(ready)
        ordered.append(nodes[earliest])
        sorter.done(earliest)
    return ordered


def _with_nodes(native: onnx.ModelProto, nodes: list[Node]) -> onnx.ModelProto:
    copy = onnx.ModelProto()
    copy.CopyFrom(native)
    del copy.graph.node[:]
    copy.graph.node.extend(node.native for node in nodes)
    return copy


def _infer_tensors(native: onnx.ModelProto) -> dict[str, TensorInfo]:
    inferred = native
    with suppress(shape_inference.InferenceError, onnx.checker.ValidationError, ValueError, RuntimeError, IndexError):
        inferred = shape_inference.infer_shapes(native)  # a help only: the runtime has the last word
    values = chain(inferred.graph.value_info, inferred.graph.output, native.graph.input)
    return {info.name: info for info in map(_tensor_info, values)}


def _tensor_info(value: onnx.ValueInfoProto) -> TensorInfo:
    tensor = value.type.tensor_type
    shape = tuple(_dimension(size) for size in tensor.shape.dim) if tensor.HasField("shape") else None
    return TensorInfo(interned(value.name), dtype_name(tensor.elem_type), shape)


def _dimension(size: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if size.HasField("dim_value"):
        return size.dim_value if size.dim_value >= 0 else None
    named = isinstance(size.dim_param, str) and size.dim_param and not size.dim_param.startswith("unk__")
    return size.dim_param if named else None


def _mark_layouts(nodes: list[Node], tensors: dict[str, TensorInfo]) -> None:
    """ONNX states no layout, but its spatial operators all put channels first."""
    for node in nodes:
        if node.kind in _SPATIAL and not node.op.startswith("Nhwc") and not node.attributes.get("channels_last"):
            for name in (*node.inputs[:1], *node.outputs[:1]):
                if (info := tensors.get(name)) and info.shape:
                    tensors[name] = replace(info, layout=_CHANNELS_FIRST.get(len(info.shape)))


def stored_tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    for node in graph.node:
        yield from (attribute.t for attribute in node.attribute if attribute.type == onnx.AttributeProto.TENSOR)
        for subgraph in subgraphs(node):
            yield from stored_tensors(subgraph)
