"""A core graph as an ONNX model."""

from __future__ import annotations

import os
from collections.abc import Container
from dataclasses import replace
from pathlib import Path

import ml_dtypes  # noqa: F401  # teaches NumPy the names "bfloat16", "int4" and so on
import numpy as np
import onnx
from onnx import helper, numpy_helper

from bringup.core.graph import Graph, TensorInfo
from bringup.core.model import Model
from bringup.formats.onnx.nodes import write_node
from bringup.formats.onnx.reader import constant_tensors, stored_tensors
from bringup.formats.onnx.weights import inlined

_FREE_INITIALIZERS = 4  # the first IR version in which an initializer need not also be an input


def build_model(model: Model, graph: Graph) -> Model:
    """Weights that did not change stay where they are on disk."""
    source = proto_of(model)
    built = _without_graph(source)
    built.graph.name = source.graph.name or "graph"
    built.graph.node.extend(write_node(node) for node in graph.nodes)
    _add_constants(built.graph, source.graph, model.graph, graph)
    _add_interface(built.graph, source, model.graph, graph)
    for domain in {node.domain for node in built.graph.node} - {opset.domain for opset in built.opset_import} - {""}:
        built.opset_import.add(domain=domain, version=1)
    return replace(model, graph=graph, content=built.SerializeToString(), native=None)


def proto_of(model: Model) -> onnx.ModelProto:
    """Not to be changed. A built model holds only its bytes, since most are just run, and a message is larger."""
    return onnx.load_from_string(model.content or b"") if model.native is None else model.native


def standalone(model: Model, left_out: Container[str] = ()) -> onnx.ModelProto:
    """The model with its weights inside, ready for `onnx.save`. Those named in `left_out` stay where they are."""
    whole = onnx.ModelProto()
    whole.CopyFrom(proto_of(model))
    for tensor in stored_tensors(whole.graph):
        if tensor.data_location == onnx.TensorProto.EXTERNAL and tensor.name not in left_out:
            tensor.CopyFrom(inlined(tensor, model.path))
    return whole


def has_linked_weights(model: Model) -> bool:
    """Whether a runtime must follow a symbolic link to the weights, which it refuses to do."""
    folder = model.path.parent
    files = model.files if model.content else model.companions  # an edited model refers to the user's own file
    return any(file.resolve() != folder.resolve() / os.path.relpath(file, folder) for file in files)


def without_links(model: Model) -> Model:
    """The model in memory, as if it lay in the folder that holds all the files that its links lead to."""
    moved = onnx.ModelProto()
    moved.CopyFrom(proto_of(model))
    folder = Path(os.path.commonpath([file.resolve().parent for file in model.files]))
    for tensor in stored_tensors(moved.graph):
        for entry in tensor.external_data:
            if entry.key == "location":
                entry.value = (model.path.parent / entry.value).resolve().relative_to(folder).as_posix()
    path = folder / model.path.resolve().name
    return replace(model, path=path, content=moved.SerializeToString(), native=None)


def _without_graph(source: onnx.ModelProto) -> onnx.ModelProto:
    fields = {field.name: value for field, value in source.ListFields() if field.name != "graph"}
    return onnx.ModelProto(**{**fields, "ir_version": max(source.ir_version, _FREE_INITIALIZERS)})


def _add_constants(built: onnx.GraphProto, source: onnx.GraphProto, before: Graph, graph: Graph) -> None:
    supplied = {*graph.inputs, *graph.producers}
    wanted = [name for name in dict.fromkeys((*graph.consumers, *graph.outputs)) if name not in supplied]
    stored = {tensor.name: tensor for tensor in source.initializer}
    if any(name in before.constants and name not in stored for name in wanted):
        stored = constant_tensors(source)  # which reads every node, too slow to do for each layer of a large model
    sparse = {tensor.values.name: tensor for tensor in source.sparse_initializer}
    for name in wanted:
        if name in stored:
            built.initializer.append(stored[name])
            built.initializer[-1].name = name
        elif name in sparse:
            built.sparse_initializer.append(sparse[name])
        else:
            built.initializer.append(numpy_helper.from_array(np.asarray(graph.constants[name]), name))


def _add_interface(built: onnx.GraphProto, source: onnx.ModelProto, before: Graph, graph: Graph) -> None:
    declared = {value.name: value for value in (*source.graph.output, *source.graph.input)}

    def describe(name: str, *, shaped: bool) -> onnx.ValueInfoProto:
        info, old = graph.info(name), before.info(name)
        if name in declared and (info.dtype, info.shape) == (old.dtype, old.shape):
            return declared[name]
        return value_info(info) if shaped else onnx.ValueInfoProto(name=name)

    built.input.extend(describe(name, shaped=True) for name in graph.inputs)
    built.output.extend(describe(name, shaped=False) for name in graph.outputs)
    if source.ir_version >= _FREE_INITIALIZERS:  # an initializer that is also an input is not folded: keep it so
        overridable = {value.name for value in source.graph.input}
        built.input.extend(declared[tensor.name] for tensor in built.initializer if tensor.name in overridable)
    if graph.nodes == before.nodes and graph.inputs == before.inputs:  # after an edit they might be stale
        built.value_info.extend(source.graph.value_info)


def value_info(info: TensorInfo) -> onnx.ValueInfoProto:
    element = helper.np_dtype_to_tensor_dtype(np.dtype(info.dtype or "float32"))
    return helper.make_tensor_value_info(info.name, element, info.shape)
