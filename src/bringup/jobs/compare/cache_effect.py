"""Judge the KV caches that a decoder outputs by their effect on the next tokens, and not by their SQNR.

A cache is state, which nobody reads but the next step. So the reference decodes a few steps from its own cache, and
again from the candidate's. The weights are the same both times, so any change in its predictions is the cache's doing.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property, reduce
from operator import add

from bringup.accuracy.tasks.base import Limits
from bringup.accuracy.tasks.choice import ChosenTask
from bringup.accuracy.tasks.evaluate import TaskTotals, judge_task
from bringup.accuracy.tasks.generation import DecodingSample, Generation
from bringup.core.errors import InputError, RunError
from bringup.core.progress import Progress, Step
from bringup.core.results.compare import TaskResult
from bringup.core.tensor import Array
from bringup.jobs.compare.collect.runner import Runner
from bringup.jobs.compare.comparison import Comparison
from bringup.jobs.compare.sources import LiveSource
from bringup.jobs.compare.verdict import Verdict
from bringup.runtimes.base import Session
from bringup.runtimes.decoding import Decoder, Decoding, Prompt, narrower

MOST_PROMPTS = 4
STEPS = 8  # tokens that are decoded after each prompt

_FIGURES = ("agreement", "kl")


def measure_cache_effect(verdict: Verdict, runner: Runner, progress: Progress) -> TaskResult | None:
    """None if every cache holds its limit in decibels, or if the two models cannot decode from one another's."""
    comparison = verdict.comparison
    imprecise = [judged.output for judged in verdict.outputs if judged.imprecise and not judged.by_task]
    if not imprecise or "sqnr_db" in comparison.request.task_limits:
        return None
    try:
        with ExitStack() as stack:
            trial = _Trial(comparison, runner, stack)
            doubted = [output.layer.index for output in imprecise if output.layer and output.name in trial.caches]
            if not doubted:
                return None
            parts = []
            for prompt in _prompts(verdict, doubted):
                progress(Step("decoding from the candidate's cache"))
                parts.append(reduce(add, trial.steps(prompt)))
    except (InputError, RunError):  # no decoder, or one that takes no further step. The SQNR limit then applies
        return None
    return _judged(reduce(add, parts), trial.caches, comparison.request.task_limits)


def _prompts(verdict: Verdict, doubted: Sequence[int]) -> list[int]:
    """First those on which a cache is worst."""
    comparison = verdict.comparison
    worst = sorted(filter(None, (verdict.measurements.outputs[index].worst for index in doubted)))
    numbers = [comparison.steps.prompt_of(one.sample) if comparison.steps else one.sample for one in worst]
    count = len(comparison.given_samples or comparison.samples or ())
    given = [number for number in dict.fromkeys([*numbers, *range(MOST_PROMPTS)]) if number < count]
    return given[:MOST_PROMPTS]


class _Trial:
    def __init__(self, comparison: Comparison, runner: Runner, stack: ExitStack) -> None:
        shapes, self._comparison, self._stack = comparison.request.input_options.get("shapes"), comparison, stack
        self._runner = runner
        self._reference = Decoder(comparison.sides.reference.graph, shapes)
        self._candidate = Decoder(comparison.sides.candidate.graph, shapes)
        self.caches = list(self._reference.inputs.caches.values())  # the reference's outputs

    @cached_property
    def _sessions(self) -> list[Session]:
        sides, reference = self._comparison.sides, self._comparison.sides.reference
        if (candidate := self._runner.loaded_candidate) and isinstance(reference, LiveSource):
            return [self._stack.enter_context(reference.runtime.open(reference.model, reference.setup)), candidate]
        return sides.open_unobserved(self._stack)

    def steps(self, number: int) -> Iterator[TaskTotals]:
        """The candidate reads the reference's tokens, and so keeps a cache of the same text."""
        prompt = self._prompt(number)
        ours, theirs = Decoding(self._reference, prompt.given), Decoding(self._candidate, prompt.given)
        reference, candidate = self._sessions
        scores, token = self._reference.scores, 0
        for part in narrower(self._reference, self._candidate).prefill(prompt.tokens):
            token = ours.advance(part, reference.run(ours.feeds(part)))
            theirs.advance(part, candidate.run(theirs.feeds(part)))
        for _ in range(STEPS):
            expected = reference.run(ours.feeds([token]))
            actual = reference.run(ours.feeds([token], caches=self._by_reference(theirs.caches)))
            theirs.advance([token], candidate.run(theirs.feeds([token])))
            token = ours.advance([token], expected)
            original, swapped = ({scores: self._reference.real(scores, outputs)} for outputs in (expected, actual))
            step = DecodingSample(number, text=[*ours.tokens, token], new=1)
            yield TaskTotals.of(Generation().measure(original, swapped, step), self.caches, number)

    def _prompt(self, number: int) -> Prompt:
        """Cut to leave room for the steps."""
        assert self._comparison.samples
        prompt = self._reference.prompt(self._comparison.samples[number])
        rooms = [decoder.room for decoder in (self._reference, self._candidate) if decoder.room]
        if rooms:
            prompt = prompt._replace(tokens=prompt.tokens[: max(1, min(rooms) - STEPS)])
        for decoder in (self._reference, self._candidate):
            decoder.check_room(len(prompt.tokens), STEPS)
        return prompt

    def _by_reference(self, caches: Mapping[str, Array]) -> dict[str, Array]:
        """The candidate's caches, by the names of the reference's inputs. They are matched through the outputs."""
        paired = {output.name: output.layer.pair.candidate for output in self._comparison.outputs if output.layer}
        by_output = {output: caches[spec.name] for spec, output in self._candidate.inputs.caches.items()}
        wanted = {spec.name: paired.get(output, output) for spec, output in self._reference.inputs.caches.items()}
        if not by_output.keys() >= set(wanted.values()):
            raise InputError("the candidate does not take back every cache")
        return {name: by_output[output] for name, output in wanted.items()}


def _judged(totals: TaskTotals, caches: Sequence[str], given: Limits) -> TaskResult:
    """Hold the cache to the whole model's limit on perplexity, whose logarithm is a KL divergence."""
    ratio = given.get("perplexity_ratio", Generation.limits["perplexity_ratio"])
    limit = given.get("kl", round(math.log(max(ratio, 1)), 3))
    result = judge_task(ChosenTask(Generation(), tuple(caches)), totals, Limits({"kl": limit}))
    figures = {name: result.figures.get(name) for name in _FIGURES}
    kl = math.inf if figures["kl"] is None else figures["kl"]
    limits = Limits({"kl": limit}, at_most=["kl"])
    failures = [f"When the reference decodes from the candidate's cache, {text}" for text in limits.missed({"kl": kl})]
    return TaskResult(
        name="cache",
        outputs=list(caches),
        figures=figures,
        intervals={name: result.intervals[name] for name in _FIGURES if name in result.intervals},
        limits={"kl": limit},
        at_most=["kl"],
        passed=not failures,
        samples=totals.samples,
        headline="outputs a KV cache that changes the next tokens' predictions" if failures else "",
        failures=failures,
    )
