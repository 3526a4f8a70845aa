"""All that a comparison works on, once both sides are open and paired."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

from bringup.accuracy.tasks.base import Sample
from bringup.accuracy.tasks.choice import ChosenTask, choose_tasks
from bringup.accuracy.tasks.generation import DecodingSample
from bringup.accuracy.tasks.registry import load_task
from bringup.core.results.base import TargetFacts
from bringup.core.tensor import Feeds
from bringup.graph.matching.by_name import guessed_ends, unused_rows
from bringup.graph.matching.pair import Pair
from bringup.jobs.compare.expected_outputs import ExpectedOutput, check_chosen, expected_outputs, pairs_behind
from bringup.jobs.compare.memory.budget import Budget, plan_memory
from bringup.jobs.compare.plan import LayerPlan
from bringup.jobs.compare.request import CompareRequest
from bringup.jobs.compare.samples import count_samples, open_samples
from bringup.jobs.compare.sources import Sides

if TYPE_CHECKING:
    from bringup.formats.inputs import Samples
    from bringup.formats.labels import Labels
    from bringup.jobs.compare.steps import DecodingSteps


@dataclass(frozen=True)
class Comparison:
    request: CompareRequest
    sides: Sides
    pairs: Sequence[Pair]
    samples: Samples | None  # None between two dumps
    sample_count: int
    target_facts: TargetFacts  # of the machine that the candidate runs on
    notes: Sequence[str]  # on the name map
    given_samples: Samples | None = None  # the user's: `samples` without the one that `caches.py` may add
    steps: DecodingSteps | None = None  # with `--generate`, these are compared, and `samples` are their prompts

    @classmethod
    def of(cls, request: CompareRequest, sides: Sides, pairs: Sequence[Pair]) -> Comparison:
        check_chosen(sides.reference, request.outputs)
        pairs = pairs_behind(sides.reference.graph, pairs, request.outputs)
        if request.generate is not None:
            return cls._decoding(request, request.generate, sides, pairs)
        samples = given = open_samples(request, sides, pairs)
        count = count_samples(request, sides, samples)
        if samples is not None and sides.reference.model and sides.candidate.model:
            from bringup.jobs.compare.caches import with_filled_inputs

            samples = with_filled_inputs(samples, sides)
            count = len(samples)
        notes = unused_rows(sides.reference.graph, sides.candidate.graph, sides.name_map)
        notes += guessed_ends(sides.reference.graph, sides.candidate.graph, pairs)
        return cls(request, sides, pairs, samples, count, sides.target.facts(), notes, given)

    @classmethod
    def _decoding(cls, request: CompareRequest, count: int, sides: Sides, pairs: Sequence[Pair]) -> Comparison:
        from bringup.formats.labels.for_tasks import answers_of
        from bringup.jobs.compare.steps import DecodingSteps, check_can_decode

        check_can_decode(request, sides, count)
        prompts = open_samples(request, sides, pairs)
        assert prompts is not None
        graph, samples = sides.reference.graph, request.input_options.get("samples")
        answers, label_notes = answers_of(request.labels, prompts, graph, samples) if request.labels else ((), ())
        steps = DecodingSteps(sides, prompts, count, request.input_options.get("shapes"), answers)
        notes = [*unused_rows(sides.reference.graph, sides.candidate.graph, sides.name_map), steps.note, *label_notes]
        return cls(request, sides, pairs, prompts, len(steps), sides.target.facts(), notes, steps=steps)

    @cached_property
    def sample_names(self) -> list[str]:
        if self.steps:
            return [self.steps.name(index) for index in range(len(self.steps))]
        return self.samples.names if self.samples else []

    @cached_property
    def plan(self) -> LayerPlan:
        return LayerPlan(self.sides.reference, self.sides.candidate, self.pairs, self.request.precision)

    @property
    def cores(self) -> int:
        usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        return self.request.run_options.threads or usable or 1

    @cached_property
    def budget(self) -> Budget:
        return plan_memory(self)

    @cached_property
    def outputs(self) -> list[ExpectedOutput]:
        return expected_outputs(self.plan, self.request.outputs)

    @cached_property
    def tasks(self) -> list[ChosenTask]:
        """Guessed from the reference's graph, or from the candidate's where only that is a model."""
        pairs = [output.layer.pair for output in self.outputs if output.layer]
        by_candidate = bool(self.sides.candidate.model) and not self.sides.reference.model
        names = {pair.candidate if by_candidate else pair.reference: pair.reference for pair in pairs}
        graph = (self.sides.candidate if by_candidate else self.sides.reference).graph
        if self.steps and self.request.task is None and self.steps.scores in names:
            return [ChosenTask(load_task("generation"), (self.steps.scores,), "--generate")]
        chosen = choose_tasks(self.request.task, graph, list(names), class_scores="min_top1" in self.request.limits)
        return [replace(task, outputs=tuple(names[name] for name in task.outputs)) for task in chosen]

    @cached_property
    def labels(self) -> Labels | None:
        if self.request.labels is None or self.steps:
            return None
        from bringup.jobs.compare.labels import labels_of

        return labels_of(self)

    @cached_property
    def vocabulary(self) -> Sequence[str] | None:
        if self.request.class_names is None:
            return self.samples.vocabulary if self.samples else None
        from bringup.formats.labels import read_class_names

        return read_class_names(self.request.class_names).in_order()

    def telling_samples(self) -> Sequence[int]:
        """The samples to look at to find the one that needs the most memory."""
        return self.steps.ends_of_longest() if self.steps else range(self.sample_count)

    def task_sample(self, index: int, feeds: Feeds) -> Sample:
        if self.steps:
            return self.steps[index].sample
        if self.given_samples is not None and index >= len(self.given_samples):
            # The sample that fills a cache is no text, so none of its tokens counts towards a perplexity.
            return DecodingSample(index, feeds, vocabulary=self.vocabulary, new=0)
        return Sample(index, feeds, self.labels and self.labels.of_sample(index), self.vocabulary)

    @property
    def random_inputs(self) -> bool:
        return self.samples is not None and self.samples.random

    def skipping(self, reasons: Mapping[str, str]) -> Comparison:
        """A copy that skips more pairs. `reasons` says why, by the name of the reference's tensor."""
        return replace(self, pairs=[replace(pair, skip=reasons.get(pair.reference, pair.skip)) for pair in self.pairs])

    def feeds(self, sample: int) -> tuple[Feeds, Feeds]:
        """One sample, as the reference and as the candidate take it."""
        if self.samples is None:
            return {}, {}
        if self.steps:
            return self.steps[sample].reference, self.steps[sample].candidate
        from bringup.formats.inputs import feeds_for

        values, reference, candidate = self.samples[sample], self.sides.reference.graph, self.sides.candidate.graph
        if not self.sides.candidate.model:
            return feeds_for(reference, values), {}
        if not self.sides.reference.model:
            return {}, feeds_for(candidate, values)
        names = {pair.candidate: pair.reference for pair in self.pairs if pair.reference in reference.inputs}
        names = {name: names[name] for name in candidate.inputs if name in names}
        return feeds_for(reference, values), feeds_for(candidate, values, names, source=reference)
