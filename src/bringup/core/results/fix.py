"""The result of `fix`."""

from __future__ import annotations

from typing import Literal, TypeAlias

from bringup.core.location import SourceLocation
from bringup.core.results.base import Failure, Record, Result
from bringup.core.results.bench import Latency
from bringup.core.results.compare import Cause, CompareResult, TaskResult

ChangeKind: TypeAlias = Literal["attribute", "weights", "operator", "range", "split", "precision", "activations"]


class Change(Record, frozen=True, kw_only=True):
    kind: ChangeKind
    nodes: list[str]  # the reference's names
    description: str
    source: SourceLocation | None = None


class Advice(Record, frozen=True, kw_only=True):
    """What to change in the converter, for a file that cannot be repaired in place."""

    nodes: list[str]
    cause: Cause
    setting: str
    source: SourceLocation | None = None


USUAL_TOP1 = 0.95  # the share of the reference's answers that a repair aims for, unless the user sets a goal


class Goal(Record, frozen=True, kw_only=True):
    min_top1: float | None = None
    min_sqnr_db: float | None = None
    max_size_bytes: int | None = None
    limits: dict[str, float] = {}  # the user's, on the tasks' figures
    at_most: list[str] = []  # those of them that are written as greatest values


class Standing(Record, frozen=True, kw_only=True):
    """One model against the reference, on the verification samples. With several outputs, the worst."""

    top1_agreement: float | None = None
    top1_interval: tuple[float, float] | None = None  # Wilson's, at 95%
    sqnr_db: float | None = None  # None too where `identical`
    cosine: float | None = None
    identical: bool = False
    size_bytes: int = 0
    variant: str = ""  # as in `inspect`
    weight_bits: list[int] = []  # as in `inspect`
    latency_us: Latency | None = None
    tasks: list[TaskResult] = []


class Speed(Record, frozen=True, kw_only=True):
    """The repaired model against the candidate, timed in shuffled pairs."""

    verdict: str
    speedup: float | None = None
    interval: tuple[float, float] | None = None


class FixResult(Result, frozen=True, kw_only=True, tag="fix"):
    reference: str
    candidate: str
    model: str | None = None  # None where nothing could be written
    goal: Goal = Goal()
    goal_met: bool = False
    misses: list[str] = []  # why not, in plain sentences
    improved: bool | None = None  # whether the changes helped on the verifying samples. None in older results
    changes: list[Change] = []
    advice: list[Advice] = []
    before: Standing | None = None
    after: Standing | None = None
    speed: Speed | None = None
    inputs: str = ""  # where the samples came from
    choosing_samples: list[str] = []  # the names of those that chose the repair
    verifying_samples: list[str] = []  # the names of those that `before` and `after` are measured on
    diagnosis: CompareResult | None = None  # of the candidate
    verification: CompareResult | None = None  # on all samples; None for a candidate that passes unchanged
    failure: Failure | None = None

    @property
    def has_finding(self) -> bool:
        return not self.goal_met
