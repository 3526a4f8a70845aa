"""Add to a result how long each layer takes on both sides, as the runtimes' profilers give it."""

from __future__ import annotations

from collections.abc import Mapping

from bringup.core.errors import BringupError
from bringup.core.progress import Progress, Step
from bringup.core.results.compare import CompareResult
from bringup.core.tensor import Feeds
from bringup.jobs.compare.comparison import Comparison
from bringup.jobs.compare.sources import LiveSource, Source
from bringup.jobs.compare.timed_layers import with_times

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
    reference_feeds, candidate_feeds = comparison.feeds(0)
    reference_times = _node_times(comparison.plan.reference, reference_feeds)
    candidate_times = _node_times(comparison.plan.candidate, candidate_feeds)
    return with_times(result, reference_times, candidate_times)


def _node_times(source: Source, feeds: Feeds) -> Mapping[str, float]:
    try:
        return source.node_times(feeds) if isinstance(source, LiveSource) else {}
    except BringupError:  # the times are a help, and no reason to lose a finished comparison
        return {}
