"""Fill the rows of one target, one cell at a time."""

from __future__ import annotations

import dataclasses
import math
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec.structs import replace

from bringup.accuracy.limits import parse_limits
from bringup.accuracy.tasks.registry import load_task
from bringup.core.errors import BringupError, InputError, NoRoomError, RunError, UnavailableError
from bringup.core.model import Model
from bringup.core.results.base import Failure
from bringup.core.results.bench import BenchRun
from bringup.core.results.matrix import Cell, Row, Settings
from bringup.core.tensor import Array
from bringup.formats.inputs.specs import shape_argument
from bringup.formats.models import is_precompiled, open_model
from bringup.formats.variant import variant_of, weight_bits
from bringup.jobs.matrix.agreement import Agreement, Purpose, judge_outputs, nudge, unusable_output
from bringup.jobs.matrix.baseline import Baseline, judge_speed
from bringup.jobs.matrix.discovery import FoundModel
from bringup.jobs.matrix.inputs import ModelInputs, inputs_for
from bringup.jobs.matrix.settings import device_spelling, plan_for, run_options_for
from bringup.jobs.triage import explain_failure
from bringup.runtimes.base import CPU, Measurement, Plan, Runtime, Setup
from bringup.runtimes.bench_run import run_once
from bringup.runtimes.registry import require_interface, runtime_label, runtimes_for
from bringup.runtimes.worker_client import MissingRuntime
from bringup.targets.base import Target
from bringup.targets.registry import typed_name

RETRIES = 2  # of a cell that seems slower than its baseline
NUDGES = 3  # one may happen to change nothing

_LOCATIONS = ("sdk", "sdk_folder", "program")  # options that say where a runtime is, which the CPU's cell needs too


@dataclass
class _RowState:
    """One model, and what its CPU cell gave once that is filled."""

    found: FoundModel
    row: Row  # without its cells
    model: Model
    inputs: ModelInputs
    cpu_outputs: Mapping[str, Array] = field(default_factory=dict)
    cpu: Cell | None = None


