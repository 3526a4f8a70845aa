"""LiteRT's benchmark_model program, for boards with no Python."""

from __future__ import annotations

import math
import os
import platform
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from bringup.core.errors import RunError, UnavailableError
from bringup.core.model import Model
from bringup.core.results.base import Failure
from bringup.core.scratch import scratch_folder
from bringup.core.tensor import Array, Feeds
from bringup.formats.models import build_model
from bringup.formats.timings import benchmark_model as log_format
from bringup.formats.timings.report import ToolReport
from bringup.runtimes.base import CPU, Measurement, MissingDevice, Plan, Probe, Setup
from bringup.runtimes.programs.program import UNKNOWN_VERSION, Output, Program, check_device, extra_arguments, installed
from bringup.runtimes.programs.reports import parsed, to_measurement, with_outputs, with_profile
from bringup.targets.base import Target

NAME = "benchmark_model"
VARIABLE = "BRINGUP_BENCHMARK_MODEL"
LEAST_RUNS = 10

_USUAL_PLACES = (f"/usr/bin/tensorflow-lite*/examples/{NAME}", f"/data/local/tmp/*{NAME}")
_OWN_OPTIONS = ("program", "args", "sdk", "sdk_folder")  # the others go to an external delegate
_DEVICES = {
    "cpu": (CPU, []),
    "xnnpack": (CPU, ["--use_xnnpack=true"]),
    "builtin": (CPU, ["--use_xnnpack=false"]),
    "gpu": ("gpu", ["--use_gpu=true"]),
    "nnapi": ("npu", ["--use_nnapi=true"]),
    "hexagon": ("dsp", ["--use_hexagon=true"]),
    "qnn": ("npu", ["--external_delegate_path=libQnnTFLiteDelegate.so"]),
}
_NO_DELEGATE = re.compile(r"(?i)(could not (create|load)|failed to load|unable to load).{0,80}(delegate|library).*")


class BenchmarkModel:
    name = NAME
    formats = ("tflite",)
    devices = {CPU: CPU, "gpu": "gpu", "npu": "qnn"}  # noqa: RUF012

    def compute_dtype(self, device: str) -> str | None:
        return None if device.lower().startswith((CPU, "xnnpack", "builtin")) else "float16"

    def probe(self, target: Target) -> Probe:
        try:
            _find(Setup(target))
        except UnavailableError as error:
            target.run(["true"])  # raises if it is the link that failed
            return Probe(problem=error.cause, remedy=error.remedy)
        found = " ".join(target.facts().accelerators)
        return Probe(UNKNOWN_VERSION, [CPU, *["gpu"] * ("GPU" in found), *["qnn"] * ("Hexagon" in found)])

    @contextmanager
    def open(self, model: Model, setup: Setup, observe: Sequence[str] = ()) -> Iterator[Deployed]:
        graph = model.graph
        # Its outputs come in one file with no sizes, so only tensors of a known size can be among them.
        extra = [name for name in dict.fromkeys(observe) if name not in graph.outputs and _byte_count(model, name)]
        model = build_model(model, replace(graph, outputs=(*graph.outputs, *extra))) if extra else model
        kind, flags = _delegate(setup)
        found = _find(setup)
        with setup.target.workspace() as work, scratch_folder() as staging:
            if isinstance(found, Path):
                setup.target.push(found, f"{work}/{NAME}")
                setup.target.run(["chmod", "+x", f"{work}/{NAME}"])  # a download has no execute bit
            file = model.path
            if model.content is not None:
                (file := staging / "model.tflite").write_bytes(model.content)
            setup.target.push(file, f"{work}/model.tflite")
            remedy = f"name a build of it for this board in ${VARIABLE}"
            program = Program(setup, found if isinstance(found, str) else f"{work}/{NAME}", remedy=remedy)
            yield Deployed(model, setup, program, work, kind, flags)

    @contextmanager
    def stopwatch(self, model: Model, setup: Setup, feeds: Feeds) -> Iterator[Deployed]:
        with self.open(model, setup) as deployed:
            deployed.bind(feeds)
            yield deployed

    def measure(self, model: Model, setup: Setup, feeds: Feeds, plan: Plan) -> Measurement:
        warmup = [] if plan.warmup is None else [f"--warmup_runs={plan.warmup}", "--warmup_min_secs=0"]
        with self.stopwatch(model, setup, feeds) as deployed:
            report, output = deployed.report(
                *warmup, *_length(plan.runs or LEAST_RUNS, 0 if plan.runs else plan.budget_s)
            )
            measurement = replace(to_measurement(report, deployed.kind), log=output.log)
            if plan.profile:
                flags = ["--enable_op_profiling=true", *_length(3, plan.budget_s / 3)]
                try:
                    profile, output = deployed.report(*flags, watch_memory=True)
                except RunError as error:
                    note = f"The runtime's profiler failed, which does not affect the latency: {error.cause}"
                    measurement = replace(measurement, notes=[*measurement.notes, note])
                else:
                    count = (profile.latency and profile.latency.count) or 1
                    measurement = with_profile(measurement, to_measurement(profile, deployed.kind, model.graph), count)
            # It reports a peak only if asked to, and ours can miss one at the very end.
            peak = max(output.peak_memory_bytes or 0, report.peak_memory_bytes or 0) or None
            if deployed.kind != CPU and not measurement.placement:
                note = f"{NAME} did not say how many nodes the delegate took, so some may have run on the CPU."
                measurement = replace(measurement, notes=[*measurement.notes, note])
            measurement = replace(measurement, peak_memory_bytes=peak)
            return with_outputs(measurement, deployed.outputs) if plan.keep_outputs else measurement


