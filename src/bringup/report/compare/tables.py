"""The CSV files of a comparison. Their columns are named as the fields of result.json are."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import TypeAlias

from bringup.core.location import SourceLocation
from bringup.core.results.compare import CompareResult, Layer, Metrics, Output
from bringup.report.compare import table_text
from bringup.report.text import Rows

_Rows: TypeAlias = Iterator[Sequence[object]]

_BEFORE_METRICS = ("op", "precision", "status", "outcome", "own_sqnr_db", "expected_sqnr_db")
_AFTER_METRICS = (
    "nan_count",
    "inf_count",
    "reference_time_us",
    "candidate_time_us",
    "paired_by",
    "reason",
    "excused_by",
)
_SOURCE = ("module", "file", "line")


def files(result: CompareResult) -> dict[str, Rows]:
    tables = {"layers.csv": _layers(result)}
    if result.outputs:
        tables["outputs.csv"] = _outputs(result)
    if result.suspects:
        tables["suspects.csv"] = _suspects(result)
    if result.differences:
        tables["differences.csv"] = _differences(result)
    if result.examined:
        tables["worst_elements.csv"] = _elements(result)
    return {name: list(rows) for name, rows in tables.items()}


def _layers(result: CompareResult) -> _Rows:
    metrics = _metric_names(result)
    names = ("index", "reference", "candidate", "nodes", "shape", "candidate_shape")
    yield (*names, *_BEFORE_METRICS, *metrics, "worst_sample", *_AFTER_METRICS, *_SOURCE)
    before, after = attrgetter(*_BEFORE_METRICS), attrgetter(*_AFTER_METRICS)
    for index, layer in enumerate(result.layers):
        yield (
            *(index, layer.reference, layer.candidate, ", ".join(layer.nodes), layer.shape, layer.candidate_shape),
            *before(layer),
            *_fields(layer.metrics, metrics),
            _worst_sample(result, layer),
            *after(layer),
            *_source(layer.source),
        )


def _outputs(result: CompareResult) -> _Rows:
    names, metrics = ("name", "candidate", "top1_agreement", "top5_agreement", "decisions"), _metric_names(result)
    yield (*names, *metrics, "worst_sample", "checked", "reason")
    for output in result.outputs:
        figures = (*_fields(output.metrics, metrics), _worst_sample(result, output))
        yield (*_fields(output, names), *figures, output.checked, output.reason)


def _differences(result: CompareResult) -> _Rows:
    yield ("nodes", "what", "exercised")
    for difference in result.differences:
        yield (", ".join(difference.nodes), difference.what, difference.exercised)


def _suspects(result: CompareResult) -> _Rows:
    names = ("cause", "evidence", "remedy", "output_error_share", "layer")
    yield ("rank", "nodes", *names, *_SOURCE)
    for rank, suspect in enumerate(result.suspects, 1):
        yield (rank, ", ".join(suspect.nodes), *_fields(suspect, names), *_source(suspect.source))


def _elements(result: CompareResult) -> _Rows:
    names = ("index", "reference", "candidate", "abs_error", "rel_error")
    yield ("layer", "sample", "ranked_by", *names)
    for examined in result.examined:
        where = (result.layers[examined.layer].reference, table_text.sample_name(result, examined.sample))
        for ranking, elements in (("abs_error", examined.by_abs_error), ("rel_error", examined.by_rel_error)):
            yield from ((*where, ranking, *_fields(element, names)) for element in elements)


def _metric_names(result: CompareResult) -> list[str]:
    return [name for name in Metrics.__struct_fields__ if name in table_text.selected(result)]


def _fields(record: object, names: Sequence[str]) -> list[object]:
    return [getattr(record, name) for name in names]


def _source(source: SourceLocation | None) -> list[object]:
    return _fields(source or SourceLocation(), _SOURCE)


def _worst_sample(result: CompareResult, row: Layer | Output) -> str | None:
    return table_text.sample_name(result, row.worst_sample.index) if row.worst_sample else None
