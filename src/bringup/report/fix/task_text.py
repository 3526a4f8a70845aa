"""A repair in the words of the model's task."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from bringup.core.results.compare import TaskResult
from bringup.core.results.fix import FixResult, Standing
from bringup.report.compare.task_text import interval


def sides(result: FixResult) -> dict[str, Standing]:
    """By their titles."""
    found = {"before": result.before, "after": result.after} if result.changes else {"candidate": result.before}
    return {title: side for title, side in found.items() if side}


def finding(result: FixResult) -> str:
    """As in "perplexity went from 16.5 to 12.1". Of the task that misses its goal, or missed it."""
    measured = [stages for stages in _tasks(result) if stages[-1].figures and not stages[-1].unmeasured]
    stages = min(measured, key=lambda stages: (stages[-1].passed, stages[0].passed), default=None)
    if stages is None:
        return ""
    figure, figures = _leading_figure(stages[-1], result), stages[-1].figures
    if figure == "agreement":
        return "top-1 agreement " + _course([_share(stage.figures.get(figure)) for stage in stages])
    name = figure.removesuffix("_candidate")
    values = _course([_number(stage.figures.get(figure)) for stage in stages])
    if figure == name or f"{name}_reference" not in figures:
        return f"{figure} {values}"
    return f"{name} {values}; the reference has {_number(figures[f'{name}_reference'])}"


def counts(result: FixResult) -> list[str]:
    """As in "The candidate finds 0 of 54 boxes." """
    leads = ("The candidate", "The repaired model")
    return [
        " ".join(f"{lead} {stage.headline}." for lead, stage in zip(leads, stages, strict=False) if stage.headline)
        for stages in _tasks(result)
        if any(stage.headline for stage in stages)
    ]


def limits(result: FixResult) -> Iterator[str]:
    goal, tasks = result.goal, [stages[0] for stages in _tasks(result) if not stages[0].unmeasured]
    bounds = {name: bound for task in tasks for name, bound in task.limits.items()} | goal.limits
    at_most = {*goal.at_most, *(name for task in tasks for name in task.at_most)}
    return (f"{name} at {'most' if name in at_most else 'least'} {bound:g}" for name, bound in bounds.items())


def figure_rows(result: FixResult) -> Iterator[list[str]]:
    """The agreement has a row of its own."""
    tasks = _tasks(result)
    for stages in tasks:
        owner = f" of {stages[0].outputs[0]}" if len(tasks) > 1 and stages[0].outputs else ""
        for figure in dict.fromkeys(name for stage in stages for name in stage.figures if name != "agreement"):
            yield [figure + owner, *(_cell(stage, figure) for stage in stages)]


def _tasks(result: FixResult) -> list[Sequence[TaskResult]]:
    """Each task, on each side. A model that does not run has none."""
    known = [side.tasks for side in sides(result).values()]
    longest = max(known, key=len, default=[])
    filled = (tasks or [TaskResult(name=task.name, outputs=task.outputs) for task in longest] for tasks in known)
    return list(zip(*filled, strict=True))


def _leading_figure(task: TaskResult, result: FixResult) -> str:
    """One that the reference has too says most. Then the user's goal, and then the task's own."""
    paired = [name for name in task.figures if name.endswith("_candidate")]
    ranked = [*paired, *result.goal.limits, *task.limits, *task.figures]
    return next(name for name in ranked if name in task.figures)


def _cell(task: TaskResult, figure: str) -> str:
    value, bounds = task.figures.get(figure), interval(task, figure)
    return "-" if value is None else f"{value:.4g}{bounds and f' ({bounds})'}"


def _course(values: Sequence[str]) -> str:
    """Of one figure: the candidate's, and then the repaired model's if there is one."""
    if len(values) == 1:
        return f"is {values[0]}"
    return f"stays at {values[0]}" if values[0] == values[-1] else f"went from {values[0]} to {values[-1]}"


def _number(value: float | None) -> str:
    if value is None:
        return "undefined"
    return f"{value:,.1f}" if 10 <= abs(value) < 1e6 else f"{value:.3g}"


def _share(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.1%}"
