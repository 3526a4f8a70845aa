"""What the terminal and the page say about a comparison's tasks."""

from __future__ import annotations

from collections.abc import Sequence

from bringup.accuracy.tasks.base import beside_headline
from bringup.core.results.compare import CompareResult, TaskResult
from bringup.core.results.fix import USUAL_TOP1
from bringup.report.commands import follow_up
from bringup.report.text import counted, percent

FIGURE_HEADERS = ("task", "metric", "value>", "95% interval", "limit", "samples>")
FEW_SAMPLES = 4  # from so few, an interval is too wide or too unsure to show
LEAST_EMBEDDING = 16  # values. A narrower output is more likely boxes, or a few measures


def finding(result: CompareResult) -> str:
    """In the words of the task that matters most, to follow the candidate's name: "finds 0 of 54 boxes".

    A task that holds does not speak for a model that fails: a few samples may show nothing of a broken layer.
    """
    if result.verdict == "fail":
        return _words(task) if (task := _failed_task(result)) else ""
    return next((task.headline for task in result.tasks if task.passed and task.headline), "")


def reasons(result: CompareResult) -> list[str]:
    """Without the value that `finding` has given."""
    task = _failed_task(result)
    return [beside_headline(task, reason) if task and reason in task.failures else reason for reason in result.reasons]


def _failed_task(result: CompareResult) -> TaskResult | None:
    return next((task for task in result.tasks if task.failures and task.failures[0] in result.reasons), None)


def unchecked(result: CompareResult) -> list[str]:
    """The tasks that a pass leaves open, as clauses."""
    open_tasks = [task for task in result.tasks if not task.passed and task.name != "tensor"]
    clauses = (f"{task.name} went unchecked ({task.unmeasured or 'the inputs are random'})" for task in open_tasks)
    return list(dict.fromkeys(clauses))


def guesses(result: CompareResult) -> str:
    """With the flag that overrides them."""
    guessed = [f"{task.name}, guessed from {task.guessed_from}" for task in result.tasks if task.guessed_from]
    if guessed:
        return f"{'; '.join(dict.fromkeys(guessed))}. To judge by SQNR alone, add --task tensor."
    if any(task.guessed for task in result.tasks):
        return (
            "not clear from the graph, so the outputs are judged by SQNR. "
            "If they are embeddings, add --task embedding; --help lists the other tasks."
        )
    return ""


def fitting_task(result: CompareResult) -> str:
    """For a rounded model that passed by SQNR alone, which says little of its job: the task that its outputs fit."""
    by_default = all(task.name == "tensor" and task.guessed for task in result.tasks)
    if result.verdict != "pass" or not by_default or not _is_rounded(result):
        return ""
    shapes = {layer.reference: layer.shape or () for layer in result.layers}
    for output in (name for task in result.tasks for name in task.outputs):
        if fit := _task_of_shape(shapes.get(output, ())):
            task, content = fit
            how = follow_up(result, "--task", task) or f"add --task {task}"
            return f"Only SQNR was checked. If the output {output!r} holds {content}, judge it as such: {how}"
    return ""


def _task_of_shape(shape: Sequence[int]) -> tuple[str, str] | None:
    """With what such an output would hold."""
    if len(shape) < 2:
        return None
    long_axes = [size for size in shape[1:] if size > 1]
    if (len(shape) <= 3 or len(long_axes) == 1) and long_axes and long_axes[-1] >= LEAST_EMBEDDING:
        return "embedding", "embeddings"
    return ("segmentation", "class scores for each pixel") if len(shape) == 4 and len(long_axes) > 1 else None


def _is_rounded(result: CompareResult) -> bool:
    return result.candidate.variant not in (None, "unquantized")


def limits_of_a_pass(result: CompareResult) -> str:
    """What a reader might wrongly take from a pass of a model that was rounded."""
    tasks = [task for task in result.tasks if task.passed and task.name != "tensor"]
    if result.verdict != "pass" or not tasks:
        return ""
    if result.samples <= FEW_SAMPLES and _is_rounded(result):
        return f"Only {counted(result.samples, 'sample')} ran, which says little about its accuracy on others."
    if "min_top1" not in result.limits and any(map(_changes_many_answers, tasks)):
        return (
            "Rounding explains that many changed answers, where two classes nearly tie. "
            f"To require {USUAL_TOP1:.0%} agreement, as fix does, add --min-top1 {USUAL_TOP1}."
        )
    return ""


def interval(task: TaskResult, figure: str) -> str:
    """Empty where there is none worth showing."""
    if figure not in task.intervals or 0 < task.samples <= FEW_SAMPLES:
        return ""
    if figure == "agreement":
        return " to ".join(map(percent, task.intervals[figure]))
    return " to ".join(f"{end:,.0f}" if 100 <= abs(end) < 1e6 else f"{end:.3g}" for end in task.intervals[figure])


def figure_rows(result: CompareResult) -> list[list[str]]:
    """The table of outputs has the figures of plain tensors already."""
    tasks = [task for task in result.tasks if task.name != "tensor"]
    return [
        [
            task.name if sum(other.name == task.name for other in tasks) == 1 else f"{task.name} of {task.outputs[0]}",
            name,
            "undefined" if value is None else _value(name, value),
            interval(task, name) or ("too few samples" if name in task.intervals else "-"),
            _limit(task, name),
            f"{task.samples:,}",
        ]
        for task in tasks
        for name, value in task.figures.items()
    ]


def _changes_many_answers(task: TaskResult) -> bool:
    agreement = task.figures.get("agreement") if task.name == "classification" else None
    return agreement is not None and agreement < USUAL_TOP1 and "agreement" not in task.limits


def _words(task: TaskResult) -> str:
    return task.headline or f"fails {task.name} on {counted(task.samples, 'sample')}"


def _value(figure: str, value: float) -> str:
    return percent(value) if figure == "agreement" else f"{value:.4g}"


def _limit(task: TaskResult, figure: str) -> str:
    if figure not in task.limits:
        return "-"
    return f"at {'most' if figure in task.at_most else 'least'} {_value(figure, task.limits[figure])}"