class RowMaker:
    """One target. It remembers what the target lacks, so that nothing is asked for twice."""

    def __init__(self, target: Target, settings: Settings, baseline: Baseline | None) -> None:
        self.versions: dict[str, str] = {}
        self._target = target
        self._settings = settings
        self._baseline = baseline
        self._plan = plan_for(settings)
        self._task = load_task(settings.task) if settings.task else None
        self._lacking: dict[tuple[str, str], Cell] = {}
        self._missing: MissingRuntime | None = None
        self._ran = False

    def check_something_ran(self) -> None:
        """A table with nothing in it for want of a runtime must not pass for a clean one."""
        if self._missing and not self._ran:
            raise self._missing

    def row(self, found: FoundModel) -> Row:
        row = Row(target=self._target.url, model=found.name, format=found.format, sha256=found.sha256)
        try:
            if found.problem:
                raise found.problem
            model = open_model(found.path)
            runtimes = runtimes_for(model, [spec.partition(":")[0] for spec in self._settings.runtimes])
            row = replace(row, runtime=runtimes[0].name if runtimes else None)
            row = replace(row, variant=variant_of(model), weight_bits=weight_bits(model))
            state = _RowState(found, row, model, inputs_for(model.graph, self._settings))
        except NoRoomError:
            raise
        except BringupError as error:
            return replace(row, cells=dict.fromkeys(self._settings.devices, _not_run(error, "reading")))
        cells = {device: self._first_available(state, runtimes, device) for device in self._settings.devices}
        shapes = {name: list(values.shape) for name, values in state.inputs.feeds.items()}
        used = (
            cell.runtime.partition(":")[0] for cell in (cells["npu"], *cells.values()) if cell.status != "unavailable"
        )
        return replace(
            row,
            runtime=next(used, row.runtime),
            input_shape=next(iter(shapes.values()), None),
            input_shapes=shapes,
            cells=cells,
            speedup=cells["npu"].speedup,
            notes=state.inputs.notes,
        )

    def _first_available(self, state: _RowState, runtimes: list[Runtime], device: str) -> Cell:
        if device != "npu" and is_precompiled(state.model):
            return Cell(status="unavailable", reason="it is compiled for the NPU alone")
        try:
            require_interface(state.model)
        except InputError as error:
            return Cell(status="unavailable", reason=error.cause, remedy=error.remedy)
        if device == CPU and not any(CPU in runtime.devices for runtime in runtimes):
            runtimes = runtimes_for(state.model)  # the chosen one is for an accelerator alone
        refusals = []
        for runtime in (runtime for runtime in runtimes if device in runtime.devices):
            cell = self._lacking.get((runtime.name, device)) or self._cell(state, runtime, device)
            if cell.status != "unavailable":
                return cell
            refusals.append(cell)
        reason = f"no installed runtime can run this {state.model.format} file on the {device.upper()}"
        # A runtime that started and found no device says more than one that is not installed.
        return min(refusals, key=lambda cell: not cell.runtime, default=Cell(status="unavailable", reason=reason))

    def _cell(self, state: _RowState, runtime: Runtime, device: str) -> Cell:
        setup = self._setup(state, runtime, device)
        label = runtime_label(runtime, setup.device)
        try:
            cell, measurement = min(
                self._attempts(state, runtime, device), key=lambda pair: pair[0].latency_us or math.inf
            )
        except InputError as error:
            if error.subject in ("--option", "--runtime") or isinstance(error, NoRoomError):
                raise
            return replace(_not_run(error, "preparing"), runtime=label)
        except UnavailableError as error:
            if isinstance(error, MissingRuntime):
                self._missing = self._missing or error
            elif runtime.probe(self._target).version is not None:
                raise  # the runtime is there, so the link or the board is at fault
            cell, measurement = _not_run(error, "start"), None
        if cell.status == "unavailable":
            self._lacking[runtime.name, device] = cell
        else:
            self._ran = True
        if measurement is None:
            return cell
        self.versions |= measurement.versions
        state.inputs.notes.extend(note for note in measurement.notes if note not in state.inputs.notes)
        cell = self._held_to_its_outputs(state, runtime, cell, measurement.outputs)
        if device == CPU:
            state.cpu, state.cpu_outputs = cell, measurement.outputs
            return cell
        return self._against_cpu(state, runtime, cell, measurement.outputs)

    def _attempts(self, state: _RowState, runtime: Runtime, device: str) -> Iterator[tuple[Cell, Measurement | None]]:
        """Load only ever adds time, so a slowdown has to show again before it is believed."""
        earlier = self._baseline and self._baseline.same_file(state.row, device)
        for _ in range(1 + RETRIES):
            run, measurement = run_once(
                runtime,
                state.model,
                self._setup(state, runtime, device),
                state.inputs.feeds,
                self._plan,
                explain_failure,
            )
            yield (cell := _from_run(run)), measurement
            if not earlier or judge_speed(earlier, cell) != "slower":
                return

    def _setup(self, state: _RowState, runtime: Runtime, device: str, *, exact: bool = False) -> Setup:
        settings, inputs = self._settings, state.inputs
        setup = run_options_for(settings, self._target.url).setup(
            self._target,
            device_spelling(settings, runtime, device),  # even the CPU, which is not every runtime's default
            shapes={name: values.shape for name, values in inputs.feeds.items()} if inputs.shapes else {},
            simulate=settings.simulate,
        )
        options = {key: value for key, value in setup.options.items() if device != CPU or key in _LOCATIONS}
        return dataclasses.replace(setup, exact=exact, options=options)

    def _held_to_its_outputs(
        self, state: _RowState, runtime: Runtime, cell: Cell, outputs: Mapping[str, Array]
    ) -> Cell:
        """Some programs hand back no outputs at all. One that did on the CPU has to on every device."""
        gave_them_on_cpu = state.cpu and state.cpu_outputs and state.cpu.runtime.partition(":")[0] == runtime.name
        if cell.status == "fallback" or not (outputs or gave_them_on_cpu):
            return cell
        complaint = unusable_output(state.model.graph, outputs)
        if complaint is None:
            return cell
        remedy = "check the model, and if it is not made for these inputs, give it real ones with --inputs"
        if state.cpu and state.cpu.status == "ok":
            remedy = self._compare_command(state, cell)
        reason = "; ".join(filter(None, [complaint, cell.reason]))
        return replace(cell, status="wrong", reason=reason, remedy=remedy, outputs_checked=True)

    def _against_cpu(self, state: _RowState, runtime: Runtime, cell: Cell, outputs: Mapping[str, Array]) -> Cell:
        if cell.status in ("fallback", "wrong"):
            return cell
        agreement = judge_outputs(
            state.model.graph, state.row.variant, state.cpu_outputs, outputs, purpose=self._purpose(state)
        )
        if agreement and agreement.complaint and CPU in runtime.devices:
            with suppress(RunError):
                agreement = self._excused(state, runtime, outputs) or agreement
        if agreement:
            sqnr = agreement.sqnr_db if math.isfinite(agreement.sqnr_db) else None
            warnings = [*cell.warnings, *filter(None, [agreement.warning])]
            cell = replace(cell, outputs_checked=True, sqnr_db=sqnr, doubt=agreement.warning, warnings=warnings)
        if agreement and agreement.complaint:
            reason = "; ".join(filter(None, [agreement.complaint, cell.reason]))
            return replace(cell, status="wrong", reason=reason, remedy=self._compare_command(state, cell))
        if cell.simulated or not (state.cpu and state.cpu.latency_us and cell.latency_us):
            return cell
        return replace(cell, speedup=state.cpu.latency_us / cell.latency_us)

    def _excused(self, state: _RowState, runtime: Runtime, outputs: Mapping[str, Array]) -> Agreement | None:
        """The CPU's own int8 kernels can saturate, and some models magnify every rounding, on any device."""
        graph, setup = state.model.graph, self._setup(state, runtime, CPU, exact=True)
        plan = Plan(runs=1, warmup=0, profile=False, keep_outputs=True)
        meant = runtime.measure(state.model, setup, state.inputs.feeds, plan).outputs
        second = judge_outputs(graph, state.row.variant, meant, outputs, purpose=self._purpose(state))
        warning = "the CPU's optimised kernels give other outputs, but an exact CPU run agrees with this device"
        for seed in range(NUDGES):
            if not second or not second.complaint:
                break
            feeds = nudge(graph, state.inputs.feeds, seed)
            nudged = runtime.measure(state.model, setup, feeds, plan).outputs if feeds else {}
            second = judge_outputs(graph, state.row.variant, meant, outputs, nudged, self._purpose(state))
            warning = (
                "its outputs are far from the CPU's, but this model is very sensitive to rounding; "
                "`bringup compare` can tell whether a layer is at fault"
            )
        return second._replace(warning=warning) if second and not second.complaint else None

    def _purpose(self, state: _RowState) -> Purpose:
        return Purpose(self._task, parse_limits(self._settings.limit), state.inputs.feeds, not state.inputs.paths)

    def _compare_command(self, state: _RowState, cell: Cell) -> str:
        settings, found = self._settings, state.found
        path, first = str(found.path), ""
        if found.archive:
            path = "unpacked/" + found.name.partition(f"{found.archive.name}/")[2]
            first = f"unpack {shlex.quote(str(found.archive))} into unpacked/, then run: "
        flags = [("--runtime", cell.runtime), ("--reference-runtime", state.cpu.runtime if state.cpu else "")]
        if not self._target.is_local:
            flags += [("--target", typed_name(self._target)), ("--ssh-config", settings.ssh_config or "")]
        flags += [("--python", settings.python or ""), ("--seed", str(settings.seed or ""))]
        flags += [("--inputs", given) for given in state.inputs.paths]
        flags += [("--task", settings.task or ""), *(("--limit", limit) for limit in settings.limit)]
        flags += [("--option", f"{key}={value}") for key, value in settings.options.items()]
        flags += [("--shape", shape_argument(name, shape)) for name, shape in state.inputs.shapes.items()]
        return first + shlex.join(
            ["bringup", "compare", path, path, *(word for flag in flags if flag[1] for word in flag)]
        )


