"""Decide from the collected statistics which layers and outputs are at fault. Nothing is run here.

`layers` holds each layer to its floor, `ranges` checks its quantisation ranges, and `excuses` overrules the findings
that have a harmless explanation. `tasks`, `outputs` and `limits` judge the outputs. `unusable_pairs` finds the pairs
that should not have been compared.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from bringup.accuracy import precision as precisions
from bringup.accuracy.precision import Precision
from bringup.core.results.compare import LOSSES_ADD_UP
from bringup.jobs.compare.collect.stats import Measurements
from bringup.jobs.compare.comparison import Comparison
from bringup.jobs.compare.plan import LayerPlan, PlannedLayer
from bringup.jobs.compare.verdict.findings import Finding
from bringup.jobs.compare.verdict.layers import Judgement, judge_layers
from bringup.jobs.compare.verdict.limits import missed_limits
from bringup.jobs.compare.verdict.outputs import ALL_ZERO, OutputJudgement, judge_outputs
from bringup.jobs.compare.verdict.ranges import miscalibrated_input
from bringup.jobs.compare.verdict.tasks import TaskJudgement, judge_tasks


@dataclass(frozen=True)
class Verdict:
    comparison: Comparison
    measurements: Measurements
    judgements: Sequence[Judgement]  # one for each layer
    precision: Precision  # of the whole model: the coarsest of any layer
    outputs: Sequence[OutputJudgement]  # one for each output of the reference
    tasks: Sequence[TaskJudgement] = ()

    @property
    def plan(self) -> LayerPlan:
        return self.comparison.plan

    @property
    def findings(self) -> dict[int, Finding]:
        """By layer."""
        return {index: judgement.finding for index, judgement in enumerate(self.judgements) if judgement.finding}

    @property
    def output_faults(self) -> list[str]:
        """Why the outputs fail, as sentences. Those of the tasks come first."""
        as_tensors = [judged for judged in self.outputs if judged.fault and not judged.by_task]
        by_task = [reason for task in self.tasks if task.failed for reason in task.reasons()]
        by_task += effect.failures if (effect := self.measurements.cache_effect) else ()
        return [*by_task, *(f"The output {judged.output.name!r} {judged.fault}." for judged in as_tensors)]

    @property
    def losses_add_up(self) -> bool:
        """Whether the outputs are poor although every layer is as good as its precision allows."""
        faulty = [judged for judged in self.outputs if judged.fault]
        return bool(faulty) and all(judged.imprecise for judged in faulty) and not self.findings

    @property
    def measured_layers(self) -> list[PlannedLayer]:
        """An output of text has no figures as a layer, and is compared all the same."""
        checked = {judged.output.layer.index for judged in self.outputs if judged.output.layer and judged.checked}
        return [
            layer
            for layer, judged in zip(self.plan.layers, self.judgements, strict=True)
            if judged.status not in ("skipped", "error") or layer.index in checked
        ]

    def reasons_to_fail(self, coverage: float) -> Iterator[str]:
        """Every reason other than a suspect, as sentences."""
        yield from self._miscalibrated_inputs()
        yield from self.output_faults
        if self.losses_add_up:
            yield LOSSES_ADD_UP
        if self._runtime_hides_overflow():
            yield (
                "The outputs are right only because this runtime computes in a wider type than the file declares. "
                "A device that computes in float16 will overflow."
            )
        yield from self._unusable_files()
        yield from self._unchecked(coverage)
        yield from missed_limits(self.plan, self.measurements, coverage, self.comparison.request.limits)

    def _miscalibrated_inputs(self) -> Iterator[str]:
        for index, finding in () if self.comparison.random_inputs else self.findings.items():
            is_of_range = finding.symptom in ("clipping", "resolution")
            if is_of_range and (why := miscalibrated_input(self.plan.layers[index], self.measurements.layers[index])):
                yield why

    def _runtime_hides_overflow(self) -> bool:
        """With a reference that can be cut, an overflow that the outputs would survive has been excused already."""
        overflows = any(finding.symptom == "overflow" for finding in self.findings.values())
        outputs_hold = not self.output_faults and all(judged.checked for judged in self.outputs)
        return overflows and outputs_hold and self.plan.between_models and self.plan.reference.can_cut

    def _unchecked(self, coverage: float) -> Iterator[str]:
        """`--min-coverage` accepts a part of the model, but not a comparison of nothing."""
        if any(judged.why_unchecked == ALL_ZERO for judged in self.outputs):
            yield f"Nothing was checked: {ALL_ZERO}. Give real samples with --inputs."
            return
        if not coverage and not any(judged.checked for judged in self.outputs):
            yield "Nothing that the reference computes was compared."
        yield from (reason for task in self.tasks if task.result.unmeasured for reason in task.reasons())
        request = self.comparison.request
        for judged in self.outputs:
            required = judged.output.name in request.outputs or "min_coverage" not in request.limits
            if judged.output.chosen and required and not judged.checked:
                yield f"The output {judged.output.name!r} was not checked: {judged.why_unchecked}."

    def _unusable_files(self) -> Iterator[str]:
        errors = {index: judged.reason for index, judged in enumerate(self.judgements) if judged.status == "error"}
        if errors:
            first = min(errors)
            more = f" So are {len(errors) - 1} more." if len(errors) > 1 else ""
            yield f"{self.plan.layers[first].pair.candidate} is unusable: {errors[first]}.{more}"
        reported = set(errors.values())
        damage = (*self.plan.reference.damage, *self.plan.candidate.damage)
        if unpaired := [problem for problem in damage if problem not in reported]:
            more = f" {len(unpaired) - 1} more file(s) are damaged." if len(unpaired) > 1 else ""
            yield f"{unpaired[0]}.{more}"


def judge(comparison: Comparison, measurements: Measurements, excused: Mapping[int, str] | None = None) -> Verdict:
    """`excused` holds the layers whose findings proved harmless, each with a remark that says so."""
    plan, random_inputs = comparison.plan, comparison.random_inputs
    judgements = judge_layers(plan, measurements.layers, random_inputs=random_inputs, excused=excused or {})
    precision = precisions.coarsest(judged.precision for judged in judgements if judged.status != "skipped")
    tasks = judge_tasks(comparison, measurements, precision)
    outputs = judge_outputs(comparison, measurements, precision, tasks)
    return Verdict(comparison, measurements, judgements, precision, outputs, tasks)
