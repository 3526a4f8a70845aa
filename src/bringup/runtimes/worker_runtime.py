"""A runtime whose work is done by an engine of the worker: in this process, in a child, or on a board."""

from __future__ import annotations

import os
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from statistics import median
from typing import Any

from bringup.core.errors import BringupError, RunError, UnavailableError
from bringup.core.model import Model
from bringup.core.results.bench import LayerTime
from bringup.core.tensor import Array, Feeds
from bringup.formats.models import build_model
from bringup.runtimes.base import (
    CPU,
    Arithmetic,
    Measurement,
    MissingDevice,
    NodeTimes,
    Placement,
    Plan,
    Probe,
    Profile,
    Setup,
)
from bringup.runtimes.bench_layers import compute_type, layer_warnings, unstalled
from bringup.runtimes.bench_series import Series, finish
from bringup.runtimes.placement import judge_placement, read_placement
from bringup.runtimes.worker.engine import PROFILED_RUNS, Request, silence_telemetry
from bringup.runtimes.worker.serve import Service, describe_error
from bringup.runtimes.worker_client import MissingRuntime, WorkerClient, as_error, connect
from bringup.targets.base import Target
from bringup.targets.local import is_this_process

NODE_TIMES_S = 0.2

Ask = Callable[..., Any]


