"""Run any task, built in or not: measure a sample, add up, and judge the sum."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from bringup.accuracy.tasks.base import BaseStats, BaseTask, Interval, Limits, Sample, Task, TaskStats, Tensors
from bringup.accuracy.tasks.choice import ChosenTask
from bringup.accuracy.tasks.function import raised
from bringup.accuracy.tasks.intervals import GROUPS, jackknife
from bringup.core.errors import BringupError, InputError
from bringup.core.results.compare import TaskResult

_MAX_EXPONENT = 100  # so that an interval stays finite


@dataclass(frozen=True)
class TaskTotals:
    """A task's statistics, with what it takes to give their intervals. Those of different samples add up."""

    stats: TaskStats
    outputs: tuple[str, ...]  # those that the task read
    samples: int
    groups: Mapping[int, TaskStats]  # the same statistics, for each of a few groups of samples

    @classmethod
    def of(cls, stats: TaskStats, outputs: Iterable[str], sample: int) -> TaskTotals:
        return cls(stats, tuple(outputs), 1, {sample % GROUPS: stats})

    def __add__(self, later: TaskTotals) -> TaskTotals:
        groups = dict(self.groups)
        with _their_code("adding a task's statistics"):
            for group, stats in later.groups.items():
                groups[group] = groups[group] + stats if group in groups else stats
            whole = self.stats + later.stats
        return TaskTotals(
            whole, tuple(dict.fromkeys(self.outputs + later.outputs)), self.samples + later.samples, groups
        )

    @property
    def loss(self) -> float | None:
        loss: float | None = _ask(self.stats, "loss")
        return loss


def measure_task(chosen: ChosenTask, reference: Tensors, candidate: Tensors, sample: Sample) -> TaskTotals | None:
    """None if the candidate lacks an output, or gives it in a shape that the task cannot take; or if a guess is wrong.

    A task that the user has named, and that does not fit the reference's outputs, is an `InputError`.
    """
    task = chosen.task
    offered = {name: reference[name] for name in chosen.outputs if name in reference}
    if not offered:
        return None
    with _their_code(f"on sample {sample.index}, {task.name}"):
        names = _outputs_read(chosen, offered)
        if not names or any(name not in candidate for name in names):
            return None
        if attribute(task, "same_shapes") and any(reference[name].shape != candidate[name].shape for name in names):
            return None
        expected, actual = ({name: side[name] for name in names} for side in (reference, candidate))
        return TaskTotals.of(task.measure(expected, actual, sample), names, sample.index)


def task_loss(chosen: ChosenTask, reference: Tensors, candidate: Tensors, sample: Sample, given: Limits) -> float:
    """The harm to the task on one sample. For one with no `loss`, how far its limited figures move, squared."""
    totals = measure_task(chosen, reference, candidate, sample)
    if totals is None:
        return math.inf
    if (loss := totals.loss) is None:
        best = measure_task(chosen, reference, reference, sample) or totals
        try:
            before, after = best.stats.figures(), totals.stats.figures()
        except ArithmeticError:  # a plug-in's figure may not exist on every sample
            return 0.0
        names = limits_of(chosen.task, totals.stats, given).keys() or after.keys()
        shared = [name for name in names if name in after and math.isfinite(before.get(name, math.nan))]
        loss = float(np.square([(after[name] - before[name]) / (abs(before[name]) or 1) for name in shared]).sum())
    return math.inf if math.isnan(loss) else loss


