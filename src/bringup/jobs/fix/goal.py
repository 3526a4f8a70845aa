"""The goal of a repair, from what the user asks and what the outputs are for."""

from __future__ import annotations

from msgspec.structs import replace

from bringup.accuracy.precision import of_variant
from bringup.accuracy.tasks.evaluate import check_limit_names
from bringup.core.errors import InputError
from bringup.core.model import Model
from bringup.core.results.compare import CompareResult, TaskResult
from bringup.core.results.fix import USUAL_TOP1, Goal
from bringup.formats.variant import variant_of
from bringup.jobs.fix.request import FixRequest
from bringup.jobs.fix.score import Score

_OVER_THE_FLOOR_DB = 6


def goal_of(request: FixRequest, ideal: Score, candidate: Model) -> Goal:
    """`ideal` is the reference against itself."""
    limits = request.limits
    results = [task.result(limits) for task in ideal.tasks]
    as_tensors = [TaskResult(name="tensor", figures={"sqnr_db": None})] if ideal.plain or "sqnr_db" in limits else []
    check_limit_names(limits, [*results, *as_tensors])
    classifiers = [task.answers for task in ideal.tasks if task.answers]
    if request.min_top1 is not None and not classifiers:
        raise InputError("no output is a set of class scores", subject="--min-top1", remedy="use --limit or --min-sqnr")
    if request.task is not None and not (classifiers or limits or request.min_sqnr is not None):
        _require_a_limit(ideal, results, request)
    needs_top1 = request.min_top1 is None and any(limits.keys().isdisjoint(each.figures()) for each in classifiers)
    return Goal(
        min_top1=USUAL_TOP1 if needs_top1 else request.min_top1,
        min_sqnr_db=request.min_sqnr,
        max_size_bytes=request.max_size.in_bytes(candidate.size_bytes) if request.max_size else None,
        limits=dict(limits),
        at_most=sorted(limits.at_most),
    )


def _require_a_limit(ideal: Score, results: list[TaskResult], request: FixRequest) -> None:
    """Or else a model would be called sound by its decibels, whatever the user's own figure says."""
    for task, result in zip(ideal.tasks, results, strict=True):
        if result.figures and not task.decides(request.limits):
            figure = next(iter(result.figures))
            cause = f"nothing says how good {', '.join(result.figures)} must be, so the repair has no goal"
            remedy = f"give a least value with --limit {figure}=VALUE, or a greatest with --limit '{figure}<=VALUE'"
            raise InputError(cause, subject="--limit", remedy=remedy)


def search_goal(goal: Goal, ideal: Score, candidate: Model, diagnosis: CompareResult) -> Goal:
    """The repair must pass `compare` too, which holds the outputs that no task decides to a limit in decibels.

    A decoder's caches are judged by their effect, which falls with the loss of its task.
    """
    caches = {name for task in diagnosis.tasks if task.name == "cache" for name in task.outputs}
    plain = set(ideal.plain) - caches
    falls_short = any(row.checked and row.reason and row.name in plain for row in diagnosis.outputs)
    if goal.min_sqnr_db is not None or "sqnr_db" in goal.limits or not falls_short:
        return goal
    least_db = of_variant(variant_of(candidate)).output_db + _OVER_THE_FLOOR_DB
    return replace(goal, limits={**goal.limits, "sqnr_db": least_db})