class WorkerRuntime:
    """The host's half of a Python runtime. A subclass may prepare the model, and interpret the engine's answers."""

    remainder = "the runtime's own work between layers, and handing inputs and outputs over"

    def __init__(
        self, name: str, *, formats: Sequence[str], engine: str, install: str, devices: Mapping[str, str] | None = None
    ) -> None:
        """`engine` is "module:class". `install` is what pip must install on a target that lacks the runtime."""
        self.name = name
        self.formats = tuple(formats)
        self.devices = devices or {CPU: CPU}
        self.engine = engine
        self.install = install

    def request(self, model: Model, setup: Setup, observe: Sequence[str], purpose: str) -> Request:
        return Request(
            path=os.path.abspath(model.path),
            inputs=list(model.graph.inputs),
            outputs=list(dict.fromkeys([*model.graph.outputs, *observe])),
            content=model.content,
            companions=[os.path.abspath(path) for path in model.companions],
            weights=model.weights,
            device=setup.device,
            threads=setup.threads,
            exact=setup.exact,
            purpose=purpose,
            shapes={name: list(shape) for name, shape in setup.shapes.items()},
            options=dict(setup.options),
        )

    def compute_dtype(self, device: str) -> str | None:
        """See `StatesComputeType`."""
        return None

    def notes_on(self, model: Model) -> list[str]:
        return []

    def read_placement(self, answer: Mapping[str, Any], device: str, model: Model, setup: Setup, log: str) -> Placement:
        return replace(read_placement(answer["nodes"], device, model.graph), reason=answer.get("reason", ""))

    def read_layers(self, answer: Mapping[str, Any], model: Model) -> list[LayerTime]:
        known = {node.name for node in model.graph.nodes}
        return [LayerTime(**{"nodes": list({layer["name"]} & known), **layer}) for layer in answer["layers"]]

    def profile_otherwise(self, model: Model, setup: Setup, feeds: Feeds, budget_s: float) -> Profile | None:
        """Layer times for when the engine's profiler is missing, or has crashed."""
        return None

    def probe(self, target: Target) -> Probe:
        try:
            with self.connect(Setup(target)) as link:
                devices = link.ask("start", "devices")
        except (MissingRuntime, RunError) as error:
            return Probe(problem=error.cause, remedy=error.remedy)
        simulated = [name for name, pretends in devices.items() if pretends]
        return Probe(next(iter(link.versions.values())), list(devices), simulated)

    def connect(self, setup: Setup) -> AbstractContextManager[WorkerClient]:
        return connect(setup.target, self.engine, self.install, setup.timeout_s, self.name)

    @contextmanager
    def open(self, model: Model, setup: Setup, observe: Sequence[str] = ()) -> Iterator[LoadedModel]:
        request = self.request(model, setup, observe, "observe")
        if is_this_process(setup.target):
            service = Service()
            try:
                yield self._loaded(self._in_process(service, setup.target), request, model, setup)
            finally:
                vars(service).clear()  # frees the model, even if the caller keeps the session
        else:
            with self.connect(setup) as link:
                yield self._loaded(link.ask, link.stage(request), model, setup)

    @contextmanager
    def stopwatch(self, model: Model, setup: Setup, feeds: Feeds) -> Iterator[LoadedModel]:
        with self.connect(setup) as link:
            loaded = self._loaded(link.ask, link.stage(self.request(model, setup, (), "turns")), model, setup)
            link.ask("inference", "bind", feeds=dict(feeds))
            yield loaded

    def measure(self, model: Model, setup: Setup, feeds: Feeds, plan: Plan) -> Measurement:
        return finish(self.measure_in_turns(model, setup, feeds, plan))

    def measure_in_turns(
        self, model: Model, setup: Setup, feeds: Feeds, plan: Plan
    ) -> Generator[Measurement, None, Measurement]:
        """After each of the plan's turns the model idles, still loaded, and what is known so far is yielded."""
        request = replace(self.request(model, setup, (), "measure"), concurrency=plan.concurrency)
        with self.connect(setup) as link:
            _require_device(link, request, setup)
            request = link.stage(request)
            loaded = link.ask("create", "load", request=vars(request))
            link.ask("inference", "bind", feeds=dict(feeds), concurrency=plan.concurrency)
            series = Series(link, plan, simulated=loaded["simulated"])
            series.warm_up()
            placed = link.ask("inference", "placement") if plan.turns > 1 else None
            early = self._placement(placed, loaded, model, setup)
            for _ in series.turns():
                yield replace(self._timed(model, link, loaded, series), placement=early)
            outputs = link.ask("inference", "run") if plan.keep_outputs else {}
            placed = link.ask("inference", "placement")  # only now: a runtime may give up on its device in mid-run
            ended = link.ask("teardown", "unload")
            profiled, notes = _look_closer(link, request, plan, placed, self._placement(placed, loaded, model, setup))
        timed = self._timed(model, link, loaded, series)
        phases = {**timed.phases, "teardown": ended["teardown_us"]}
        if profiled and profiled.get("forward_share") and plan.concurrency == 1:
            phases["forward_propagate"] = phases["total_inference"] * min(1, profiled["forward_share"])
        profile = self._read_profile(profiled, model) if profiled else None
        if plan.profile and not profiled and timed.device == CPU:
            profile = self.profile_otherwise(model, setup, feeds, plan.budget_s / 3)
        layers = profile.layers if profile else ()
        return replace(
            timed,
            phases=phases,
            profile=profile,
            placement=self._placement(placed, loaded, model, setup, link.log),
            peak_memory_bytes=ended["peak_memory_bytes"],
            model_memory_bytes=ended["model_memory_bytes"],
            outputs=outputs,
            notes=[*timed.notes, *notes],
            compute_type=compute_type(model.graph, layers, loaded["compute_type"], timed.device),
        )

    def _placement(
        self, placed: Any, loaded: Mapping[str, Any], model: Model, setup: Setup, log: str = ""
    ) -> Placement | None:
        return self.read_placement(placed, loaded["device"], model, setup, log) if placed else None

    def _timed(self, model: Model, link: WorkerClient, loaded: Mapping[str, Any], series: Series) -> Measurement:
        return Measurement(
            device=loaded["device"],
            samples_us=series.samples,
            warmup_us=series.warmup,
            batches=series.batches,
            tokens_us=series.tokens.times_us,
            phases={**loaded["phases"], "first_inference": series.warmup[0], "total_inference": median(series.samples)},
            simulated=loaded["simulated"],
            threads=loaded["threads"],
            versions=link.versions,
            notes=[*self.notes_on(model), *loaded["notes"], *series.notes],
            unused_options=loaded["unused_options"],
            log=link.log,
        )

    def node_times(self, model: Model, setup: Setup, feeds: Feeds) -> NodeTimes:
        """In a process of its own, and on the model as it is: exposing tensors would change the times."""
        with suppress(RunError), self.connect(setup) as link:
            request = link.stage(self.request(model, setup, (), "turns"))
            loaded = link.ask("create", "load", request=vars(request))
            link.ask("inference", "bind", feeds=dict(feeds))
            samples = link.ask("inference", "time", most=PROFILED_RUNS, budget_s=NODE_TIMES_S, least=3)[1:]
            return self._profile_nodes(link.ask, request, model, loaded, median(samples))
        return NodeTimes()

    def _profile_nodes(
        self, ask: Ask, request: Request, model: Model, loaded: Mapping[str, Any], latency_us: float
    ) -> NodeTimes:
        """The loaded model gives way to one with the profiler on."""
        times = NodeTimes()
        ask("teardown", "unload")
        if answer := ask("profile", "profile", request=vars(request), budget_s=NODE_TIMES_S):
            profile = self._read_profile(answer, model)
            for layer in profile.layers:
                if layer.nodes and layer.time_us is not None:
                    times[layer.nodes[0]] = times.get(layer.nodes[0], 0) + layer.time_us
            times.latency_us = latency_us
            times.compute_type = compute_type(model.graph, profile.layers, loaded["compute_type"], loaded["device"])
            times.warnings = layer_warnings(profile, latency_us)
        return times

    def _read_profile(self, answer: Mapping[str, Any], model: Model) -> Profile:
        means = unstalled(answer)
        return Profile(self.read_layers(means, model), means["total_us"], means["inferences"], self.remainder)

    def _loaded(self, ask: Ask, request: Request, model: Model, setup: Setup) -> LoadedModel:
        ask("start", "check_device", request=_bare(request))
        loaded = ask("create", "load", request=vars(request))
        notes = [*self.notes_on(model), *loaded["notes"]]
        if loaded["simulated"]:
            notes.append(f"{self.name}:{setup.device} ran on a simulator, since the target has no such device.")
        if loaded["device"] != CPU and (placed := ask("create", "placement")):
            _, reason = judge_placement(
                self.read_placement(placed, loaded["device"], model, setup, ""), loaded["device"]
            )
            notes += [f"With {self.name}:{setup.device}, {reason}."] if reason else []
        stated = Arithmetic(loaded["compute_type"], loaded["activation_group"], without_vnni=loaded["without_vnni"])
        arithmetic = stated if stated.dtype else None
        node_times = partial(self.node_times, model, setup)
        profile = partial(self._profile_nodes, ask, request, model, loaded)
        return LoadedModel(ask, notes, loaded["versions"], loaded["simulated"], arithmetic, node_times, profile)

    def _in_process(self, service: Service, target: Target) -> Ask:
        def ask(stage: str, method: str, /, **arguments: Any) -> Any:
            try:
                return getattr(service, method)(**arguments)
            except (BringupError, MemoryError):
                raise
            except Exception as error:  # runtimes raise every kind
                raise as_error(describe_error(error), stage, "", target) from None

        silence_telemetry()
        module, _, name = self.engine.partition(":")
        try:
            service.binding = getattr(import_module(module), name)
            service.binding.version()
        except ImportError as error:
            remedy = f"install it with `pip install {self.install}`"
            raise UnavailableError(f"the runtime does not load: {error}", subject=self.name, remedy=remedy) from None
        return ask


