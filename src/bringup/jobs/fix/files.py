"""Trial models on disk. A runtime reads them as it will read the final one."""

from __future__ import annotations

from pathlib import Path

import onnx
from onnx import version_converter

from bringup.core.model import Model
from bringup.formats.models import open_model
from bringup.formats.onnx.writer import proto_of, standalone
from bringup.results.files import unwritable

_MOST_INLINE_BYTES = 1900 << 20  # protobuf ends at 2 GiB


def opset_of(model: Model) -> int:
    return max((entry.version for entry in proto_of(model).opset_import if entry.domain in ("", "ai.onnx")), default=0)


def write(model: Model, path: Path) -> Model:
    return _saved(standalone(model), path, model.size_bytes)


def at_opset(model: Model, opset: int, path: Path) -> Model:
    """Nodes can move from one model to another only if both mean the same by them."""
    if opset_of(model) in (0, opset):
        return model
    try:
        converted = version_converter.convert_version(standalone(model), opset)
    except (RuntimeError, ValueError, onnx.checker.ValidationError, onnx.shape_inference.InferenceError):
        return model  # most operators mean the same in both, and each trial is checked
    return _saved(converted, path, model.size_bytes)


def _saved(whole: onnx.ModelProto, path: Path, rough_bytes: int) -> Model:
    try:
        path.parent.mkdir(exist_ok=True)
        external = rough_bytes > _MOST_INLINE_BYTES / 2
        onnx.save(whole, path, "protobuf", save_as_external_data=external, location=f"{path.name}.data")
    except OSError as error:
        raise unwritable(path, error) from None
    return open_model(path)
