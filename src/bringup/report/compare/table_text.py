"""A comparison's figures as the cells of tables, for the terminal and the page alike."""

from __future__ import annotations

from collections.abc import Sequence

from bringup.core.results.compare import CompareResult, Element, Layer, Metrics, Output
from bringup.report.text import percent

METRIC_TITLES = {
    "sqnr_db": "total SQNR",
    "cosine": "cosine",
    "max_abs": "max abs",
    "relative_euclidean": "rel. distance",
    "mean_abs": "mean abs",
    "rmse": "RMSE",
    "max_rel": "max rel",
    "mean_rel": "mean rel",
    "accumulated_rel": "sum rel",
    "kl": "KL",
    "std_reference": "std ref.",
    "std_candidate": "std cand.",
    "mean_reference": "mean ref.",
    "mean_candidate": "mean cand.",
}


def selected(result: CompareResult) -> list[str]:
    return [name for name in METRIC_TITLES if name in result.selected_metrics or not result.selected_metrics]


def number(value: float | None) -> str:
    return "-" if value is None else f"{value:.3g}"


def decibels(value: float | None) -> str:
    return "-" if value is None else f"{value:.1f}"


def figure(metrics: Metrics, name: str) -> str:
    value: float | None = getattr(metrics, name)
    if name == "sqnr_db":
        return "exact" if value is None and 0 in (metrics.max_abs, metrics.relative_euclidean) else decibels(value)
    return f"{value:.6f}" if name == "cosine" and value is not None else number(value)


def layer_figure(layer: Layer, name: str) -> str:
    """In place of a total that does not exist, why it does not."""
    if name != "sqnr_db" or layer.metrics.sqnr_db is not None:
        return figure(layer.metrics, name)
    if layer.outcome == "nonfinite":
        return "Inf" if layer.inf_count and not layer.nan_count else "NaN"
    return {"identical": "exact", "shape_mismatch": "shape", "empty": "empty"}.get(layer.outcome, "-")


def own_figure(layer: Layer) -> str:
    return "exact" if layer.own_exact else decibels(layer.own_sqnr_db)


def sample_name(result: CompareResult, index: int) -> str:
    return result.sample_names[index] if 0 <= index < len(result.sample_names) else f"sample {index}"


def output_table(result: CompareResult, metrics: Sequence[str]) -> tuple[list[str], list[list[str]]]:
    """Headers and rows. A header that ends in ">" is of figures; a column that would be empty is left out."""
    outputs = sorted(result.outputs, key=lambda output: not (output.checked and output.reason))
    columns = {
        "output": [output.name for output in outputs],
        **{f"{METRIC_TITLES[name]}>": [figure(output.metrics, name) for output in outputs] for name in metrics},
        "agreement>": [percent(output.top1_agreement) for output in outputs],
        "in top-5>": [percent(output.top5_agreement) for output in outputs],
        "worst sample": [_worst(result, output) for output in outputs],
        "not checked": ["-" if output.checked else output.reason or "yes" for output in outputs],
    }
    columns = {header: cells for header, cells in columns.items() if set(cells) != {"-"}}
    return list(columns), [list(row) for row in zip(*columns.values(), strict=True)]


def _worst(result: CompareResult, output: Output) -> str:
    worst = output.worst_sample
    if worst is None or result.samples < 2 or figure(output.metrics, "sqnr_db") == "exact":
        return "-"
    return sample_name(result, worst.index) + ("" if worst.sqnr_db is None else f" ({worst.sqnr_db:.1f} dB)")


ELEMENT_HEADERS = ("index", "reference>", "candidate>", "abs error>", "rel error>")


def element_rows(elements: Sequence[Element]) -> list[list[str]]:
    def value(stored: float | None) -> str:
        return "NaN or Inf" if stored is None else f"{stored:.8g}"

    return [
        [str(e.index), value(e.reference), value(e.candidate), number(e.abs_error), number(e.rel_error)]
        for e in elements
    ]
