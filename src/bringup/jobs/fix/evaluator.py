"""The two models, the samples and the target: all that a repair is tried with."""

from __future__ import annotations

import math
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property
from itertools import count
from pathlib import Path

from bringup.accuracy.tasks.base import Limits
from bringup.accuracy.tasks.registry import BUILT_IN
from bringup.core.errors import RunError
from bringup.core.graph import Graph
from bringup.core.memory import MEGABYTE
from bringup.core.model import Model
from bringup.core.progress import Progress, Step
from bringup.core.results.compare import CompareResult
from bringup.core.tensor import Array, Feeds
from bringup.formats.inputs import Samples, feeds_for
from bringup.formats.models import build_model
from bringup.graph.noise import random_nodes, with_fixed_noise
from bringup.jobs.compare import CompareRequest, run_request
from bringup.jobs.fix import files
from bringup.jobs.fix.criteria import Criteria
from bringup.jobs.fix.inferences import DecodingRuns, Inference, SingleRuns, real_values
from bringup.jobs.fix.memory import Memory
from bringup.jobs.fix.request import FixRequest, fixed_name
from bringup.jobs.fix.score import Score
from bringup.jobs.fix.scorer import Scorer, ideal_score
from bringup.runtimes.base import Session, Setup
from bringup.runtimes.registry import find_runtime
from bringup.targets import Target

MAX_CALIBRATION_SAMPLES = 32
MAX_COMPARED_SAMPLES = 8

_MAX_KEPT_BYTES = 32 * MEGABYTE


