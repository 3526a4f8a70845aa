"""The values of ONNX constants, wherever they are stored."""

from __future__ import annotations

import math
from functools import cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from bringup.core.errors import InputError
from bringup.core.tensor import Array


class Span(NamedTuple):
    file: Path
    offset: int
    length: int | None


@cache
def dtype_name(element_type: int) -> str | None:
    try:
        return helper.tensor_dtype_to_np_dtype(element_type).name
    except KeyError:
        return None


def span_of(tensor: onnx.TensorProto, model: Path) -> Span | None:
    """Where a tensor's bytes lie, unless they are inside its message."""
    if tensor.data_location != onnx.TensorProto.EXTERNAL:
        return None
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location = PurePosixPath(entries.get("location", ""))
    if not location.parts or location.is_absolute() or ".." in location.parts:
        cause = f"keeps the weights {tensor.name!r} at {str(location)!r}, which is not a file in its own folder"
        raise InputError(cause, subject=model, remedy="save the model again, with its external data beside it")
    length = entries.get("length")
    return Span(model.parent / location, int(entries.get("offset", 0)), None if length is None else int(length))


def external_files(tensors: list[onnx.TensorProto], model: Path) -> tuple[Path, ...]:
    """The other files that hold weights, each checked to be long enough."""
    needed: dict[Path, int] = {}
    for tensor in tensors:
        if span := span_of(tensor, model):
            needed[span.file] = max(needed.get(span.file, 0), span.offset + (span.length or 0))
    for file, size in needed.items():
        if not file.is_file():
            cause = f"keeps its weights in {file.name}, which is missing"
            raise InputError(cause, subject=model, remedy=f"copy that file to {file}")
        if file.stat().st_size < size:
            cause = f"is truncated: {model.name} needs {size:,} bytes of it, and it has {file.stat().st_size:,}"
            raise InputError(cause, subject=file, remedy="copy it again")
    return tuple(file for file in needed if file != model)


def load_tensor(tensor: onnx.TensorProto, model: Path) -> Array:
    """Large weights are mapped, and cost memory only while they are held."""
    try:
        span = span_of(tensor, model)
        if span is None:
            return numpy_helper.to_array(tensor)
        dtype, shape = helper.tensor_dtype_to_np_dtype(tensor.data_type), tuple(tensor.dims)
        if math.prod(shape) and span.length == math.prod(shape) * dtype.itemsize:
            return (
                np.asarray(np.memmap(str(span.file), np.uint8, "r", span.offset, (span.length,)))
                .view(dtype)
                .reshape(shape)
            )
        return numpy_helper.to_array(inlined(tensor, model))
    except (OSError, ValueError, KeyError, TypeError, OverflowError) as error:
        cause = f"the weights {tensor.name!r} cannot be read: {error}"
        raise InputError(cause, subject=model, remedy="export the model again") from None


def inlined(tensor: onnx.TensorProto, model: Path) -> onnx.TensorProto:
    span = span_of(tensor, model)
    if span is None:
        return tensor
    with span.file.open("rb") as stream:
        stream.seek(span.offset)
        content = stream.read(-1 if span.length is None else span.length)
    return onnx.TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims, raw_data=content)
