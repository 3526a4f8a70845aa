"""The notes of a result: what the user should know, although it does not decide the verdict."""

from __future__ import annotations

from collections.abc import Iterator

from bringup.jobs.compare.comparison import Comparison
from bringup.jobs.compare.diagnose.fusion import unchanged_by_observation
from bringup.jobs.compare.verdict import Verdict
from bringup.jobs.compare.verdict.findings import format_db
from bringup.jobs.compare.verdict.unusable_pairs import readers_agree
from bringup.measure.tensors import FALLBACK_NOTICE, kernel_path

_MAX_REMARKS = 3
_MAX_NAMES = 10


def setup_notes(comparison: Comparison) -> Iterator[str]:
    """On how the files and the arguments were taken."""
    plan, request, samples = comparison.plan, comparison.request, comparison.samples
    yield from samples.notes if samples else ()
    yield from plan.reference.notes()
    yield from plan.candidate.notes()
    yield from comparison.sides.notes
    yield from comparison.notes
    yield from comparison.labels.notes if comparison.labels else ()
    if samples is None and request.inputs is not None:
        yield "Both sides are dumps, so --inputs was not used."
    if not plan.candidate.model and request.run_options.target != "local":
        yield "The candidate is a dump, so --target was not used."
    if kernel_path() == "numpy":
        yield FALLBACK_NOTICE


def verdict_notes(verdict: Verdict) -> Iterator[str]:
    """On what was measured."""
    plan = verdict.plan
    yield from verdict.measurements.notes
    yield from [judgement.remark for judgement in verdict.judgements if judgement.remark][:_MAX_REMARKS]
    yield from (layer.pair.skip for layer in plan.layers if layer.pair.skip)
    yield from _on_output_figures(verdict)
    if not plan.has_edges and len(plan.layers) > 1:
        yield "Neither side has a graph, so each tensor is judged against those before it in the list."
    if with_nan := [index for index, stats in verdict.measurements.layers.items() if stats.total.shared_nan_count]:
        yield f"Both sides hold NaN at the same places, first in {plan.layers[min(with_nan)].pair.reference}."
    yield from _on_findings_in_dumps(verdict)


def _on_output_figures(verdict: Verdict) -> Iterator[str]:
    measurements = verdict.measurements
    effect = measurements.observation_effect
    if effect and not unchanged_by_observation(measurements, verdict.precision):
        yield (
            "The candidate computes a little differently while its layers are read, since fewer nodes are fused "
            f"(SQNR {format_db(effect.sqnr_db)} against a normal run). Its outputs are judged on the normal run."
        )
    for index, stats in measurements.agreement.items():
        if (sums := stats.unpadded) is not None and sums.elements < stats.total.elements:
            name = verdict.plan.layers[index].pair.reference
            yield (
                f"The figures for {name!r} include padding. It is judged on its real tokens, whose SQNR is "
                f"{format_db(sums.sqnr_db)}. The input {stats.mask!r} is taken for their mask, by its name. "
                "To hold all tokens to a limit in decibels, use --min-sqnr."
            )


def _on_findings_in_dumps(verdict: Verdict) -> Iterator[str]:
    plan, findings = verdict.plan, verdict.findings
    for index in findings:
        if not plan.candidate.model and readers_agree(verdict, index):
            name = plan.layers[index].pair.candidate
            yield f"The layers that read {name} are right, so its file may be at fault, and not the model."
    if not plan.between_models and len(findings) > max(3, len(plan.layers) / 3):
        yield "Many layers are at fault. If the device computes in fewer bits than it saves, use --precision."
