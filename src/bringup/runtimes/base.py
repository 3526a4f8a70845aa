"""What a job may ask of a runtime.

A runtime that is missing raises `UnavailableError`. One that refuses the model, crashes or hangs raises `RunError`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from textwrap import indent
from typing import Protocol, TypeAlias, runtime_checkable

from bringup.core.errors import UnavailableError
from bringup.core.model import Model
from bringup.core.results.bench import HostNode, Latency, LayerTime
from bringup.core.tensor import Array, Feeds
from bringup.targets.base import Target

CPU = "cpu"


# Given the way to run the model once, it decodes a prompt, and yields each token as soon as it is known.
Decode: TypeAlias = Callable[[Callable[[Feeds], Mapping[str, Array]]], Iterator[int]]


@dataclass(frozen=True)
class Setup:
    target: Target
    device: str | None = None  # what follows the colon in `--runtime`
    threads: int | None = None
    timeout_s: float = 600
    exact: bool = False  # compute what the file means: no fusion, no integer kernels, no lowered precision
    full_precision: bool = False  # do not compute in fewer bits than the file declares, as some do by default
    simulate: bool = False  # `measure` may time a simulator in place of a missing device
    shapes: Mapping[str, Sequence[int]] = field(default_factory=dict)  # of inputs, to fix before compiling
    options: Mapping[str, str] = field(default_factory=dict)  # `--option KEY=VALUE`, for the runtime itself


@dataclass(frozen=True)
class Plan:
    """How much to measure."""

    runs: int | None = None  # timed inferences; None leaves the number to `budget_s`
    budget_s: float = 3
    warmup: int | None = None  # None: until the times are steady
    profile: bool = True  # time the layers too, in runs of their own
    keep_outputs: bool = False
    most_runs: int = 2000  # where `runs` is None
    # Only a `WorkerRuntime` heeds the rest.
    duration_s: float | None = None  # time for this long, whatever `budget_s` and `most_runs` are
    concurrency: int = 1  # requests at once
    turns: int = 1  # parts to do the timing in, between which other models may run
    watched: Sequence[str] = ()  # the target's files to read around each batch of inferences
    decode: Decode | None = None  # to time as well


@dataclass(frozen=True)
class Batch:
    """Inferences that followed each other with no pause."""

    end_s: float  # by the target's clock
    count: int
    per_second: float
    median_us: float
    before: Mapping[str, str]  # the text of each watched file
    after: Mapping[str, str]

    @property
    def seconds(self) -> float:
        return self.count / self.per_second


@dataclass(frozen=True)
class Placement:
    """Where the nodes ran, by the runtime's own word. Never a guess from timing."""

    nodes: Mapping[str, int]  # by device: "cpu", "npu", "gpu", "dsp"
    on_host: Sequence[HostNode] = ()  # those that the accelerator should have taken, as far as they are known
    interface: int = 0  # of the CPU's nodes, those that only convert an input or output: no fallback
    reason: str = ""  # why nodes stayed on the CPU, where the runtime says
    remedy: str = ""  # where one is known for that reason


@dataclass(frozen=True)
class Profile:
    """Means over the profiled inferences, without stalls where the runtime gives each reading."""

    layers: Sequence[LayerTime]
    total_us: float | None  # the whole of those same inferences
    inferences: int | None = None
    remainder: str = ""  # what this runtime does in the time that no layer has


@dataclass(frozen=True)
class Measurement:
    """What a runtime saw, as raw as it has it. `bench` does the statistics."""

    device: str = CPU  # the kind that was asked for, spelled as in `Placement.nodes`
    samples_us: Sequence[float] = ()  # steady inferences, with the profiler off
    reported: Latency | None = None  # from a tool that gives only a summary
    warmup_us: Sequence[float] = ()
    phases: Mapping[str, float] = field(default_factory=dict)  # microseconds, by the names of `PHASES`
    phase_ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    profile: Profile | None = None
    placement: Placement | None = None
    peak_memory_bytes: int | None = None
    outputs: Mapping[str, Array] = field(default_factory=dict)  # as `Session.run` gives them
    simulated: bool = False
    threads: int | None = None
    versions: Mapping[str, str] = field(default_factory=dict)
    notes: Sequence[str] = ()
    log: str = ""
    compute_type: str | None = None  # NumPy's name for it
    model_memory_bytes: int | None = None  # of the peak, what came after the runtime had started
    batches: Sequence[Batch] = ()
    unused_options: Sequence[str] = ()  # keys of `Setup.options` that mean nothing to this device
    tokens_us: Sequence[Sequence[float]] = ()  # for each repeat of `Plan.decode`, the time of each token


@dataclass(frozen=True)
class Probe:
    """Whether a runtime can start on a target."""

    version: str | None = None  # None if it cannot
    devices: Sequence[str] = ()  # what may follow the colon
    simulated: Sequence[str] = ()  # those of `devices` for which there is only a simulator
    problem: str = ""
    remedy: str = ""


class Session(Protocol):
    @property
    def notes(self) -> Sequence[str]:
        """What the user should know about how the model runs, such as a fallback to the CPU."""

    @property
    def versions(self) -> Mapping[str, str]:
        """Of the runtime, where it runs."""

    def run(self, feeds: Feeds) -> Mapping[str, Array]:
        """One inference: the outputs and the observed tensors by their names in the graph, as they are stored.

        A runtime that cannot expose an observed tensor leaves it out. No state is kept from one run to the next.
        An output that is a sequence or a map is one array of its values, with its keys or its elements' shapes as
        text under `structure_name(output)`.
        """


