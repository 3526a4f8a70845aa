"""Models, runtimes, options and threads as subjects. Each stays loaded in its own process, and they take turns."""

from __future__ import annotations

import math
import shlex
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import compress, product
from statistics import median
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from bringup.accuracy import precision
from bringup.accuracy.limits import parse_limits
from bringup.accuracy.tasks.base import Sample, Task
from bringup.accuracy.tasks.choice import choose_tasks
from bringup.accuracy.tasks.registry import is_function, load_task
from bringup.core.errors import InputError, RunError
from bringup.core.model import Model
from bringup.core.results.base import Failure
from bringup.core.results.speedup import Cell, Experiment, Trial, Variant
from bringup.core.tensor import Array, Tensor
from bringup.formats.inputs import Samples, feeds_for, open_inputs
from bringup.formats.inputs.opening import without_image_flags
from bringup.formats.inputs.specs import input_specs, shape_argument
from bringup.formats.inputs.tokens import cache_outputs
from bringup.formats.models import open_model
from bringup.jobs.speedup.model_outputs import ModelCheck
from bringup.jobs.speedup.settings import locate, run_options_for
from bringup.jobs.speedup.subject import PreparedVariants, Timing, failed
from bringup.results.provenance import identify
from bringup.runtimes.base import Runtime, Setup, Stopwatch
from bringup.runtimes.options import launch_applied
from bringup.runtimes.registry import find_runtime, runtime_label
from bringup.targets import Target

AIM_US = 10_000
MAX_LOOPS = 1000


class ModelVariant(NamedTuple):
    name: str
    model: Model
    runtime: Runtime
    setup: Setup


@runtime_checkable
class _TakesFeeds(Protocol):
    """A stopwatch that is a session too. Any other is loaded anew for each sample."""

    def run(self, feeds: Mapping[str, Array]) -> Mapping[str, Array]: ...


class Models:
    def __init__(self, experiment: Experiment, target: Target) -> None:
        if experiment.clock not in (None, "wall"):
            raise InputError("models are timed by the wall clock only", subject="clock", remedy="leave it out")
        self._experiment = experiment
        self._task, self._limits = _named_task(experiment), parse_limits(experiment.limit)
        opened = {name: open_model(locate(experiment, name)) for name in experiment.models}
        self._model_variants = list(_combinations(experiment, opened, target))
        self.variants = [Variant(name=each.name, size_bytes=each.model.size_bytes) for each in self._model_variants]

        self.datasets = experiment.datasets or [""]
        self._samples = [self._open_inputs(name, self._model_variants[0].model) for name in self.datasets]
        self.notes = [
            without_image_flags(note) for samples in self._samples for note in samples.notes[samples.random :]
        ]
        self.versions: dict[str, str] = {}
        self.sources = [
            *(identify("model", path, hashed=True) for model in opened.values() for path in model.files),
            *(identify("inputs", path, hashed=True) for samples in self._samples for path in samples.paths),
        ]

    @contextmanager
    def prepare(self, dataset: int, loops: int | None) -> Iterator[PreparedVariants]:
        watches: dict[int, Stopwatch] = {}
        cells = [Cell() for _ in self._model_variants]
        with ExitStack() as stack:
            for index, variant in enumerate(self._model_variants):
                try:
                    watch = _loaded(stack, variant, self._timed_feeds(variant.model, dataset))
                    watch.outputs()  # the first inference is no measure of the others
                    loops = loops or min(MAX_LOOPS, math.ceil(AIM_US / max(min(watch.time(2)), 1)))
                except RunError as error:
                    cells[index] = failed(error.failure)
                    continue
                watches[index] = watch
                self.notes += watch.notes
                self.versions |= watch.versions
            if self._experiment.check and watches:
                for index, cell in self._checked(watches, self._samples[dataset]).items():
                    cells[index] = cell
            yield _Turns(Trial(dataset=self.datasets[dataset], loops=loops or 1, cells=cells), watches)

    def _open_inputs(self, name: str, model: Model) -> Samples:
        experiment = self._experiment
        inputs, count = locate(experiment, name) if name else None, experiment.samples if experiment.check else 1
        return open_inputs(inputs, model.graph, shapes=experiment.shapes or None, samples=count)

    def _feeds(self, model: Model, sample: Mapping[str, Array]) -> dict[str, Array] | None:
        """None if the model takes other inputs than the first one."""
        try:
            return feeds_for(model.graph, sample, source=self._model_variants[0].model.graph)
        except InputError:
            return None

    def _timed_feeds(self, model: Model, dataset: int) -> dict[str, Array]:
        feeds = self._feeds(model, self._samples[dataset][0])
        return feeds_for(model.graph, self._open_inputs(self.datasets[dataset], model)[0]) if feeds is None else feeds

    def _checked(self, watches: Mapping[int, Stopwatch], samples: Samples) -> dict[int, Cell]:
        """The first variant that loaded is the baseline. The timed sample comes last, so that it stays in place."""
        variants, tolerance = self._model_variants, self._experiment.tolerance
        baseline = next(iter(watches))
        model = variants[baseline].model
        tasks = choose_tasks(self._task, model.graph, model.graph.outputs)
        caches = set(cache_outputs(model.graph, input_specs(model.graph)).values())
        checks = {
            index: ModelCheck(
                _coarsest(variants[baseline], variants[index]),
                tolerance,
                tasks,
                self._limits,
                random=samples.random,
                caches=caches,
                compare_command=self._compare_command(variants[baseline], variants[index], samples),
            )
            for index in watches
        }
        ended: dict[int, Cell] = {}
        for number in reversed(range(len(samples))):
            outputs = {index: self._outputs(index, watches[index], samples, number) for index in watches.keys() - ended}
            ended |= {index: found for index, found in outputs.items() if isinstance(found, Cell)}
            expected = outputs[baseline]
            if isinstance(expected, Cell):
                return dict.fromkeys(watches, Cell(unchecked="the baseline did not run on every sample")) | ended
            sample = Sample(number, self._feeds(model, samples[number]) or {})
            for index, found in outputs.items():
                if not isinstance(found, Cell):
                    checks[index].add(sample, expected, found)
        return {index: ended.get(index) or check.cell() for index, check in checks.items()}

    def _compare_command(self, baseline: ModelVariant, variant: ModelVariant, samples: Samples) -> str:
        experiment = self._experiment
        flags = [
            *(("--inputs", str(path)) for path in samples.paths),
            *(("--shape", shape_argument(name, sizes)) for name, sizes in experiment.shapes.items()),
            ("--runtime", runtime_label(variant.runtime, variant.setup.device)),
            *(("--option", f"{key}={value}") for key, value in variant.setup.options.items()),
            ("--target", "" if experiment.target == "local" else experiment.target),
            ("--ssh-config", experiment.ssh_config or ""),
        ]
        models = (str(one.model.path) for one in (baseline, variant))
        return shlex.join(["bringup", "compare", *models, *(word for flag in flags if flag[1] for word in flag)])

    def _outputs(self, index: int, watch: Stopwatch, samples: Samples, number: int) -> dict[str, Tensor] | Cell:
        """Or the cell of a variant that cannot be checked any further."""
        variant = self._model_variants[index]
        feeds = self._feeds(variant.model, samples[number])
        if feeds is None:
            return Cell(unchecked="its inputs differ from the baseline's")
        try:
            with ExitStack() as stack:
                if number and isinstance(watch, _TakesFeeds):
                    return _as_tensors(variant.model, watch.run(feeds))
                return _as_tensors(variant.model, (_loaded(stack, variant, feeds) if number else watch).outputs())
        except RunError as error:
            return failed(error.failure)