def judge_task(chosen: ChosenTask, totals: TaskTotals | None, given: Limits) -> TaskResult:
    """`given` are the user's limits, of which those on its figures apply."""
    task, guess = chosen.task, chosen.guessed_from
    if totals is None:
        why = "the two sides gave no outputs that it can compare"
        outputs = list(chosen.outputs)
        return TaskResult(name=task.name, guessed=bool(guess), guessed_from=guess, outputs=outputs, unmeasured=why)
    with _their_code(task.name):
        stats, limits = totals.stats, limits_of(task, totals.stats, given)
        unmeasured = _ask(stats, "why_unmeasured")
        failures = [] if unmeasured else [str(failure) for failure in stats.failures(limits)]
        return TaskResult(
            name=task.name,
            guessed=bool(guess),
            guessed_from=guess,
            outputs=list(totals.outputs),
            figures={name: float(value) if math.isfinite(value) else None for name, value in stats.figures().items()},
            intervals=_intervals(task, totals),
            limits=dict(limits),
            at_most=sorted(limits.at_most),
            passed=not (failures or unmeasured),
            samples=totals.samples,
            headline="" if unmeasured else _ask(stats, "headline"),
            failures=failures,
            unmeasured=unmeasured,
            worst=list(_ask(stats, "worst_samples")),
        )


def decides(chosen: ChosenTask, totals: TaskTotals | None, given: Limits) -> bool:
    """Whether the task takes the place of the limit in decibels. A limit on one of its figures confirms a guess."""
    if totals is None or _ask(totals.stats, "why_unmeasured"):
        return False
    if chosen.tentative and given.keys().isdisjoint(totals.stats.figures()):
        return False
    return bool(_ask(totals.stats, "is_conclusive", limits_of(chosen.task, totals.stats, given)))


def limits_of(task: Task, stats: TaskStats, given: Limits) -> Limits:
    """The task's own, replaced by those of the user's that name one of its figures."""
    figures, own = stats.figures(), attribute(task, "limits")
    bounds = {**own, **{name: bound for name, bound in given.items() if name in figures}}
    return Limits(bounds, [*given.at_most, *getattr(own, "at_most", ()), *attribute(task, "lower_is_better")])


def check_limit_names(given: Limits, results: Sequence[TaskResult]) -> None:
    """A task that measured nothing has failed already, and might have had the figure."""
    known = list(dict.fromkeys(name for result in results for name in result.figures))
    unknown = [name for name in given if name not in known]
    if unknown and known and not any(result.unmeasured for result in results):
        tasks = " and ".join(dict.fromkeys(result.name for result in results))
        remedy = f"choose from {', '.join(known)}, or name another task with --task"
        raise InputError(f"{unknown[0]!r} is no metric of {tasks}", subject="--limit", remedy=remedy)


def attribute(task: Task, name: str) -> Any:
    """An optional member, or its default."""
    return getattr(task, name, getattr(BaseTask, name))


def _ask(stats: TaskStats, method: str, *arguments: object) -> Any:
    return getattr(stats if hasattr(stats, method) else BaseStats(), method)(*arguments)


def _outputs_read(chosen: ChosenTask, offered: Tensors) -> Sequence[str]:
    try:
        return list(getattr(chosen.task, "reads", list)(offered))
    except InputError:
        if chosen.guessed_from:
            return ()
        raise


def _intervals(task: Task, totals: TaskTotals) -> dict[str, Interval]:
    try:
        intervals = jackknife(totals.stats, [totals.groups[group] for group in sorted(totals.groups)])
    except ArithmeticError:  # a plug-in's figure may not exist on a part of the samples
        intervals = {}
    for name in intervals.keys() & attribute(task, "positive"):
        low, high = intervals[name]
        if (value := (low + high) / 2) > 0:
            factor = math.exp(min((high - value) / value, _MAX_EXPONENT))
            intervals[name] = value / factor, value * factor
    for name in intervals.keys() & attribute(task, "shares"):
        intervals[name] = max(0.0, intervals[name][0]), min(1.0, intervals[name][1])
    for name in intervals.keys() & (least := attribute(task, "least_values")).keys():
        intervals[name] = max(least[name], intervals[name][0]), intervals[name][1]
    return {name: interval for name, interval in {**intervals, **_ask(totals.stats, "intervals")}.items() if interval}


@contextmanager
def _their_code(doing: str) -> Iterator[None]:
    try:
        yield
    except (BringupError, MemoryError):
        raise
    except (Exception, SystemExit) as error:  # a user's function or a plug-in may raise anything
        raise raised(doing, error) from None
