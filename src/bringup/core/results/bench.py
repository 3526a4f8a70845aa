"""The result of `bench`. Every time is in microseconds."""

from __future__ import annotations

from typing import Literal, TypeAlias

from bringup.core.results.base import Failure, Record, Result

RunStatus: TypeAlias = Literal["ok", "partial", "fallback", "wrong", "fail", "unavailable"]
FINDINGS: tuple[RunStatus, ...] = ("fallback", "wrong", "fail")

# How the warnings start that bear on the layers' times, and not on the latency.
ROUGH_LAYERS = "layer times are rough"
DOUBTFUL_RANKING = "noise could change the ranking of the layers"

# In the order of a report. Some phases contain others, so they are never added up.
PHASES = {
    "load": "Reading the model's file; for SNPE, only its metadata.",
    "deserialize": "Parsing the model and unpacking its weights.",
    "compose_graphs": "Describing the graph to the backend, node by node.",
    "finalize": "The backend compiling the graph for its device.",
    "create": "Making the model ready to run: optimising, compiling for the device, allocating buffers.",
    "create_networks": "Building the networks, of which a partitioned model has several. Part of create.",
    "rpc_init": "Start-up calls to the accelerator, with its own work. Part of create.",
    "snpe_accelerator_init": "SNPE preparing data for the accelerator. Part of rpc_init.",
    "accelerator_init": "Start-up work on the accelerator itself. Part of rpc_init.",
    "init": "All of start-up: it contains load, deserialize and create.",
    "first_inference": "The first inference, which is slowed by cold caches and lazy initialisation.",
    "total_inference": "One inference after warm-up, as the caller sees it, including passing inputs and outputs.",
    "forward_propagate": "The network alone, without passing inputs and outputs. Part of total_inference.",
    "rpc_execute": "The call to the accelerator and back. Part of forward_propagate.",
    "snpe_accelerator": "SNPE's code on the accelerator, with the network. Part of rpc_execute.",
    "accelerator": "The network on the accelerator itself. Part of rpc_execute.",
    "misc_accelerator": "Accelerator time that belongs to no layer. Part of accelerator.",
    "teardown": "Releasing the model and its device.",
}


class Latency(Record, frozen=True, kw_only=True):
    """A figure is None where a vendor's tool does not give it."""

    median: float | None = None
    mean: float | None = None
    min: float | None = None
    max: float | None = None
    p90: float | None = None
    p99: float | None = None
    interval: tuple[float, float] | None = None  # holds the true median with 95% confidence
    std: float | None = None
    count: int | None = None

    @property
    def typical(self) -> float | None:
        return self.mean if self.median is None else self.median


class LayerTime(Record, frozen=True, kw_only=True):
    name: str
    op: str = ""
    device: str = ""
    time_us: float | None = None  # None for a layer that is counted in cycles, which do not convert to time
    cycles: float | None = None
    min_us: float | None = None
    max_us: float | None = None
    kernel: str = ""  # the implementation that the runtime chose, where it says
    nodes: list[str] = []  # the file's nodes that it stands for, where they are known
    spread_us: tuple[float, float] | None = None  # the quartiles of the readings that `time_us` is the mean of
    stalls: int = 0  # readings that were left out
    compute_type: str | None = None  # NumPy's name for it, where the runtime says


class HostNode(Record, frozen=True, kw_only=True):
    """A node that stayed on the CPU, though an accelerator was asked for."""

    name: str
    op: str = ""
    reason: str = ""


class Conditions(Record, frozen=True, kw_only=True):
    """The target's state around a run. What it does not expose is missing."""

    temperatures_c: dict[str, float] = {}
    clocks_mhz: dict[str, float] = {}
    clock_limits_mhz: dict[str, float] = {}
    governor: str | None = None


class Moment(Record, frozen=True, kw_only=True):
    """A stretch of a sustained run. The sensors were read as its last inference ended."""

    time_s: float  # since the timing began
    latency_us: float  # the median
    throughput_per_s: float
    temperatures_c: dict[str, float] = {}
    clocks_mhz: dict[str, float] = {}
    power_w: float | None = None


class Generation(Record, frozen=True, kw_only=True):
    """Medians over the repeats, of the time in the model's own calls."""

    first_token_us: float  # for reading the prompt
    tokens_per_s: float  # after the first token
    prompt_tokens: int
    steps: int
    repeats: int


class BenchRun(Record, frozen=True, kw_only=True):
    target: str
    runtime: str
    status: RunStatus = "ok"  # as in `matrix`, but outputs are not checked, so it is never "wrong"
    reason: str | None = None  # for any status but "ok"
    remedy: str = ""
    device: str = "cpu"  # the kind that was asked for
    simulated: bool = False  # then no time here is a device's
    threads: int | None = None
    phases: dict[str, float] = {}  # by name. Some contain others, so they are never added up
    phase_ranges: dict[str, tuple[float, float]] = {}  # least and most, where each run started the program anew
    latency_us: Latency | None = None
    samples_us: list[float] = []  # every counted inference, in order; thinned evenly beyond a million
    warmup_us: list[float] = []
    layers: list[LayerTime] = []
    profiled_total_us: float | None = None  # the layers' times plus `unattributed_us`
    unattributed_us: float | None = None  # the part of a profiled inference that belongs to no layer
    unattributed_reason: str = ""
    profiling_cost_us: float | None = None  # how much longer an inference took with the profiler on
    placement: dict[str, int] = {}  # the count of nodes on each device, as the runtime gives it
    on_host: list[HostNode] = []
    peak_memory_bytes: int | None = None  # of the whole process, without an accelerator's own buffers
    before: Conditions | None = None
    after: Conditions | None = None
    warnings: list[str] = []
    failure: Failure | None = None
    compute_type: str | None = None  # NumPy's name for the type that the runtime computed in
    between_layers_us: float | None = None  # of `unattributed_us`: from the layers' sum to `forward_propagate`
    handling_us: float | None = None  # the rest of it: from there to `total_inference`
    model: str = ""
    setting: str = ""  # what sets it apart from the other runs of a sweep, but for its runtime
    input_shapes: dict[str, list[int]] = {}
    options: dict[str, str] = {}
    concurrency: int = 1
    throughput_per_s: float | None = None  # inferences finished in a second, by all requests together
    model_memory_bytes: int | None = None  # the peak, less what the process held before it loaded the model
    energy_uj: float | None = None  # for one inference: all that `energy_sensor` saw, idle power included
    energy_sensor: str | None = None
    energy_by_sensor_uj: dict[str, float] = {}  # some contain others, so they are never added up
    generation: Generation | None = None
    timeline: list[Moment] = []  # of a sustained run, in at most 600 points
    within_max_latency: bool | None = None  # None without that gate; False too where there is no time to check

    @property
    def title(self) -> str:
        return f"{self.runtime} {self.setting}".strip()


class BenchResult(Result, frozen=True, kw_only=True, tag="bench"):
    model: str = ""
    inputs: str = ""  # where the values came from
    input_shapes: dict[str, list[int]] = {}
    asked: dict[str, str] | None = None  # threads, option, env and cpus, where given; None if they were not recorded
    runs: list[BenchRun] = []
    settings: list[tuple[str, str]] = []  # of an snpe_bench config, as its CSV lists them
    max_latency_us: float | None = None
    interleaved: bool = False  # whether all its runs took turns

    @property
    def has_finding(self) -> bool:
        return any(run.status in FINDINGS or run.within_max_latency is False for run in self.runs)