class NodeTimes(dict[str, float]):
    """What `TimesNodes` may answer with, to say more than the times."""

    latency_us: float | None = None  # the median of whole inferences, with the profiler off
    compute_type: str | None = None
    warnings: Sequence[str] = ()


@runtime_checkable
class TimesNodes(Protocol):
    """What some sessions can do besides."""

    def node_times(self, feeds: Feeds) -> Mapping[str, float]:
        """Microseconds by the graph's node names, from a few profiled runs. Fused nodes are booked to one member.

        Empty where there is no real time to give, as on a simulator.
        """


class Stopwatch(Protocol):
    """A model that stays loaded on its target, in a process of its own, with its inputs in place."""

    @property
    def notes(self) -> Sequence[str]: ...

    @property
    def simulated(self) -> bool: ...

    @property
    def versions(self) -> Mapping[str, str]:
        """Of the runtime, where it runs."""

    def time(self, count: int = 1) -> Sequence[float]:
        """Microseconds for each of `count` inferences, by the target's clock. It uses no CPU between calls."""

    def outputs(self) -> Mapping[str, Array]:
        """As `Session.run` gives them."""


@runtime_checkable
class EndsWithProfile(Protocol):
    """What some stopwatches can do besides."""

    def end_with_profile(self, latency_us: float) -> Mapping[str, float]:
        """As `TimesNodes`, in the same process, given the median that it has timed. It cannot be used again."""


class Runtime(Protocol):
    """`feeds` are always of the inputs' stored types."""

    @property
    def name(self) -> str: ...

    @property
    def formats(self) -> Sequence[str]: ...

    @property
    def devices(self) -> Mapping[str, str]:
        """What follows the colon to ask for each kind of device that it knows: {"cpu": "cpu", "npu": "qnn"}."""

    def probe(self, target: Target) -> Probe:
        """Raises only if the target itself fails."""

    def open(self, model: Model, setup: Setup, observe: Sequence[str] = ()) -> AbstractContextManager[Session]:
        """Load a model, exposing `observe` with as little change to its kernels as can be.

        On the local target a Python runtime loads into the calling process, so that large tensors stay where they
        are. Call it under `runtimes.isolation.isolated`.
        """

    def measure(self, model: Model, setup: Setup, feeds: Feeds, plan: Plan) -> Measurement:
        """Load, warm up, time and profile, in a process of its own. `setup.timeout_s` bounds each step."""

    def stopwatch(self, model: Model, setup: Setup, feeds: Feeds) -> AbstractContextManager[Stopwatch]:
        """Load a model to be timed on demand, so that several can take turns."""


@runtime_checkable
class StatesComputeType(Protocol):
    """What some runtimes can tell besides."""

    def compute_dtype(self, device: str) -> str | None:
        """NumPy's name for the type in which a device computes a float32 model, or None to say nothing.

        `device` is what follows the colon in `--runtime`, or else `devices["cpu"]`.
        """


@dataclass(frozen=True)
class Script:
    """A runtime's part of a script that runs without bringup."""

    requirement: str  # what follows `pip install`
    code: str  # defines `run(model, inputs)`: from a path and a list of arrays to the first output. It may use `os`

    @classmethod
    def of(cls, requirement: str, *body: str) -> Script:
        return cls(requirement, "def run(model, inputs):\n" + indent("\n".join(body), "    ") + "\n")


@runtime_checkable
class WritesScripts(Protocol):
    """What some runtimes can do besides."""

    def script(self, setup: Setup) -> Script:
        """With the setup's device and options."""


@dataclass(frozen=True)
class Arithmetic:
    """How a runtime computes, beyond what the file declares. A session may have one, as its `arithmetic`."""

    dtype: str | None = None  # NumPy's name for the type of float activations. None for the file's own types
    # Before integer weights, how many float activations share an int8 scale. 0 if they stay float; None if not stated.
    activation_group: int | None = None
    guessed: bool = False
    without_vnni: bool = False  # it has been told not to use those instructions, whatever the CPU has


def expected_arithmetic(runtime: Runtime, device: str | None) -> Arithmetic:
    """Before a model is loaded. An accelerator of which the runtime says nothing is taken to compute in float16."""
    device = device or runtime.devices.get(CPU, "")
    if isinstance(runtime, StatesComputeType) and (stated := runtime.compute_dtype(device)):
        return Arithmetic(stated)
    kinds = {kind for kind, name in runtime.devices.items() if name.lower() == device.lower()}
    return Arithmetic("float16", guessed=True) if kinds and CPU not in kinds else Arithmetic()


@runtime_checkable
class StatesMemory(Protocol):
    """What some runtimes can tell besides. On the CPU they compute in the types that a file declares."""

    def weight_bytes(self, model: Model) -> int:
        """The most private memory that `open` takes for the model's weights."""


def expected_weight_bytes(runtime: Runtime, model: Model) -> int:
    """A runtime that says nothing is taken to read the weights, and then to pack them for its kernels."""
    return runtime.weight_bytes(model) if isinstance(runtime, StatesMemory) else 2 * model.size_bytes


def keeps_declared_types(runtime: Runtime) -> bool:
    return isinstance(runtime, StatesMemory)


@runtime_checkable
class StatesThreadSafety(Protocol):
    """What some runtimes can tell besides. The others are called from one thread only."""

    def is_thread_safe(self, setup: Setup) -> bool:
        """Whether separate sessions may load and run at once, each in any thread."""


class MissingDevice(UnavailableError):
    """The runtime starts, but the target has no such device. That is a status, `unavailable`, and no finding."""
