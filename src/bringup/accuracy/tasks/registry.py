"""Find a task by its name: built in, among the `bringup.tasks` entry points, or a function in the user's file."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from bringup.accuracy.tasks.base import Task, Tensors
from bringup.core.entry_points import broken_plug_in, find_entry_points, load_entry_point
from bringup.core.errors import InputError

ENTRY_POINTS = "bringup.tasks"
BUILT_IN = {
    "classification": "bringup.accuracy.tasks.classification:Classification",
    "segmentation": "bringup.accuracy.tasks.segmentation:Segmentation",
    "detection": "bringup.accuracy.tasks.detection:Detection",
    "embedding": "bringup.accuracy.tasks.embedding:Embedding",
    "ctc": "bringup.accuracy.tasks.ctc:Ctc",
    "generation": "bringup.accuracy.tasks.generation:Generation",
    "tensor": "bringup.accuracy.tasks.tensor:PlainTensors",
}


@dataclass(frozen=True)
class Pickled:
    """A caller's function or task on its way to a child process, which cannot import a lambda or a notebook's cell."""

    data: bytes


TaskSpec: TypeAlias = str | Task | Callable[[Tensors, Tensors], Mapping[str, float]] | Pickled


def portable(spec: TaskSpec | None) -> str | Pickled | None:
    if spec is None or isinstance(spec, str | Pickled):
        return spec
    import cloudpickle

    try:
        return Pickled(cloudpickle.dumps(spec))
    except Exception as error:  # whatever the function refers to is pickled too, and may raise anything
        remedy = 'put the function in a file, and give task="FILE.py:FUNCTION"'
        raise InputError(
            f"it cannot be sent to the process that runs the models ({error})", subject="--task", remedy=remedy
        ) from None


def load_task(spec: TaskSpec) -> Task:
    if isinstance(spec, str):
        return _named(spec)
    if isinstance(spec, Pickled):
        import cloudpickle

        return load_task(cloudpickle.loads(spec.data))
    if task := _as_task(spec):
        return task
    if callable(spec):
        from bringup.accuracy.tasks.function import FunctionTask

        return FunctionTask(spec, getattr(spec, "__name__", "function"))
    raise InputError(f"a {type(spec).__name__} is no task", subject="--task", remedy=_choices())


def is_function(name: str) -> bool:
    return ":" in name or name.endswith(".py")


def _named(name: str) -> Task:
    if built_in := BUILT_IN.get(name.lower()):
        task: Task = pkgutil.resolve_name(built_in)()
        return task
    if is_function(name):
        from bringup.accuracy.tasks.function import load_function

        return load_function(name)
    point = find_entry_points(ENTRY_POINTS).get(name)
    if point is None:
        raise InputError(f"there is no task {name!r}", subject="--task", remedy=_choices())
    if plug_in := _as_task(load_entry_point(point)):
        return plug_in
    raise broken_plug_in(point, "is no task, which has `name` and `measure`")


def _as_task(value: Any) -> Task | None:
    """A class stands for its instance."""
    if not hasattr(value, "measure"):
        return None
    task: Task = value() if isinstance(value, type) else value
    return task if hasattr(task, "name") else None


def _choices() -> str:
    names = dict.fromkeys([*BUILT_IN, *find_entry_points(ENTRY_POINTS)])
    return f"choose from {', '.join(names)}, or give FILE.py:FUNCTION"
