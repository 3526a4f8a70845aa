"""OpenVINO IR: an XML graph, and a `.bin` of the same stem with its constants. OpenVINO itself is not needed."""

from __future__ import annotations

import re
from pathlib import Path

from bringup.core.graph import Graph
from bringup.core.model import Model
from bringup.formats.base import ModelFormat
from bringup.formats.text import opens_with, sniff_encoding

_OPENING = re.compile(r"\s*+(?:<\?.*?\?>\s*+|<!--.*?-->\s*+)*+<(?:!DOCTYPE\s+)?net[\s>]", re.DOTALL)


def recognises(path: Path, head: bytes) -> bool:
    return opens_with(head, "<") and bool(_OPENING.match(head.decode(sniff_encoding(head), errors="replace")))


def read(path: Path, weights: Path | None = None) -> Model:
    from bringup.formats.openvino.reader import read_model

    return read_model(path, weights)


def build(model: Model, graph: Graph) -> Model:
    from bringup.formats.openvino.writer import build_model

    return build_model(model, graph)


def pack(model: Model) -> dict[str, bytes]:
    from bringup.formats.openvino.packing import pack_model

    return pack_model(model)


FORMAT = ModelFormat(
    name="openvino",
    title="OpenVINO IR",
    suffixes=(".xml",),
    recognises=recognises,
    read=read,
    build=build,
    pack=pack,
    runtimes=("openvino",),
    advice={
        "weights": "Keep the weights whole: ov.save_model(compress_to_fp16=False), and "
        "nncf.quantize(ignored_scope=nncf.IgnoredScope(names=...)) for this layer.",
        "clipping": "Give nncf.quantize a calibration_dataset of real samples, and a larger subset_size.",
        "resolution": "Keep it in float with nncf.quantize(ignored_scope=nncf.IgnoredScope(names=...)).",
        "overflow": "Save with compress_to_fp16=False, and compile with INFERENCE_PRECISION_HINT set to f32.",
        "kernel": "If it is int8 on a CPU without VNNI, call nncf.quantize with "
        "advanced_parameters=nncf.AdvancedQuantizationParameters(overflow_fix=nncf.OverflowFix.ENABLE).",
        "input": "Give the converted model the reference's preprocessing: check the mean, scale and reverse_channels "
        "steps of its PrePostProcessor.",
    },
    shares_suffixes=True,
    companion_remedies={".bin": "if these are OpenVINO weights, name the .xml beside them"},
)
