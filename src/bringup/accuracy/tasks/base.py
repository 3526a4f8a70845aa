"""What a task is: it reduces the outputs of one sample to statistics, which add up and give figures.

`Task` and `TaskStats` are all that a plug-in must have. `BaseTask` and `BaseStats` hold the optional members, each with
the default that stands in where a plug-in lacks it.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias, TypeVar

from bringup.core.errors import InputError
from bringup.core.results.compare import TaskResult, TaskSample

if TYPE_CHECKING:
    from bringup.core.tensor import Array, Feeds

Tensors: TypeAlias = Mapping[str, "Array"]  # real values, by the reference's names, and in its layout if they fit it
Interval: TypeAlias = tuple[float, float]

WORST_SAMPLES = 4

_Self = TypeVar("_Self")


class Boxes(NamedTuple):
    corners: Array  # [n, 4]: left, top, right, bottom
    classes: Array  # [n] integers
    scores: Array | None = None


@dataclass(frozen=True)
class Sample:
    """One inference. `labels` is its truth, if the user gave any, in the form that the task takes:

    classification  a class index, or an array with one for each row of scores. A negative one is left out
    segmentation    an integer array [height, width] or [batch, height, width]. An index that is no class is left out
    detection       `Boxes` in fractions of the width and height of the model's input, or a list with one for each image
    ctc             a transcript, which needs `vocabulary`, or a sequence of label indices; or a list with one a row
    plain           a list with the array or the text of each input, as the file has it
    """

    index: int = 0
    feeds: Feeds = field(default_factory=dict)  # the reference's inputs
    labels: Any = None
    vocabulary: Sequence[str] | None = None  # the text of each label or token


class Limits(Mapping[str, float]):
    """A bound for each of some figures: the least value, or the greatest for those in `at_most`."""

    def __init__(self, bounds: Mapping[str, float] | None = None, at_most: Iterable[str] = ()) -> None:
        self._bounds = dict(bounds or {})
        self.at_most = frozenset(at_most).intersection(self._bounds)

    def __getitem__(self, figure: str) -> float:
        return self._bounds[figure]

    def __iter__(self) -> Iterator[str]:
        return iter(self._bounds)

    def __len__(self) -> int:
        return len(self._bounds)

    def __repr__(self) -> str:
        return f"Limits({self._bounds}, at_most={sorted(self.at_most)})"

    def missed(self, figures: Mapping[str, float]) -> Iterator[str]:
        """A sentence for each of these figures that is beyond its bound. NaN misses any."""
        for name, bound in self.items():
            value = figures.get(name, bound)
            if not (value <= bound if name in self.at_most else value >= bound):
                shown = f"{value:.9g}" if f"{value:.3g}" == f"{bound:.3g}" else f"{value:.3g}"
                yield f"{name} is {shown}, {'over' if name in self.at_most else 'under'} the limit of {bound:g}."


def beside_headline(task: TaskResult, failure: str) -> str:
    """A failure to print after the task's headline. Of a metric that the headline gives, only the limit is news."""
    for name, bound in task.limits.items():
        if failure.startswith(f"{name} is ") and name in task.headline.split():
            return f"A pass needs {name} to be at {'most' if name in task.at_most else 'least'} {bound:g}."
    return failure


class TaskStats(Protocol):
    """Those of different samples add up, the earlier on the left. They are pickled, and must not grow with the sum."""

    def __add__(self: _Self, other: _Self) -> _Self: ...

    def figures(self) -> Mapping[str, float]: ...

    def failures(self, limits: Limits) -> Iterable[str]:
        """A sentence for each way in which the candidate is not good enough."""


class Task(Protocol):
    name: str

    def measure(self, reference: Tensors, candidate: Tensors, sample: Sample) -> TaskStats: ...


class BaseTask:
    name: str
    limits: Mapping[str, float] = Limits()  # those that hold unless the user sets others
    lower_is_better: tuple[str, ...] = ()  # the figures whose limit is a greatest value, however it is written
    shares: tuple[str, ...] = ()  # the figures that lie between 0 and 1
    positive: tuple[str, ...] = ()  # the figures whose intervals are symmetric in their logarithm, so never under 0
    least_values: Mapping[str, float] = Limits()  # that some figures can take, at which their intervals end
    label_form: str | None = "plain"  # of those that `Sample` lists. None if it takes no labels
    same_shapes = False  # if set, outputs of another shape than the reference's fail, and `measure` never sees them

    def reads(self, reference: Tensors) -> Sequence[str]:
        """The outputs that it judges, of those on offer. If none fits, it raises `misfit`."""
        return list(reference)


class BaseStats:
    def figures(self) -> Mapping[str, float]:
        raise NotImplementedError

    def failures(self, limits: Limits) -> Iterable[str]:
        return limits.missed(self.figures())

    def headline(self) -> str:
        """What the candidate does, to follow its name: "finds 0 of 54 boxes"."""
        return ""

    def intervals(self) -> Mapping[str, Interval | None]:
        """95% intervals, or None for a figure that has none. The other figures get one by the jackknife."""
        return {}

    def why_unmeasured(self) -> str | None:
        """A clause, if the samples gave the task nothing to judge: "neither side finds a box"."""
        return None

    def is_conclusive(self, limits: Limits) -> bool:
        """Whether `failures` can take the place of the limit in decibels on the outputs."""
        return True

    def loss(self) -> float | None:
        """0 for the reference itself, and growing smoothly with the damage to the task. Layers are weighed by it."""
        return None

    def worst_samples(self) -> Sequence[TaskSample]:
        return ()


def added(earlier: _Self, later: _Self, **merged: object) -> _Self:
    """Two dataclasses, field by field. `merged` has the fields that are no sums."""
    names = [part.name for part in fields(earlier) if part.name not in merged]  # type: ignore[arg-type]
    return type(earlier)(**{name: getattr(earlier, name) + getattr(later, name) for name in names}, **merged)


def worst_of(*kept: Iterable[TaskSample]) -> tuple[TaskSample, ...]:
    """The few with the greatest loss, for `__add__`."""
    samples = (sample for part in kept for sample in part)
    return tuple(sorted(samples, key=lambda sample: (-sample.loss, sample.index))[:WORST_SAMPLES])


class Misfit(InputError):
    """The outputs are not those of the task."""


def misfit(task: str, needs: str, outputs: Tensors) -> InputError:
    shapes = [f"{name} {list(values.shape)}" for name, values in outputs.items()]
    found = ", ".join(shapes[:6]) + (f" and {len(shapes) - 6} more" if len(shapes) > 6 else "")
    remedy = "name another task, or choose the outputs with --outputs NAME"
    return Misfit(f"{task} needs {needs}, but the outputs are {found}", subject="--task", remedy=remedy)
