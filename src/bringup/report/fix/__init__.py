"""What `fix` changed, and what that did to accuracy, time and size."""

from __future__ import annotations

from collections.abc import Mapping

from bringup.core.results.compare import Layer
from bringup.core.results.fix import FixResult
from bringup.report.compare import explorer, table_text
from bringup.report.compare import text as compare_text
from bringup.report.fix import text
from bringup.report.fix.terminal import show, show_details
from bringup.report.html import render_page
from bringup.report.text import Rows, located

__all__ = ["files", "page", "show", "show_details"]


def page(result: FixResult) -> str:
    helpers = {"text": compare_text, "table_text": table_text, "fix": text, "layer_data": explorer}
    return render_page("fix/page.html", result, layers=_layers(result), **helpers)


def files(result: FixResult) -> dict[str, Rows]:
    items = text.changes_or_advice(result)
    rows = [(kind, " ".join(nodes), description, located(source)) for nodes, kind, description, source in items]
    return {"changes.csv": [("kind", "nodes", "description", "source"), *rows]}


def _layers(result: FixResult) -> list[dict[str, object]]:
    """Each layer's own error and time, before and after."""
    if not (result.diagnosis and result.verification):
        return []
    changed = {node: change.kind for change in result.changes for node in change.nodes}
    ending_at = {_nodes(layer)[-1]: layer for layer in result.verification.layers}
    return [_before_and_after(layer, changed, ending_at) for layer in result.diagnosis.layers]


def _before_and_after(layer: Layer, changed: Mapping[str, str], ending_at: dict[str, Layer]) -> dict[str, object]:
    parts = [ending_at[node] for node in _nodes(layer) if node in ending_at]  # a repair may split a layer up
    own = [part.own_sqnr_db for part in parts if part.own_sqnr_db is not None]
    times = [part.candidate_time_us for part in parts if part.candidate_time_us is not None]
    return {
        "change": next((changed[node] for node in _nodes(layer) if node in changed), None),
        "own": [level and round(level, 1) for level in (layer.own_sqnr_db, min(own, default=None))],
        "exact": [layer.own_exact, bool(parts) and all(part.own_exact for part in parts)],
        "time": [layer.candidate_time_us, sum(times) if times else None],
    }


def _nodes(layer: Layer) -> list[str]:
    return layer.nodes or [layer.reference]
