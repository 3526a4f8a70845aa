"""The converter settings that would do what `fix` does to an ONNX file."""

from __future__ import annotations

from bringup.core.results.compare import CompareResult, Side, Suspect
from bringup.core.results.fix import Advice
from bringup.formats.registry import model_format

_EXPORT = "No converter setting fixes this: correct this layer in the source model or its export, and convert again."
_MOST_NAMED = 3
_QUANTISATION_CAUSES = ("weights", "clipping", "resolution")
_ANY_FORMAT = {
    "input": "Give the converted model the reference's preprocessing: its channel order, mean and scale.",
    "kernel": "The file is right: try another version of the runtime, or turn its optimisations off.",
    "weights": "Convert again from the checkpoint that the reference came from, and check the weights' layout.",
}


def advise(diagnosis: CompareResult, *, falls_short: bool) -> list[Advice]:
    settings = _converter_settings(diagnosis.candidate)
    advice = [Advice(nodes=one.nodes, cause=one.cause, setting=_setting(one, settings)) for one in diagnosis.suspects]
    sound_but_short = falls_short and not advice
    if sound_but_short and "resolution" in settings and (nodes := _coarsest_nodes(diagnosis)):
        advice.append(Advice(nodes=nodes, cause="resolution", setting=settings["resolution"]))
    return advice


def _setting(suspect: Suspect, settings: dict[str, str]) -> str:
    """A converter's setting for weights gives them a scale for each channel, which helps only those that lack one."""
    if suspect.weight_scales in ("channel", "block"):
        return f"{suspect.remedy} {settings.get('resolution', '')}".strip()
    return settings.get(suspect.cause) or _ANY_FORMAT.get(suspect.cause, _EXPORT)


def _converter_settings(candidate: Side) -> dict[str, str]:
    """By the cause that each mends."""
    record = model_format(candidate.format)
    irrelevant = _QUANTISATION_CAUSES if candidate.variant == "unquantized" else ()
    return {cause: setting for cause, setting in record.advice.items() if cause not in irrelevant} if record else {}


def _coarsest_nodes(diagnosis: CompareResult) -> list[str]:
    measured = [layer for layer in diagnosis.layers if layer.own_sqnr_db is not None and layer.nodes]
    coarsest = sorted(measured, key=lambda layer: layer.own_sqnr_db or 0)[:_MOST_NAMED]
    return [node for layer in coarsest for node in layer.nodes]
