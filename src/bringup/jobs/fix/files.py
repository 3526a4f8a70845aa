"""Trial models on disk. A runtime reads them as it will read the final one."""

from __future__ import annotations

import math
from dataclasses import replace
from pathlib import Path

import onnx
from onnx import version_converter

from bringup.core.model import Model
from bringup.formats.models import open_model
from bringup.formats.onnx.reader import read_graph
from bringup.formats.onnx.writer import proto_of, standalone
from bringup.results.files import unwritable

_MOST_INLINE_BYTES = 1900 << 20  # protobuf ends at 2 GiB
_MOST_READ_VALUES = 1024  # the converter reads small constants, such as axes, and no weights


def opset_of(model: Model) -> int:
    return max((entry.version for entry in proto_of(model).opset_import if entry.domain in ("", "ai.onnx")), default=0)


def write(model: Model, path: Path) -> Model:
    try:
        path.parent.mkdir(exist_ok=True)
        external = model.size_bytes > _MOST_INLINE_BYTES / 2
        onnx.save(standalone(model), path, "protobuf", save_as_external_data=external, location=f"{path.name}.data")
    except OSError as error:
        raise unwritable(path, error) from None
    return open_model(path)


def at_opset(model: Model, opset: int) -> Model:
    """Nodes can move from one model to another only if both mean the same by them. The weights stay on disk."""
    if opset_of(model) in (0, opset):
        return model
    stored = proto_of(model).graph.initializer
    weights = {tensor.name: tensor for tensor in stored if math.prod(tensor.dims) > _MOST_READ_VALUES}
    try:
        converted = version_converter.convert_version(standalone(model, left_out=weights), opset)
    except (RuntimeError, ValueError, onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return model  # most operators mean the same in both, and each trial is checked
    for tensor in converted.graph.initializer:
        if tensor.name in weights:  # the converter of onnx 1.18 forgets where they lie
            tensor.CopyFrom(weights[tensor.name])
    graph = read_graph(converted, model.path)
    return replace(model, graph=graph, content=converted.SerializeToString(), native=converted)
