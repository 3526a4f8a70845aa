"""What snpe-net-run and qnn-net-run share: a list of raw inputs in, folders of raw outputs and a profile out."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from bringup.core.errors import RunError, UnavailableError
from bringup.core.graph import Graph, TensorInfo
from bringup.core.model import Model
from bringup.core.results.base import Failure
from bringup.core.scratch import scratch_folder
from bringup.core.tensor import Array, Feeds
from bringup.formats.qualcomm.description import require_description
from bringup.formats.qualcomm.outputs import raw_files, read_floats, spelled_as
from bringup.formats.timings.report import ToolReport
from bringup.runtimes.base import CPU, Measurement, MissingDevice, Plan, Probe, Setup
from bringup.runtimes.programs.program import Output, Program, counted_option, extra_arguments
from bringup.runtimes.programs.reports import merged, to_measurement, with_outputs, with_profile
from bringup.runtimes.programs.toolkit import Toolkit
from bringup.targets.base import Target

STARTS = 10
INFERENCES = 20  # in each start
INPUT_LIST = "inputs.txt"


class NetRunRuntime(ABC):
    name: str
    formats: Sequence[str]
    devices: Mapping[str, str]
    toolkit: Toolkit

    @abstractmethod
    def kind(self, device: str | None) -> str:
        """The kind of device that the text after the colon asks for."""

    @abstractmethod
    def arguments(self, model_format: str, file: str, setup: Setup) -> list[str]:
        """Those that name the model and its device."""

    def simulates(self, setup: Setup) -> bool:
        return False

    def list_header(self, graph: Graph) -> list[str]:
        return []

    def compute_dtype(self, device: str) -> str | None:
        return None if device.lower().startswith(CPU) else "float16"

    def probe(self, target: Target) -> Probe:
        try:
            build = self.toolkit.find(Setup(target))
        except UnavailableError as error:
            target.run(["true"])  # raises if it is the link that failed
            return Probe(problem=error.cause, remedy=error.remedy)
        found = " ".join(target.facts().accelerators)
        present = {CPU: True, "gpu": "Adreno" in found, "npu": "Hexagon" in found}
        simulated = [device for device in self.devices.values() if self.simulates(Setup(target, device))]
        devices = [device for kind, device in self.devices.items() if present[kind] or device in simulated]
        return Probe(build.version, devices, simulated)

    @contextmanager
    def deploy(self, model: Model, setup: Setup, *, hexagon: bool | None = None) -> Iterator[Deployed]:
        """Put the program and the model on the target."""
        hexagon = self.kind(setup.device) not in (CPU, "gpu") if hexagon is None else hexagon
        build = self.toolkit.find(setup, hexagon=hexagon)
        with setup.target.workspace() as work:
            program = self.toolkit.install(setup, build, work, hexagon=hexagon)
            # A name that starts with a dash would pass for a flag.
            file = model.path.name.lstrip("-") or "model"
            setup.target.push(model.path, f"{work}/model/{file}")
            yield Deployed(self, model, setup, program, f"{work}/model", file, {self.name: build.version})

    @contextmanager
    def open(self, model: Model, setup: Setup, observe: Sequence[str] = ()) -> Iterator[Deployed]:
        require_description(model)
        with self.deploy(model, setup) as deployed:
            yield replace(deployed, observe=observe)

    @contextmanager
    def stopwatch(self, model: Model, setup: Setup, feeds: Feeds) -> Iterator[Deployed]:
        require_description(model)
        inferences = counted_option(setup, "inferences", INFERENCES, 100_000)
        with self.deploy(model, setup) as deployed:
            self.toolkit.check_viewer(setup)
            deployed.bind(feeds, 1 if deployed.simulated else inferences)
            yield deployed

    def measure(self, model: Model, setup: Setup, feeds: Feeds, plan: Plan) -> Measurement:
        if self.simulates(setup) and not setup.simulate:
            self.toolkit.find(setup)  # without an SDK there is no simulator either
            remedy = "name a board with --target, or use --simulate"
            raise MissingDevice("the target does not have this device, only a simulator of it", remedy=remedy)
        kind = self.kind(setup.device)
        with self.stopwatch(model, setup, feeds) as deployed:
            _, first = deployed.profile("basic", watch_memory=True)  # it also warms the caches, so it is not counted
            starts = [deployed.profile("basic")[0] for _ in range(plan.runs or (2 if deployed.simulated else STARTS))]
            measurement = replace(to_measurement(merged(starts), kind, model.graph), notes=deployed.notes)
            measurement = with_outputs(measurement, deployed.read_outputs) if plan.keep_outputs else measurement
            notes = list(measurement.notes)
            if plan.profile or (kind != CPU and not measurement.placement):  # only the layers tell where they ran
                try:
                    profiled = to_measurement(deployed.profile("detailed")[0], kind, model.graph)
                    placed = replace(measurement, placement=profiled.placement)
                    measurement = with_profile(measurement, profiled, deployed.inferences) if plan.profile else placed
                except RunError as error:
                    notes.append(f"The detailed profile failed, which does not affect the latency: {error.cause}")
        if deployed.inferences > 1:
            notes.append(
                f"{self.toolkit.runner} reports only means, so each sample is the mean of {deployed.inferences} "
                "inferences in one start of it, the cold first one included (--option inferences=N)."
            )
        return replace(
            measurement,
            peak_memory_bytes=first.peak_memory_bytes,
            simulated=deployed.simulated,
            notes=notes,
            log=first.log,
        )


@dataclass
class Deployed:
    """A model on its target: a `Session`, and a `Stopwatch` once its inputs are bound."""

    runtime: NetRunRuntime
    model: Model
    setup: Setup
    program: Program
    folder: str
    file: str
    versions: Mapping[str, str]
    observe: Sequence[str] = ()
    input_list: str = INPUT_LIST
    inferences: int = 1
    flags: Sequence[str] = ()
    unwritten: int = 0  # of the observed tensors

    @property
    def simulated(self) -> bool:
        return self.runtime.simulates(self.setup)

    @property
    def notes(self) -> list[str]:
        notes = []
        if self.simulated:
            notes.append(f"{self.runtime.name} ran on the SDK's simulator, since the target has no such device.")
        if self.model.native and self.model.native.from_user:
            source = self.model.native.described_by
            notes.append(f"The model is described by {source}, of which the runtime checks only the sizes.")
        if self.unwritten:
            notes.append(f"{self.program.name} wrote no file for {self.unwritten} tensors, as happens in fused layers.")
        is_float = not any(info.quantization for info in self.model.graph.tensors.values())
        if self.observe and is_float and self.runtime.kind(self.setup.device) in ("dsp", "aip"):
            notes.append("Older DSPs quantise a float DLC as they load it; on one of those, use --precision int8.")
        return notes

    def bind(self, feeds: Feeds, inferences: int) -> None:
        """Inputs travel as float32, unless one holds integers that stand for themselves."""
        inputs = [self.model.graph.info(name) for name in self.model.graph.inputs]
        native = any(feeds[info.name].dtype.kind in "iub" and not info.quantization for info in inputs)
        entries = [f"{info.name}:=" * (len(inputs) > 1) + f"input{index}.raw" for index, info in enumerate(inputs)]
        with scratch_folder() as staging:
            for index, info in enumerate(inputs):
                values = feeds[info.name]
                if not native:
                    values = (info.quantization.decode(values) if info.quantization else values).astype("<f4")
                values.tofile(staging / f"input{index}.raw")
            lines = [*self.runtime.list_header(self.model.graph), *[" ".join(entries)] * inferences]
            Path(staging, INPUT_LIST).write_text("\n".join(lines) + "\n", encoding="utf-8")
            self.setup.target.push(staging, self.folder)
        self.inferences, self.flags = inferences, ["--use_native_input_files"] * native

    def start(self, *flags: str, stage: str = "inference", watch_memory: bool = False) -> Output:
        self.setup.target.run(["rm", "-rf", f"{self.folder}/output"])
        arguments = [
            *self.runtime.arguments(self.model.format, self.file, self.setup),
            *("--input_list", self.input_list, "--output_dir", "output", *self.flags, *flags),
            *("--perf_profile", self.setup.options.get("perf_profile", "high_performance")),
            *extra_arguments(self.setup),
        ]
        return self.program.run(arguments, self.folder, stage=stage, watch_memory=watch_memory)

    def profile(self, level: str, *, watch_memory: bool = False, keep: Path | None = None) -> tuple[ToolReport, Output]:
        output = self.start("--profiling_level", level, watch_memory=watch_memory)
        return self.runtime.toolkit.read_log(self.setup, f"{self.folder}/output", output.log, keep), output

    def run(self, feeds: Feeds) -> dict[str, Array]:
        self.bind(feeds, 1)
        self.start(*["--debug"] * bool(set(self.observe) - set(self.model.graph.outputs)))
        return self.read_outputs()

    def time(self, count: int = 1) -> list[float]:
        return [self.profile("basic")[0].phases["total_inference"] for _ in range(count)]

    def outputs(self) -> dict[str, Array]:
        self.start()
        return self.read_outputs()

    def read_outputs(self) -> dict[str, Array]:
        graph, first = self.model.graph, f"{self.folder}/output/Result_0"
        wanted = list(dict.fromkeys([*graph.outputs, *self.observe]))
        with scratch_folder() as scratch:
            if self.setup.target.run(["test", "-d", first]).status == 0:
                self.setup.target.pull(first, scratch)
            files = spelled_as(raw_files(scratch), [*wanted, *graph.producers])
            if len(files) == len(wanted) == 1:  # a description may call it something else
                files = dict(zip(wanted, files.values(), strict=True))
            if missing := [name for name in graph.outputs if name not in files]:
                cause = f"{self.program.name} wrote no file for the output {missing[0]!r}"
                raise RunError(Failure(stage="inference", cause=cause, remedy="check the model's description"))
            self.unwritten = len(set(wanted) - set(files))
            return {name: _as_stored(read_floats(files[name]), graph.info(name)) for name in wanted if name in files}


def _as_stored(values: Array, info: TensorInfo) -> Array:
    shape = [size for size in info.shape or () if isinstance(size, int)]
    values = np.array(values).reshape(shape if info.shape is not None and np.prod(shape) == values.size else -1)
    if info.quantization and info.dtype:
        return info.quantization.encode(values, info.dtype)
    is_exact = (info.dtype or "").startswith("float") or np.array_equal(values, np.rint(values))
    return values.astype(info.dtype) if info.dtype and is_exact else values