@dataclass(frozen=True)
class LoadedModel:
    """A `Session`, and a `Stopwatch` once its inputs are bound."""

    _ask: Ask
    notes: Sequence[str]
    versions: Mapping[str, str]
    simulated: bool
    arithmetic: Arithmetic | None
    _node_times: Callable[[Feeds], Mapping[str, float]]
    _profile: Callable[[float], NodeTimes]

    def run(self, feeds: Feeds) -> dict[str, Array]:
        return dict(self._ask("inference", "run", feeds=dict(feeds)))

    def node_times(self, feeds: Feeds) -> Mapping[str, float]:
        return {} if self.simulated else self._node_times(feeds)

    def end_with_profile(self, latency_us: float) -> Mapping[str, float]:
        return self._profile(latency_us)

    def time(self, count: int = 1) -> list[float]:
        return list(self._ask("inference", "time", most=count))

    def outputs(self) -> dict[str, Array]:
        return dict(self._ask("inference", "run"))


def takes_turns(runtime: object) -> bool:
    """Whether it heeds all of a `Plan`. A subclass that measures in a way of its own may not."""
    return isinstance(runtime, WorkerRuntime) and type(runtime).measure is WorkerRuntime.measure


def exposing(model: Model, observe: Sequence[str]) -> Model:
    """The model with `observe` among its outputs."""
    extra = [name for name in dict.fromkeys(observe) if name not in model.graph.outputs]
    return build_model(model, replace(model.graph, outputs=(*model.graph.outputs, *extra))) if extra else model


def _bare(request: Request) -> dict[str, Any]:
    return vars(replace(request, content=None, weights=None))


def _require_device(link: WorkerClient, request: Request, setup: Setup) -> None:
    if link.ask("start", "check_device", request=_bare(request)) and not setup.simulate:
        remedy = "name a board with --target, or use --simulate"
        raise MissingDevice("the target does not have this device, only a simulator of it", remedy=remedy)


def _look_closer(
    link: WorkerClient, request: Request, plan: Plan, placed: dict[str, Any], placement: Placement | None
) -> tuple[dict[str, Any] | None, list[str]]:
    """What takes loading the model anew: the profile with its notes, and the `refusals` that `placed` gains."""
    fell_back = placement and placement.on_host
    if fell_back:
        with suppress(RunError):
            placed["refusals"] = link.ask("placement", "refusals", request=vars(request))
    profiled = _profile(link, request, plan.budget_s / 3) if plan.profile else (None, [])
    if fell_back:
        link.finish()  # for its log, which may say why
    return profiled


def _profile(link: WorkerClient, request: Request, budget_s: float) -> tuple[dict[str, Any] | None, list[str]]:
    try:
        return link.ask("profile", "profile", request={**vars(request), "concurrency": 1}, budget_s=budget_s), []
    except RunError as error:
        return None, [f"The runtime's profiler failed, which does not affect the latency: {error.cause}"]
