"""Every format of models and of dumps: those built in, then those that other packages add through entry points."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from functools import lru_cache
from pkgutil import resolve_name

from bringup.core.entry_points import PlugIns, load_plug_ins
from bringup.core.errors import UnavailableError
from bringup.formats.base import DumpFormat, Framework, ModelFormat

MODEL_ENTRY_POINTS = "bringup.formats"
DUMP_ENTRY_POINTS = "bringup.dumps"

# Each is imported only when its turn comes. Those with a firm signature come first.
MODEL_FORMATS = {
    "tflite": "bringup.formats.tflite:FORMAT",
    "om": "bringup.formats.ascend.om:FORMAT",
    "dlc": "bringup.formats.qualcomm.dlc:FORMAT",
    "pytorch": "bringup.formats.pytorch:FORMAT",
    "openvino": "bringup.formats.openvino:FORMAT",
    "onnx": "bringup.formats.onnx:FORMAT",
    "caffe": "bringup.formats.caffe:FORMAT",
    "qnn-context": "bringup.formats.qualcomm.context:FORMAT",
}
FRAMEWORK_FORMATS = ("pytorch",)  # those with a `Framework`, which a plug-in cannot have
DUMP_FORMATS = (
    "bringup.formats.tensor_folders.manifest:FORMAT",
    "bringup.formats.qualcomm.outputs:FORMAT",
    "bringup.formats.ascend.dump_format:FORMAT",
)
# It takes any folder with .npy files in it, so plug-ins are asked before it.
LAST_DUMP_FORMAT = "bringup.formats.tensor_folders.plain:FORMAT"


def built_in_model_formats() -> Iterator[ModelFormat]:
    return map(resolve_name, MODEL_FORMATS.values())


def framework_formats() -> list[ModelFormat]:
    return [resolve_name(MODEL_FORMATS[name]) for name in FRAMEWORK_FORMATS]


def plugged_in_model_formats() -> list[ModelFormat]:
    """A plug-in cannot take the name of a built-in format."""
    plugged_in = _plug_ins(MODEL_ENTRY_POINTS, ModelFormat).loaded.values()
    return [format for format in plugged_in if format.name not in MODEL_FORMATS]


def model_formats() -> list[ModelFormat]:
    return [*built_in_model_formats(), *plugged_in_model_formats()]


def model_format(name: str) -> ModelFormat | None:
    """None for any other name, such as that of a dump's format."""
    if name in MODEL_FORMATS:
        built_in: ModelFormat = resolve_name(MODEL_FORMATS[name])
        return built_in
    return next((format for format in plugged_in_model_formats() if format.name == name), None)


def framework_of(name: str) -> Framework:
    """Of a format that is known to have one."""
    format = model_format(name)
    assert format and format.framework
    return format.framework


def model_suffixes() -> tuple[str, ...]:
    """The endings by which a file's name says that it is a model."""
    return tuple(suffix for format in model_formats() if not format.shares_suffixes for suffix in format.suffixes)


def built_in_dump_formats() -> Iterator[DumpFormat]:
    return map(resolve_name, DUMP_FORMATS)


def plugged_in_dump_formats() -> list[DumpFormat]:
    return list(_plug_ins(DUMP_ENTRY_POINTS, DumpFormat).loaded.values())


def last_dump_format() -> DumpFormat:
    last: DumpFormat = resolve_name(LAST_DUMP_FORMAT)
    return last


def broken_plug_ins() -> list[UnavailableError]:
    return [*_plug_ins(MODEL_ENTRY_POINTS, ModelFormat).broken, *_plug_ins(DUMP_ENTRY_POINTS, DumpFormat).broken]


def _plug_ins(group: str, kind: type) -> PlugIns:
    return _plug_ins_on(tuple(sys.path), group, kind)


@lru_cache(maxsize=2)
def _plug_ins_on(search_path: tuple[str, ...], group: str, kind: type) -> PlugIns:
    """Kept until the search path changes, since `matrix` asks about every file of a folder."""
    return load_plug_ins(group, kind)
