"""Open a model of any format, recognised by its content."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from os import PathLike
from pathlib import Path

from bringup.core.errors import InputError, unreadable
from bringup.core.graph import Graph
from bringup.core.model import Model
from bringup.formats import registry
from bringup.formats.base import HEAD_BYTES, ModelFormat
from bringup.formats.plugged_in import plug_in_errors, plug_in_recognises

_TRAINING_SUFFIXES = (".pt", ".pth", ".safetensors", ".h5", ".keras", ".pb")


def open_model(path: Path, *, weights: Path | None = None) -> Model:
    format = _find_format(path)
    if format is None:
        raise _unknown_format(path)
    if format.name in registry.MODEL_FORMATS:
        return format.read(path, weights)
    with plug_in_errors(format.name, path):
        return format.read(path, weights)


def detect_format(path: Path) -> str | None:
    format = _find_format(path)
    return format.name if format else None


def path_of(source: object) -> Path:
    """A live object has no path, so it goes by its class."""
    return Path(source) if isinstance(source, str | PathLike) else Path(type(source).__name__)


def candidate_path(source: object) -> Path:
    if not isinstance(source, str | PathLike):
        remedy = "give the converted model's path second. Only the reference, which comes first, may be a live module"
        raise InputError(f"a {type(source).__name__} cannot be the candidate", remedy=remedy)
    return Path(source)


def framework_format(source: object) -> ModelFormat | None:
    """The format of a file or live object that only its framework can run. None for any other path."""
    if not isinstance(source, str | PathLike):
        return _live_format(source)
    path = Path(source)
    if os.path.isfile(path) and any(format.recognises(path, _head(path)) for format in registry.framework_formats()):
        format = _find_format(path)  # which imports the other formats, as one of them may come first
        return format if format and format.framework else None
    return None


def describe_live(source: object) -> Model:
    return registry.framework_of(_live_format(source).name).describe(source)


def _live_format(source: object) -> ModelFormat:
    for format in registry.framework_formats():
        if format.framework and format.framework.is_live(source):
            return format
    remedy = "give a model's path, a torch.nn.Module or an ExportedProgram"
    raise InputError(f"a {type(source).__name__} is not a model", remedy=remedy)


def is_built_in_model(path: Path) -> bool:
    """Whether the file's content and its suffix agree on a built-in format, so that no plug-in need be asked."""
    format = _built_in_format(path, _head(path))
    return format is not None and format.has_suffix(path)


def can_build(model: Model) -> bool:
    format = registry.model_format(model.format)
    return format is not None and format.build is not None


def is_precompiled(model: Model) -> bool:
    format = registry.model_format(model.format)
    return bool(format and format.is_precompiled and format.is_precompiled(model))


def signatures(model: Model) -> Mapping[str, Callable[[], Model]]:
    """What opens each of the file's named entry points. Most formats have none."""
    format = registry.model_format(model.format)
    return format.signatures(model) if format and format.signatures else {}


def bytes_in_memory(model: Model) -> int:
    """What an edited copy of it holds. ONNX initializers stay on disk, but the weights in Constant nodes do not."""
    if model.format == "onnx":
        return len(model.content) if model.content else int(model.native.ByteSize())
    return model.size_bytes if can_build(model) else 0


def build_model(model: Model, graph: Graph) -> Model:
    """Write `graph`, an edited copy of `model.graph`, as a model in memory. `ModelFormat` has the contract."""
    format = registry.model_format(model.format)
    if format is None or format.build is None:
        raise InputError(f"is a {model.format} file, which bringup cannot edit", subject=model.path)
    if format.name in registry.MODEL_FORMATS:
        return format.build(model, graph)
    with plug_in_errors(format.name, model.path):
        return format.build(model, graph)


def _find_format(path: Path) -> ModelFormat | None:
    """Among the formats that recognise a file, one whose suffix it has comes first, and then a built-in one."""
    head = _head(path)
    built_in = _built_in_format(path, head)
    if built_in and built_in.has_suffix(path):
        return built_in
    plugged_in = [format for format in registry.plugged_in_model_formats() if plug_in_recognises(format, path, head)]
    by_suffix = next((format for format in plugged_in if format.has_suffix(path)), None)
    return by_suffix or built_in or next(iter(plugged_in), None)


def _built_in_format(path: Path, head: bytes) -> ModelFormat | None:
    return next((format for format in registry.built_in_model_formats() if format.recognises(path, head)), None)


def _head(path: Path) -> bytes:
    try:
        with path.open("rb") as stream:
            return stream.read(HEAD_BYTES)
    except OSError as error:
        raise unreadable(path, error) from None


def _unknown_format(path: Path) -> InputError:
    formats, suffix = registry.model_formats(), path.suffix.lower()
    for format in formats:
        if format.explain_other and (error := format.explain_other(path, _head(path))):
            return error
    remedies = [format.companion_remedies[suffix] for format in formats if suffix in format.companion_remedies]
    if suffix in _TRAINING_SUFFIXES:
        remedies.append("export it to ONNX or TFLite first")
    remedies.append(f"give a file of one of these formats: {', '.join(format.title for format in formats)}")
    details = [error.headline for error in registry.broken_plug_ins()]
    return InputError("is not a model of a known format", subject=path, details=details, remedy=remedies[0])
