"""Add to a result how long each layer takes on both sides, as the runtimes' profilers give it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from bringup.core.errors import BringupError
from bringup.core.progress import Progress, Step
from bringup.core.results.compare import LAYER_TIMES_NOTE, CompareResult
from bringup.core.tensor import Feeds
from bringup.jobs.compare.comparison import Comparison
from bringup.jobs.compare.sources import LiveSource, Source
from bringup.runtimes.base import NodeTimes

MAX_PROFILED_BYTES = 400 << 20  # profiling loads each model once more, with its weights in memory


def wants_layer_times(comparison: Comparison, result: CompareResult) -> bool:
    """By default only for a small model with a suspect: the times show what a wider type would cost there."""
    if comparison.request.layer_times is not None:
        return comparison.request.layer_times
    if not result.suspects or comparison.plan.candidate.model is None or not comparison.budget.can_profile:
        return False
    return all(model.size_bytes <= MAX_PROFILED_BYTES for model in comparison.plan.models)


def with_layer_times(comparison: Comparison, result: CompareResult, progress: Progress) -> CompareResult:
    progress(Step("timing the layers"))
    request = comparison.request
    reference_feeds, candidate_feeds = comparison.feeds(0)
    reference_times = _node_times(comparison.plan.reference, reference_feeds) if request.reference_times else {}
    candidate_times = _node_times(comparison.plan.candidate, candidate_feeds)
    layers = [
        replace(
            row,
            reference_time_us=_total_time(row.nodes, reference_times),
            candidate_time_us=_total_time(row.candidate_nodes, candidate_times),
        )
        for row in result.layers
    ]
    notes = [*_notes("reference", reference_times), *_notes("candidate", candidate_times)]
    return replace(result, layers=layers, notes=[*result.notes, *notes])


def _notes(side: str, times: Mapping[str, float]) -> list[str]:
    if not isinstance(times, NodeTimes) or not times.latency_us:
        return []
    typed = f", computed in {times.compute_type}" if times.compute_type else ""
    share = sum(times.values()) / times.latency_us
    summary = f"the {side}'s sum to {share:.0%} of its median latency, {times.latency_us / 1e3:.4g} ms{typed}"
    doubts = (f"in the {side}, {doubt}" for doubt in times.warnings)
    return [f"{LAYER_TIMES_NOTE}{sentence}." for sentence in (summary, *doubts)]


def _node_times(source: Source, feeds: Feeds) -> Mapping[str, float]:
    try:
        return source.node_times(feeds) if isinstance(source, LiveSource) else {}
    except BringupError:  # the times are a help, and no reason to lose a finished comparison
        return {}


def _total_time(nodes: Sequence[str], times: Mapping[str, float]) -> float | None:
    return sum(times.get(name, 0.0) for name in nodes) if times else None
