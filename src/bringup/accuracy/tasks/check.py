"""Judge one run's outputs against another's by their tasks, for the jobs that see no layers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from msgspec import structs

from bringup.accuracy.layout import LayoutOptions, align
from bringup.accuracy.tasks.base import Limits, Sample, beside_headline
from bringup.accuracy.tasks.choice import ChosenTask
from bringup.accuracy.tasks.evaluate import TaskTotals, attribute, decides, judge_task, measure_task
from bringup.core.results.compare import TaskResult
from bringup.core.tensor import Tensor


@dataclass(frozen=True)
class TaskFinding:
    chosen: ChosenTask
    result: TaskResult
    asked_for: bool  # the user named the task, or set a limit on one of its figures
    decides: bool  # it can take the place of the limit on its outputs' values
    loss: float | None

    @property
    def takes_any_order(self) -> bool:
        """Then a difference in the values says nothing: it may be rows that have changed places."""
        return not attribute(self.chosen.task, "same_shapes")

    @property
    def complaint(self) -> str | None:
        """As in "it finds 0 of 54 boxes: f1 is 0, under the limit of 0.85"."""
        result = self.result
        if not result.failures:
            return None
        finding = result.headline or f"fails its task, {result.name}"
        failure = beside_headline(result, result.failures[0]).rstrip(".")
        guess = f" (the task, {result.name}, is a guess, which --task overrides)" if result.guessed else ""
        return f"it {finding}: {failure[:1].lower()}{failure[1:]}{guess}"

    @property
    def unchecked(self) -> str | None:
        """A tentative guess that measured nothing was probably wrong, and is not worth a word."""
        if not self.result.unmeasured or (self.chosen.tentative and not self.asked_for):
            return None
        return f"its task, {self.result.name}, was not checked: {self.result.unmeasured}"

    def excused(self) -> TaskFinding:
        return replace(self, result=structs.replace(self.result, failures=[]))


class TaskCheck:
    """A sample at a time."""

    def __init__(self, tasks: Sequence[ChosenTask], limits: Limits, layout: LayoutOptions) -> None:
        self._tasks, self._limits, self._layout = tasks, limits, layout
        self._totals: dict[int, TaskTotals] = {}  # by position in `tasks`
        self._samples = 0

    def add(self, reference: Mapping[str, Tensor], candidate: Mapping[str, Tensor], sample: Sample) -> None:
        """Both sides are by the reference's names."""
        wanted = {name for chosen in self._tasks for name in chosen.outputs}
        expected = {name: tensor.real() for name, tensor in reference.items() if name in wanted}
        actual = {
            name: (align(reference[name], tensor, self._layout) or tensor).real()
            for name, tensor in candidate.items()
            if name in expected
        }
        self._samples += 1
        for position, chosen in enumerate(self._tasks):
            if totals := measure_task(chosen, expected, actual, sample):
                self._totals[position] = self._totals[position] + totals if position in self._totals else totals

    def findings(self) -> list[TaskFinding]:
        """Without the guesses that the outputs did not bear out."""
        measured = ((chosen, self._totals.get(position)) for position, chosen in enumerate(self._tasks))
        return [self._finding(chosen, totals) for chosen, totals in measured if totals or not chosen.guessed_from]

    def _finding(self, chosen: ChosenTask, totals: TaskTotals | None) -> TaskFinding:
        result = judge_task(chosen, totals, self._limits)
        asked_for = not chosen.guessed_from or not self._limits.keys().isdisjoint(result.figures)
        decisive = result.samples == self._samples and decides(chosen, totals, self._limits)
        return TaskFinding(chosen, result, asked_for, decisive, totals.loss if totals else None)


def unused_limit(limits: Limits, findings: Sequence[TaskFinding]) -> str | None:
    """A clause, if a limit names no figure of these tasks. Any output has `sqnr_db`."""
    figures = dict.fromkeys([*(name for finding in findings for name in finding.result.figures), "sqnr_db"])
    unused = [name for name in limits if name not in figures]
    return f"{unused[0]!r} is none of its metrics, which are {', '.join(figures)}" if unused else None