@dataclass
class Deployed:
    """A model on its target: a `Session`, and a `Stopwatch` once its inputs are bound."""

    model: Model
    setup: Setup
    program: Program
    folder: str
    kind: str
    flags: Sequence[str]
    input_flags: Sequence[str] = ()
    notes: Sequence[str] = ()
    simulated: bool = False
    versions: Mapping[str, str] = field(default_factory=dict)  # it prints none

    def bind(self, feeds: Feeds) -> None:
        inputs = [feeds[name] for name in self.model.graph.inputs]
        # It takes inputs by position, and its releases disagree on how to escape a name.
        names = [
            name if re.fullmatch(r"[\w./]+", name) else f"input{index}"
            for index, name in enumerate(self.model.graph.inputs)
        ]
        with scratch_folder() as staging:
            for index, values in enumerate(inputs):
                values.tofile(staging / f"input{index}.raw")
            self.setup.target.push(staging, self.folder)
        self.input_flags = [
            f"--input_layer={','.join(names)}",
            f"--input_layer_shape={':'.join(','.join(map(str, values.shape or (1,))) for values in inputs)}",
            f"--input_layer_value_files={','.join(f'{name}:input{index}.raw' for index, name in enumerate(names))}",
        ]

    def report(self, *flags: str, watch_memory: bool = False) -> tuple[ToolReport, Output]:
        threads = [f"--num_threads={self.setup.threads}"] if self.setup.threads else []
        arguments = ["--graph=model.tflite", *self.input_flags, *self.flags, *threads, *flags]
        arguments += extra_arguments(self.setup)
        output = self.program.run(arguments, self.folder, stage="inference", watch_memory=watch_memory)
        report = parsed(log_format.parse, output.log, NAME)
        if self.kind != CPU and not set(report.nodes) - {CPU}:
            if missing := _NO_DELEGATE.search(output.log):
                raise MissingDevice(
                    missing[0][:200], subject=self.setup.target.url, remedy="install the delegate there"
                )
            self.notes = [f"With {NAME}:{self.setup.device}, the model ran on the CPU."] if report.nodes else []
        return report, output

    def run(self, feeds: Feeds) -> dict[str, Array]:
        self.bind(feeds)
        return self.outputs()

    def time(self, count: int = 1) -> list[float]:
        return [self.report(*_length(LEAST_RUNS, 0))[0].phases["total_inference"] for _ in range(count)]

    def outputs(self) -> dict[str, Array]:
        graph, file = self.model.graph, f"{self.folder}/outputs.raw"
        self.report("--warmup_runs=0", "--warmup_min_secs=0", *_length(1, 0), "--output_filepath=outputs.raw")
        content = self.setup.target.run(["cat", file], timeout_s=self.setup.timeout_s).stdout
        sizes = [_byte_count(self.model, name) for name in graph.outputs]
        if len(content) != sum(sizes):
            cause = f"{NAME} wrote {len(content):,} bytes of outputs, where the model declares {sum(sizes):,}"
            remedy = "it needs --output_filepath, which old builds lack, and outputs of fixed shapes"
            raise RunError(Failure(stage="inference", cause=cause, remedy=remedy))
        outputs, offset = {}, 0
        for name, size in zip(graph.outputs, sizes, strict=True):
            values = np.frombuffer(content[offset : offset + size], graph.info(name).dtype)
            outputs[name], offset = values.reshape(_shape(self.model, name)), offset + size
        return outputs


def _find(setup: Setup) -> Path | str:
    """A file here, to be pushed, or else a path on the target."""
    target, named = setup.target, setup.options.get("program") or os.environ.get(VARIABLE)
    if named and os.path.isfile(named):
        return Path(named)
    if own := installed(target, named or NAME, *(() if named else _USUAL_PLACES)):
        return own
    if not named and (here := shutil.which(NAME)) and target.facts().architecture == platform.machine():
        return Path(here)
    remedy = f"download LiteRT's build of it for {target.facts().architecture}, and name that file in ${VARIABLE}"
    raise UnavailableError(f"there is no {named or NAME}, here or on the target", subject=target.url, remedy=remedy)


def _delegate(setup: Setup) -> tuple[str, list[str]]:
    """The kind of device, and the flags that ask for it. A library's name asks for an external delegate."""
    device = "builtin" if setup.exact and setup.device in (None, CPU) else setup.device or CPU
    if re.search(r"\.so(\.|$)", device):
        kind, flags = "npu", [f"--external_delegate_path={device}"]
    else:
        check_device(NAME, device := device.lower(), _DEVICES)
        kind, flags = _DEVICES[device]
    if any("external" in flag for flag in flags):
        options = {"backend_type": "htp"} if device == "qnn" else {}
        options |= {key: value for key, value in setup.options.items() if key not in _OWN_OPTIONS}
        kind = options["backend_type"] if options.get("backend_type") in ("gpu", "dsp") else kind
        listed = ";".join(f"{key}:{value}" for key, value in options.items())
        flags = [*flags, *[f"--external_delegate_options={listed}"] * bool(options)]
    return kind, flags


def _length(runs: int, seconds: float) -> list[str]:
    """Both are least amounts."""
    return [f"--num_runs={runs}", f"--min_secs={seconds:g}"]


def _shape(model: Model, name: str) -> list[int]:
    return [size if isinstance(size, int) else 1 for size in model.graph.info(name).shape or ()]


def _byte_count(model: Model, name: str) -> int:
    info = model.graph.info(name)
    return (
        math.prod(_shape(model, name)) * np.dtype(info.dtype).itemsize if info.dtype and info.shape is not None else 0
    )


RUNTIME = BenchmarkModel()