def _named_task(experiment: Experiment) -> Task | None:
    if not (name := experiment.task):
        return None
    return load_task(str(locate(experiment, name)) if is_function(name) else name)


def _loaded(stack: ExitStack, variant: ModelVariant, feeds: Mapping[str, Array]) -> Stopwatch:
    with launch_applied(variant.runtime, variant.setup.target):
        watch = stack.enter_context(variant.runtime.stopwatch(variant.model, variant.setup, feeds))
    if watch.simulated:
        cause = "the target has only a simulator of that device, whose times say nothing about the device's"
        raise RunError(Failure(stage="create", cause=cause, remedy="name a board with --target"))
    return watch


class _Turns(NamedTuple):
    trial: Trial
    watches: Mapping[int, Stopwatch]

    def run(self, variant: int, placement: int, padding: int) -> Timing | Failure:
        try:
            time_us = median(self.watches[variant].time(self.trial.loops))
        except RunError as error:
            return error.failure
        return Timing(time_us) if time_us > 0 else Failure(stage="inference", cause="the runtime reported no time")


def _combinations(experiment: Experiment, models: Mapping[str, Model], target: Target) -> Iterator[ModelVariant]:
    """Each model on each runtime, with each thread count and each value of an option, named by whatever varies."""
    specs: list[str | None] = [*experiment.runtimes]
    counts: list[int | None] = [*experiment.threads]
    choices = [[(key, value) for value in values] for key, values in experiment.varied_options.items()]
    varies = [len(experiment.models) > 1, len(specs) > 1, len(counts) > 1]
    run_options = replace(run_options_for(experiment), timeout_s=experiment.timeout_s or Setup.timeout_s)
    for name, spec, threads, chosen in product(experiment.models, specs or [None], counts or [None], product(*choices)):
        runtime, device = find_runtime(spec, models[name])
        own = replace(run_options, threads=threads, options={**experiment.options, **dict(chosen)})
        parts = [*compress((name, spec, f"{threads} thread{'s' * (threads != 1)}"), varies), *map("=".join, chosen)]
        setup = own.setup(target, device, shapes=experiment.shapes)
        yield ModelVariant(", ".join(map(str, parts)), models[name], runtime, setup)


def _as_tensors(model: Model, outputs: Mapping[str, Array]) -> dict[str, Tensor]:
    graph = model.graph
    present = dict.fromkeys([*filter(outputs.__contains__, graph.outputs), *outputs])
    return {name: Tensor(np.asarray(outputs[name]), graph.info(name).quantization) for name in present}


def _coarsest(one: ModelVariant, other: ModelVariant) -> precision.Precision:
    """The precision that explains a difference between the two."""
    found = [precision.FLOAT32]
    if (one.runtime.name, one.setup.device) != (other.runtime.name, other.setup.device):
        found.append(precision.BFLOAT16)  # which some runtimes use unasked
    for graph in {one.model.graph, other.model.graph} if one.model is not other.model else ():
        for name, info in graph.tensors.items():
            weights = name in graph.constants and info.dtype in ("int8", "uint8", "int4", "uint4")
            found.append(precision.of_dtype(info.dtype, quantised=weights or info.quantization is not None))
    return precision.coarsest(found)
