"""Everything that a repair is asked, in a form that can travel to a child process."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bringup.accuracy.tasks.base import Limits
from bringup.accuracy.tasks.registry import Pickled
from bringup.core.errors import InputError
from bringup.core.memory import parse_bytes
from bringup.jobs.compare import CompareRequest, SideRequest
from bringup.measure.metric_names import DEFAULT_METRICS
from bringup.runtimes.options import RunOptions

if TYPE_CHECKING:
    from bringup.formats.inputs import Samples

# Unless the user sets a size, a quantised model stays one. A small model that misses its goal may grow further.
USUAL_GROWTH, FREE_BYTES = 1.3, 1 << 20

_LARGEST_RATIO = 100


@dataclass(frozen=True)
class SizeLimit:
    amount: float
    relative: bool

    def in_bytes(self, candidate_bytes: int) -> int:
        return int(self.amount * candidate_bytes if self.relative else self.amount)


@dataclass(frozen=True)
class FixRequest:
    reference: Path
    candidate: Path
    scratch: Path  # a folder that the caller removes
    inputs: Any
    input_options: Mapping[str, Any]
    min_top1: float | None
    min_sqnr: float | None
    max_size: SizeLimit | None
    weights: Path | None
    runtime: str | None
    run_options: RunOptions
    budget_s: float
    outputs: tuple[str, ...] = ()  # judge only these
    generate: int | None = None  # steps to decode after each prompt
    task: str | Pickled | None = None
    limits: Limits = field(default_factory=Limits)
    labels: Path | None = None
    class_names: Path | None = None
    max_memory: int | None = None  # in bytes

    def comparison(self, model: Path, samples: Samples) -> CompareRequest:
        """Of the reference with the candidate, or with a repair of it."""
        return CompareRequest(
            SideRequest(self.reference, weights=self.weights),
            SideRequest(model, self.runtime),
            inputs=samples,
            input_options={name: self.input_options[name] for name in ("samples", "shapes")},
            generate=self.generate,
            run_options=self.run_options,
            metrics=DEFAULT_METRICS,
            task=self.task,
            task_limits=self.limits,
            labels=self.labels,
            class_names=self.class_names,
            outputs=self.outputs,
            in_child=True,
            max_memory=self.max_memory,
        )


def fixed_name(candidate: Path) -> str:
    return f"{candidate.stem}_fixed.onnx"


def size_limit(given: str | float) -> SizeLimit:
    """`30MB`, `1.3x` or `130%`. A bare number is a ratio up to 100, and bytes above that."""
    text = str(given).strip().lower()
    number = text.removesuffix("x") if text.endswith("x") else text.removesuffix("%")
    amount, has_unit = parse_bytes(number), number.rstrip()[-1:].isalpha()
    if not amount or (has_unit and number != text):
        remedy = "give a size such as 30MB, or a multiple of the candidate's such as 1.3x"
        raise InputError(f"{given!r} is not a size", subject="--max-size", remedy=remedy)
    if number != text or (not has_unit and amount <= _LARGEST_RATIO):
        return SizeLimit(amount / 100 if text.endswith("%") else amount, relative=True)
    return SizeLimit(amount, relative=False)