def _from_run(run: BenchRun) -> Cell:
    latency = run.latency_us if run.status != "fallback" else None
    busy = [run.phases.get("init", 0), *run.warmup_us, *run.samples_us, run.phases.get("teardown", 0)]
    return Cell(
        status=run.status,
        latency_us=latency.typical if latency else None,
        reason=run.reason,
        remedy=run.remedy,
        runtime=run.runtime,
        simulated=run.simulated,
        interval=latency.interval if latency else None,
        samples_us=run.samples_us if latency else [],
        init_us=run.phases.get("init"),
        busy_us=sum(busy) or None,
        peak_memory_bytes=run.peak_memory_bytes,
        placement=run.placement,
        on_host=run.on_host,
        warnings=[] if run.simulated else run.warnings,
        failure=run.failure,
    )


def _not_run(error: BringupError, stage: str) -> Cell:
    if isinstance(error, UnavailableError):
        return Cell(status="unavailable", reason=error.cause, remedy=error.remedy)
    # One --weights could not serve a folder, so this command has none.
    remedy = "keep its weights beside it, under the same name" if "--weights" in error.remedy else error.remedy
    failure = Failure(stage=stage, cause=error.cause, remedy=remedy, log="\n".join([error.headline, *error.details]))
    return Cell(status="fail", reason=f"{stage}: {error.cause}", remedy=remedy, failure=failure)