class Evaluator:
    """Runs the reference on the host and trial models on the target, and scores them."""

    def __init__(
        self,
        request: FixRequest,
        reference: Model,
        candidate: Model,
        samples: Samples,
        host: Target,
        target: Target,
        memory: Memory,
        progress: Progress,
    ) -> None:
        self.request, self.reference, self.target, self.progress = request, reference, target, progress
        self._host, self.samples, self.memory = host, samples, memory
        self.can_repair = reference.format == candidate.format == "onnx"
        self.calibration_samples, self.verification_samples = _split(samples)
        self.paired_outputs: dict[str, str] = {}  # the candidate's output for each of the reference's
        self._trials = count()
        self._criteria = Criteria(request, reference.graph, samples)
        self.notes = list(self._criteria.notes)
        self._runs: SingleRuns | DecodingRuns = SingleRuns(reference.graph, self._criteria)
        if request.generate is not None:
            shapes = request.input_options["shapes"]
            self._runs = DecodingRuns(reference.graph, candidate.graph, self._criteria, request.generate, shapes)

    @cached_property
    def examples(self) -> list[Inference]:
        """The reference's runs on the samples that choose the repair. Of decoding, each prompt's first and last."""
        kept: list[Inference] = []
        for inference in self._inferences(self.calibration_samples):
            self.progress(Step("running the reference"))
            is_later_step = self.request.generate is not None and not inference.prompt
            if is_later_step and not kept[-1].prompt:
                kept.pop()
            kept.append(inference.kept_by(self.memory.keeper))
        return kept

    @cached_property
    def ideal(self) -> Score:
        """The reference against itself, on the samples that choose the repair."""
        return ideal_score(
            self._criteria, self.reference.graph, self.examples, self.request.limits, self.samples.random
        )

    @cached_property
    def scorer(self) -> Scorer:
        return Scorer.after(self.ideal, self.request.limits)

    def diagnose(self, model: Model) -> CompareResult:
        """What is wrong with the candidate. A repair times the layers last, and advice has no later step."""
        return self._compare(self._quick_request(model), layer_times=not self.can_repair)

    def find_faults(self, trial: Model) -> CompareResult:
        """Only the broken layers: the search weighs the sound ones itself, once it has mended those."""
        return self._compare(replace(self._quick_request(trial), rank_losses=False))

    def _quick_request(self, model: Model) -> CompareRequest:
        """On a few of the samples that choose the repair.

        Labels fit only all the samples, so it goes without them, and without the limits and tasks that may need them.
        """
        request = self.request.comparison(model.path, self.calibration_samples[:MAX_COMPARED_SAMPLES])
        if request.labels:
            task = request.task if request.task in BUILT_IN else None
            request = replace(request, task=task, task_limits=Limits(), labels=None)
        return request

    def verify(self, model: Model) -> CompareResult:
        """What `compare` says on all the samples."""
        return self._compare(self.request.comparison(model.path, self.samples))

    def _compare(self, request: CompareRequest, *, layer_times: bool = False) -> CompareResult:
        request = replace(request, layer_times=layer_times and self.memory.can_profile)
        with self.memory.for_comparison() as limit:
            return run_request(replace(request, max_memory=limit), self.progress)

    def write(self, base: Model, graph: Graph) -> Model:
        self.memory.make_room()
        return files.write(build_model(base, graph), self.trial_path())

    def trial_path(self) -> Path:
        return self.request.scratch / str(next(self._trials)) / fixed_name(self.request.candidate)

    def discard(self, model: Model) -> None:
        if model.path.parent.parent == self.request.scratch:
            shutil.rmtree(model.path.parent, ignore_errors=True)

    def setup(self, device: str | None) -> Setup:
        return self.request.run_options.setup(self.target, device)

    def on_target(self, model: Model, observe: Sequence[str] = ()) -> AbstractContextManager[Session]:
        self.memory.make_room()
        runtime, device = find_runtime(self.request.runtime, model)
        return runtime.open(without_chance(model), self.setup(device), observe)

    def on_host(
        self, model: Model, observe: Sequence[str] = (), *, exact: bool = False
    ) -> AbstractContextManager[Session]:
        self.memory.make_room()
        runtime, device = find_runtime(None, model)
        setup = Setup(self._host, device, timeout_s=self.request.run_options.timeout_s, exact=exact)
        return runtime.open(without_chance(model), setup, observe)

    def timing_feeds(self, model: Model) -> Feeds:
        return self._runs.first_feeds(model.graph, self.examples[0])

    def run(self, session: Session, model: Model, example: Inference) -> dict[str, Array]:
        """The tensors as they are stored, the model's inputs among them."""
        feeds = feeds_for(model.graph, example.inputs, source=self.reference.graph)
        return {**feeds, **session.run(feeds)}

    def score(self, model: Model, samples: Samples, activity: str) -> Score:
        """A model that does not run gets the worst score."""
        try:
            with self.on_target(model) as session:
                runs = self._runs.repeated(session, model.graph, self._expected(samples))
                return self.scorer.score(self._paired(model, runs, activity, len(samples)))
        except RunError:
            return Score()

    def _paired(
        self, model: Model, runs: Iterable[tuple[Inference, Feeds]], activity: str, samples: int
    ) -> Iterator[tuple[Inference, Feeds]]:
        for done, (inference, stored) in enumerate(runs):
            self.progress(Step(activity, done, samples * (1 + (self.request.generate or 0))))
            outputs = real_values(model.graph, stored)
            yield inference, {name: outputs[own] for name, own in self.paired_outputs.items() if own in outputs}

    def _expected(self, samples: Samples) -> Iterable[Inference]:
        """The reference's runs, which are made only once where they take little room."""
        if self.request.generate is not None:
            return self._inferences(samples)
        if samples is self.calibration_samples:
            return self.examples
        first = self.examples[0]
        sample_bytes = sum(values.nbytes for values in (*first.inputs.values(), *first.outputs.values()))
        if samples is self.verification_samples and sample_bytes * len(samples) <= _MAX_KEPT_BYTES:
            return self._verification_examples
        return self._inferences(samples)

    @cached_property
    def _verification_examples(self) -> list[Inference]:
        kept = []
        for inference in self._inferences(self.verification_samples):
            self.progress(Step("running the reference"))
            kept.append(inference.kept_by(self.memory.keeper))
        return kept

    def _inferences(self, samples: Samples) -> Iterator[Inference]:
        with self.on_host(self.reference) as session:
            yield from self._runs.of_reference(session, samples)


def without_chance(model: Model) -> Model:
    """Two models are scored on the same noise."""
    nodes = random_nodes(model.graph)
    return build_model(model, with_fixed_noise(model.graph, nodes)) if nodes and model.format == "onnx" else model


def _split(samples: Samples) -> tuple[Samples, Samples]:
    """Calibration samples, which choose a repair, and others that verify it. They alternate: the set may be sorted."""
    if len(samples) == 1:
        return samples, samples
    even = samples[::2]
    return even[:: math.ceil(len(even) / MAX_CALIBRATION_SAMPLES)], samples[1::2]
