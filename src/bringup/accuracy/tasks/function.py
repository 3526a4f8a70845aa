"""A measure of the user's own: a function from one sample's outputs on both sides to a dict of numbers."""

from __future__ import annotations

import inspect
import runpy
import sys
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from bringup.accuracy.tasks.base import BaseStats, BaseTask, Limits, Sample, Tensors
from bringup.core.errors import InputError

_CONTRACT = "it takes (reference_outputs, candidate_outputs), two dicts of arrays, and returns a dict of numbers"


@dataclass(frozen=True)
class Means(BaseStats):
    """Each over the samples for which the function gave it."""

    sums: Mapping[str, tuple[float, int]] = field(default_factory=dict)  # with their counts

    def __add__(self, later: Means) -> Means:
        sums = dict(self.sums)
        for name, (total, count) in later.sums.items():
            earlier_total, earlier_count = sums.get(name, (0.0, 0))
            sums[name] = earlier_total + total, earlier_count + count
        return Means(sums)

    def figures(self) -> dict[str, float]:
        return {name: total / count for name, (total, count) in self.sums.items()}

    def why_unmeasured(self) -> str | None:
        return None if self.sums else "the function returned no metric"

    def is_conclusive(self, limits: Limits) -> bool:
        return bool(limits)


class FunctionTask(BaseTask):
    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self._function, self.name = function, name
        self._labels = inspect.signature(function).parameters.get("labels")
        self.label_form = getattr(function, "label_form", "plain") if self._labels else None

    def measure(self, reference: Tensors, candidate: Tensors, sample: Sample) -> Means:
        copies = ({name: np.array(values) for name, values in side.items()} for side in (reference, candidate))
        if self._labels and sample.labels is None and self._labels.default is self._labels.empty:
            raise InputError(
                f"{self.name} needs labels", subject="--task", remedy="give them to compare or fix with --labels PATH"
            )
        answer = self._function(*copies, **({} if sample.labels is None else {"labels": sample.labels}))
        if not isinstance(answer, Mapping):
            raise InputError(f"{self.name} returned a {type(answer).__name__}", subject="--task", remedy=_CONTRACT)
        return Means({str(figure): (self._number(figure, value), 1) for figure, value in answer.items()})

    def _number(self, figure: object, value: object) -> float:
        number = np.asarray(value)
        if number.size != 1 or number.dtype.kind not in "biuf":
            cause = f"{self.name} returned a {type(value).__name__} for {figure!r}, not one number"
            raise InputError(cause, subject="--task", remedy=_CONTRACT)
        return float(number.item())


def load_function(spec: str) -> FunctionTask:
    """Run the file of FILE.py:FUNCTION. Like a script, it can import the modules beside it."""
    file, _, name = spec.rpartition(":")
    if not file or not name:
        raise InputError(f"{spec} names no function", subject="--task", remedy="write FILE.py:FUNCTION")
    path = Path(file).expanduser()
    if not path.is_file():
        raise InputError(f"there is no file {file}", subject="--task", remedy="check the path")
    sys.path.append(str(path.resolve().parent))
    try:
        defined = runpy.run_path(str(path), run_name=path.stem)
    except (Exception, SystemExit) as error:  # the user's code may raise anything
        raise raised(f"loading {file}", error) from None
    if not callable(defined.get(name)):
        own = [key for key, value in defined.items() if getattr(value, "__module__", None) == path.stem]
        remedy = f"choose from: {', '.join(own)}" if own else f"define it there: {_CONTRACT}"
        raise InputError(f"{file} has no function {name!r}", subject="--task", remedy=remedy)
    return FunctionTask(defined[name], name)


def raised(doing: str, error: BaseException) -> InputError:
    """Somebody else's code has raised. The message gives their own line, in place of a traceback."""
    package = str(Path(__file__).parents[2])
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if not frame.filename.startswith((package, "<frozen"))]
    last = [frame for frame in theirs if frame.filename == theirs[0].filename][-1:]
    places = [f"at {frame.filename}, line {frame.lineno}: {frame.line}" for frame in last]
    cause = f"{doing} raised {type(error).__name__}: {error}"
    return InputError(cause, subject="--task", details=places, remedy="" if places else _CONTRACT)
