"""Warm up a model that a worker has loaded, and time it for as long as a plan says."""

from __future__ import annotations

import math
import sys
from collections.abc import Generator, Iterator
from statistics import median
from typing import Any, TypeVar

from bringup.measure.timing import is_steady
from bringup.runtimes.base import Batch, Plan
from bringup.runtimes.bench_tokens import TokenTimes
from bringup.runtimes.options import MAX_RUNS
from bringup.runtimes.worker.engine import SLOW_US
from bringup.runtimes.worker_client import WorkerClient

LEAST_RUNS = 10
SIMULATED_RUNS = 3
WARMUP_BATCH = 400
# Caches cool while the worker waits for its next request, which would pass for a quick model's p99.
LEAD_IN, QUICK_US = 2, 10_000
BATCH_S = 1  # so that the time limit catches a hang, and not a long series
WATCHED_BATCH_S = 0.25  # a sensor of power is read once in each

Outcome = TypeVar("Outcome")


class Series:
    def __init__(self, link: WorkerClient, plan: Plan, *, simulated: bool) -> None:
        self.warmup: list[float] = []  # it starts with the first inference
        self.samples: list[float] = []
        self.batches: list[Batch] = []
        self.tokens = TokenTimes(link)
        self._link, self._plan, self._simulated = link, plan, simulated
        self._timed = 0
        self._stride = 1  # of so many inferences, one is kept as a sample
        self._spent_s = 0.0

    @property
    def notes(self) -> list[str]:
        thinned = f"Of {self._timed:,} timed inferences, one in {self._stride} is kept for the latency statistics."
        return [thinned] * (self._stride > 1) + self.tokens.notes

    def warm_up(self) -> None:
        plan = self._plan
        self.warmup += self._link.ask("first inference", "time", most=1)
        while len(self.warmup) < (plan.warmup or 0):
            self.warmup += self._ask("inference", (plan.warmup or 0) - len(self.warmup), BATCH_S)["samples"]
        if plan.warmup is None and not self._simulated:
            # Clocks ramp up with time, so a quick model needs more than a few calls.
            while sum(self.warmup) < plan.budget_s / 2 * 1e6 and not is_steady(self.warmup):
                most = max(1, min(WARMUP_BATCH, plan.most_runs // 5))
                self.warmup += self._ask("warm-up", most, min(BATCH_S, plan.budget_s / 30))["samples"]

    def turns(self) -> Iterator[None]:
        """Time an equal part in each of the plan's turns, and pause after it."""
        most, budget_s = self._length()
        for turn in range(1, self._plan.turns + 1):
            part = turn / self._plan.turns
            self._extend(math.ceil(most * part), budget_s * part)
            if not self._plan.runs and not self._simulated:
                self._extend(math.ceil((LEAST_RUNS if min(self.samples) < SLOW_US else 3) * part), math.inf)
            if self._plan.decode:
                self.tokens.extend(self._plan.decode, self._plan.budget_s * part)
            if self._plan.turns > 1:
                self._link.ask("inference", "rest")
                yield

    def _length(self) -> tuple[int, float]:
        plan = self._plan
        if plan.duration_s:
            return sys.maxsize, plan.duration_s
        if plan.runs:
            return plan.runs, math.inf
        return SIMULATED_RUNS if self._simulated else plan.most_runs, plan.budget_s

    def _extend(self, count: int, budget_s: float) -> None:
        plan = self._plan
        lead_in = LEAD_IN if plan.warmup is None and not self._simulated and min(self.warmup) < QUICK_US else 0
        longest = BATCH_S if not plan.watched else min(BATCH_S, max(WATCHED_BATCH_S, (plan.duration_s or 0) / 1000))
        while self._timed < count and self._spent_s < budget_s:
            most = min(count - self._timed, MAX_RUNS)
            answer = self._ask("inference", most, min(budget_s - self._spent_s, longest), lead_in, watched=True)
            samples = answer.pop("samples")
            self.batches.append(Batch(**answer, median_us=median(samples)))
            self._spent_s += self.batches[-1].seconds
            self._keep(samples)

    def _keep(self, samples: list[float]) -> None:
        self.samples += samples[-self._timed % self._stride :: self._stride]
        self._timed += len(samples)
        while len(self.samples) > MAX_RUNS:
            self.samples, self._stride = self.samples[::2], self._stride * 2

    def _ask(self, stage: str, most: int, budget_s: float, lead_in: int = 0, *, watched: bool = False) -> Any:
        files = list(self._plan.watched) if watched else []
        return self._link.ask(stage, "batch", most=most, budget_s=budget_s, lead_in=lead_in, watched=files)


def finish(turns: Generator[Any, None, Outcome]) -> Outcome:
    """Take all the turns at once."""
    try:
        while True:
            next(turns)
    except StopIteration as stop:
        outcome: Outcome = stop.value
        return outcome
