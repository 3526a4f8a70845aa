"""The latency of the candidate and of the repaired model, taking turns on the target; then their layers' times."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import NamedTuple

from bringup.core.errors import BringupError, RunError
from bringup.core.model import Model
from bringup.core.progress import Step
from bringup.core.results.bench import Latency
from bringup.core.results.fix import Speed
from bringup.jobs.fix.evaluator import Evaluator
from bringup.measure.rounds import WARMUP_RUNS, race
from bringup.measure.timing import summarise
from bringup.runtimes.base import EndsWithProfile, Stopwatch, TimesNodes
from bringup.runtimes.registry import find_runtime

_FEWEST_RUNS = 15


class Timings(NamedTuple):
    latencies: list[Latency | None]  # None for a model that does not run, or runs on a simulator
    speed: Speed | None
    node_times: list[Mapping[str, float]]  # empty for a model that was not profiled
    reference_times: Mapping[str, float]


def time_models(evaluator: Evaluator, models: Sequence[Model], *, profile: bool = False) -> Timings:
    evaluator.progress(Step("timing"))
    evaluator.memory.make_room()
    samples: list[list[float]] = [[] for _ in models]
    watches: dict[int, Stopwatch] = {}
    speed = None

    def run(index: int) -> float:
        samples[index] += watches[index].time()
        return samples[index][-1]

    with ExitStack() as stack:
        for index, model in enumerate(models):
            if watch := _stopwatch(evaluator, model, stack):
                watches[index] = watch
        if len(watches) == 2:
            judged = race(partial(run, 0), partial(run, 1), budget_s=evaluator.request.budget_s)
            speed = Speed(verdict=judged.verdict, speedup=judged.speedup, interval=judged.interval)
        while short := [index for index in watches if len(samples[index]) < WARMUP_RUNS + _FEWEST_RUNS]:
            for index in short:
                run(index)
        latencies = [_latency(times[WARMUP_RUNS:]) for times in samples]
        node_times = [_node_times(watches.get(index), each) if profile else {} for index, each in enumerate(latencies)]
    return Timings(latencies, speed, node_times, _reference_times(evaluator) if profile else {})


def _reference_times(evaluator: Evaluator) -> Mapping[str, float]:
    """Its layers' times on this machine, as `compare` gives them."""
    with suppress(BringupError):
        with evaluator.on_host(evaluator.reference) as session:
            pass  # it is profiled in a process of its own, so this copy need not stay loaded
        if isinstance(session, TimesNodes):
            return session.node_times(evaluator.timing_feeds(evaluator.reference))
    return {}


def _latency(times: Sequence[float]) -> Latency | None:
    return Latency(**summarise(times)._asdict(), count=len(times)) if times else None


def _node_times(watch: Stopwatch | None, latency: Latency | None) -> Mapping[str, float]:
    if isinstance(watch, EndsWithProfile) and latency and latency.median:
        with suppress(BringupError):  # the times are a help, and no reason to lose a finished repair
            return watch.end_with_profile(latency.median)
    return {}


def _stopwatch(evaluator: Evaluator, model: Model, stack: ExitStack) -> Stopwatch | None:
    runtime, device = find_runtime(evaluator.request.runtime, model)
    feeds = evaluator.timing_feeds(model)
    try:
        watch = stack.enter_context(runtime.stopwatch(model, evaluator.setup(device), feeds))
        watch.time()
    except RunError:
        return None
    return None if watch.simulated else watch
