"""The layers of a comparison, as the page's scripts take them: a list for each field, which is small and packs well."""

from __future__ import annotations

from operator import attrgetter

from bringup.core.results.compare import CompareResult, Layer
from bringup.report.compare import table_text, text

STATUSES = {
    "suspect": "It adds more error than rounding explains, or its rounding costs the outputs most. Start here.",
    "error": "Its values could not be read, or are NaN on both sides.",
    "inherited": "Its output is poor because a suspect feeds it. Nothing was found wrong with the layer itself.",
    "ok": "No fault was found in it. Its total SQNR can still be low, where many roundings add up.",
    "skipped": "It was not compared. The reason says why.",
    "unpaired": "A node of one side for which the other has no matching tensor, so it was not compared.",
}
TONES = {**text.TONES, "unpaired": "quiet"}

_MEANINGS = {
    "sqnr_db": "Its SQNR against the reference in dB, with all earlier layers' errors in it.",
    "cosine": "The cosine similarity of the two tensors. 1 is best; it does not see a wrong scale.",
    "max_abs": "The largest absolute difference of any element.",
    "relative_euclidean": "The Euclidean length of the difference, over that of the reference.",
    "mean_abs": "The mean absolute difference.",
    "rmse": "The root of the mean squared difference.",
    "max_rel": "The largest of the elements' differences, each over the reference's value.",
    "mean_rel": "The mean of the elements' differences, each over the reference's value.",
    "accumulated_rel": "The sum of the elements' differences, each over the reference's value.",
    "kl": "The Kullback-Leibler divergence of the two tensors. 0 is best.",
    "std_reference": "The standard deviation of the reference's values.",
    "std_candidate": "The standard deviation of the candidate's values.",
    "mean_reference": "The mean of the reference's values.",
    "mean_candidate": "The mean of the candidate's values.",
}
METRICS = {name: (title, _MEANINGS[name]) for name, title in table_text.METRIC_TITLES.items()}

_AS_STORED = (
    *("reference", "candidate", "nodes", "candidate_nodes", "op", "status", "outcome", "reason", "own_exact"),
    *("excused_by", "precision", "dtype", "shape", "candidate_shape", "nan_count", "inf_count", "paired_by"),
    *("pair_confidence", "upstream", "source", "channels", "histograms"),
)
_LEVELS = ("own_sqnr_db", "expected_sqnr_db")
_AMOUNTS = ("reference_time_us", "candidate_time_us", "error_share", "time_share")


def data(result: CompareResult) -> dict[str, object]:
    metrics = table_text.selected(result)
    return {
        "layers": {"name": text.layer_names(result), **_fields(result.layers)},
        "values": {name: _metric(result.layers, name) for name in METRICS},
        "unpaired": _unpaired(result),
        "suspects": [{"layer": one.layer, "evidence": one.evidence} for one in result.suspects],
        "modules": result.modules,
        "samples": result.samples,
        "sampleNames": result.sample_names,
        "method": result.method,
        "metrics": metrics,
        "metricTexts": METRICS,
        "statuses": STATUSES,
        "tones": TONES,
    }


def _fields(layers: list[Layer]) -> dict[str, list[object]]:
    fields = {name: list(map(attrgetter(name), layers)) for name in (*_AS_STORED, *_LEVELS, *_AMOUNTS)}
    for name in _LEVELS:
        fields[name] = [level and round(level, 1) for level in fields[name]]
    for name in _AMOUNTS:
        fields[name] = [amount and float(f"{amount:.4g}") for amount in fields[name]]
    worst = [layer.worst_sample for layer in layers]
    return {**fields, "worst": [one and (one.index, one.sqnr_db and round(one.sqnr_db, 1)) for one in worst]}


def _metric(layers: list[Layer], name: str) -> list[float | None]:
    """To the digits that the page shows."""
    form = {"sqnr_db": ".1f", "cosine": ".6f"}.get(name, ".3g")
    return [value and float(format(value, form)) for value in map(attrgetter(f"metrics.{name}"), layers)]


def _unpaired(result: CompareResult) -> dict[str, list[str]]:
    """Without the nodes of skipped layers, which have rows already."""
    ours = {node for layer in result.layers for node in (layer.reference, *layer.nodes)}
    theirs = {node for layer in result.layers for node in (layer.candidate, *layer.candidate_nodes)}
    return {
        "reference": [name for name in result.unpaired.reference if name not in ours],
        "candidate": [name for name in result.unpaired.candidate if name not in theirs],
    }
