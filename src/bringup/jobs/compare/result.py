"""Write a verdict down as a `CompareResult`: a finished one, one that was cut short, or one whose run failed."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from bringup.accuracy.tasks.evaluate import check_limit_names
from bringup.core.errors import InputError
from bringup.core.results.base import Failure, InputIdentity
from bringup.core.results.compare import (
    Channels,
    CompareResult,
    Difference,
    Layer,
    Metrics,
    Outcome,
    Output,
    Side,
    Suspect,
    TaskResult,
    Unpaired,
    WorstSample,
)
from bringup.jobs.compare.collect.stats import LayerStats
from bringup.jobs.compare.comparison import Comparison
from bringup.jobs.compare.diagnose.causes import explain_untested
from bringup.jobs.compare.diagnose.fusion import unchanged_by_observation
from bringup.jobs.compare.locations import with_locations
from bringup.jobs.compare.notes import setup_notes, verdict_notes
from bringup.jobs.compare.plan import PlannedLayer
from bringup.jobs.compare.sources import LiveSource, Source
from bringup.jobs.compare.verdict import Verdict
from bringup.jobs.compare.verdict.layers import Judgement
from bringup.jobs.compare.verdict.outputs import OutputJudgement, least_output_db
from bringup.jobs.compare.verdict.tasks import tensor_result
from bringup.measure.metrics import metrics_from
from bringup.results.provenance import identify

MAX_CHANNEL_BARS = 64
_MAX_SAMPLE_NAMES = 10_000
_LOWEST_BAR_DB, _HIGHEST_BAR_DB = -60, 200  # where a channel of zeros, and one without error, is drawn


def build_result(verdict: Verdict, suspects: list[Suspect]) -> CompareResult:
    _require_a_compared_layer(verdict)
    measurements, coverage = verdict.measurements, verdict.plan.coverage(verdict.measured_layers).share
    result = _unmeasured_result(verdict.comparison)
    reasons = list(verdict.reasons_to_fail(coverage))
    result = replace(
        result,
        verdict="fail" if suspects or reasons else "pass",
        reasons=reasons,
        coverage=coverage,
        method="own-error" if any(stats.own for stats in measurements.layers.values()) else "error-growth",
        samples=len(measurements.samples),
        undisturbed=unchanged_by_observation(measurements, verdict.precision),
        suspects=suspects,
        tasks=_task_rows(verdict),
        outputs=[_output_row(verdict, judged) for judged in verdict.outputs],
        layers=_layer_rows(verdict, suspects),
        notes=list(dict.fromkeys([*result.notes, *verdict_notes(verdict)])),
    )
    return with_locations(result, verdict.plan)


def partial_result(verdict: Verdict) -> CompareResult:
    """The result so far, with no experiments on its suspects."""
    suspects = []
    for index, finding in verdict.findings.items():
        found = explain_untested(verdict.plan, verdict.plan.layers[index], finding)
        suspects.append(Suspect(nodes=list(found.nodes), cause=found.cause, evidence=found.evidence, layer=index))
    result = build_result(verdict, suspects)
    stopped = (
        f"The run stopped before its end, after {result.samples:,} of {verdict.comparison.sample_count:,} samples."
    )
    return replace(result, complete=False, verdict="fail", reasons=[*result.reasons, stopped])


def failed_result(
    comparison: Comparison, failure: Failure, suspects: list[Suspect], differences: list[Difference]
) -> CompareResult:
    result = replace(_unmeasured_result(comparison), failure=failure, suspects=suspects, differences=differences)
    return with_locations(result, comparison.plan)


def check_limits_apply(verdict: Verdict) -> None:
    """A limit on a figure that no task has is an `InputError`."""
    rows = [task.result for task in verdict.tasks]
    if _plain_outputs(verdict):
        rows.append(TaskResult(name="tensor", figures={"sqnr_db": None}))
    check_limit_names(verdict.comparison.request.task_limits, rows)


def _task_rows(verdict: Verdict) -> list[TaskResult]:
    """A task has passed only if its outputs hold too."""
    comparison, rows = verdict.comparison, [task.result for task in verdict.tasks]
    rows += filter(None, [verdict.measurements.cache_effect])
    if plain := _plain_outputs(verdict):
        least_db = least_output_db(comparison, verdict.precision)
        rows.append(tensor_result(comparison, verdict.measurements, plain, least_db))
    sound = {judged.output.name for judged in verdict.outputs if judged.checked and not judged.fault}
    return [replace(row, passed=row.passed and sound.issuperset(row.outputs)) for row in rows]


def _plain_outputs(verdict: Verdict) -> list[int]:
    """The layers of the checked outputs that only SQNR judges. `--limit sqnr_db` overrides a task that is a guess."""
    guesses_count = "sqnr_db" not in verdict.comparison.request.task_limits
    tasks = [task for task in verdict.tasks if task.decides or (guesses_count and task.chosen.guessed_from)]
    taken = {name for task in tasks for name in task.result.outputs}
    taken.update(effect.outputs if (effect := verdict.measurements.cache_effect) else ())
    checked = [judged.output for judged in verdict.outputs if judged.checked]
    return [output.layer.index for output in checked if output.layer and output.name not in taken]


def _require_a_compared_layer(verdict: Verdict) -> None:
    if all(judgement.status == "skipped" for judgement in verdict.judgements) and not verdict.measured_layers:
        reasons = list(dict.fromkeys(judgement.reason or "" for judgement in verdict.judgements))
        cause = f"none of its tensors could be compared with one of {verdict.plan.reference.path}"
        raise InputError(cause, subject=verdict.plan.candidate.path, details=reasons[:3], remedy="check both paths")


def _unmeasured_result(comparison: Comparison) -> CompareResult:
    """All that is known before anything is measured."""
    plan, request, samples = comparison.plan, comparison.request, comparison.samples
    coverage = plan.coverage()
    return CompareResult(
        verdict="fail",
        reference=_side(plan.reference),
        candidate=_side(plan.candidate),
        outputs=[Output(name=output.name, checked=False, reason="the run failed") for output in comparison.outputs],
        unpaired=Unpaired(reference=coverage.unpaired_reference, candidate=coverage.unpaired_candidate),
        inputs=samples.description if samples else "",
        sample_names=comparison.sample_names[:_MAX_SAMPLE_NAMES],
        selected_metrics=list(request.metrics),
        limits=dict(request.limits),
        versions={"numpy": np.__version__, **plan.reference.versions(), **plan.candidate.versions()},
        target=comparison.target_facts,
        sources=_weights_and_inputs(comparison),
        notes=list(setup_notes(comparison)),
    )


def _weights_and_inputs(comparison: Comparison) -> list[InputIdentity]:
    weights = [identify("weights", file, hashed=True) for model in comparison.plan.models for file in model.companions]
    return weights + [identify("inputs", path) for path in (comparison.samples.paths if comparison.samples else ())]


def _side(source: Source) -> Side:
    if not isinstance(source, LiveSource):
        return Side(path=str(source.path), format=source.format)
    from bringup.formats.variant import variant_of, weight_bits
    from bringup.runtimes.registry import runtime_label

    runtime = runtime_label(source.runtime, source.setup.device)
    return Side(
        path=str(source.path),
        format=source.format,
        runtime=runtime,
        variant=variant_of(source.model),
        weight_bits=weight_bits(source.model),
    )


def _layer_rows(verdict: Verdict, suspects: Sequence[Suspect]) -> list[Layer]:
    blamed = {suspect.layer for suspect in suspects}  # a faulty fusion or a large loss has no finding
    rows = []
    for layer, judgement in zip(verdict.plan.layers, verdict.judgements, strict=True):
        stats = verdict.measurements.layers.get(layer.index) or LayerStats()
        row = _layer_row(layer, stats, judgement, verdict.comparison.request.metrics)
        rows.append(replace(row, status="suspect") if layer.index in blamed else row)
    return rows


def _layer_row(layer: PlannedLayer, stats: LayerStats, judgement: Judgement, metrics: Sequence[str]) -> Layer:
    outcome = _outcome(layer, stats)
    return Layer(
        reference=layer.pair.reference,
        candidate=layer.pair.candidate,
        nodes=list(layer.nodes),
        candidate_nodes=[node.name for node in layer.candidate_subgraph.nodes if node.kind != "Constant"],
        op=layer.op,
        status=judgement.status,
        outcome=outcome,
        reason=judgement.reason,
        metrics=_metrics(stats, metrics) if outcome in ("identical", "compared") else Metrics(),
        own_sqnr_db=_finite(stats.own.sqnr_db) if stats.own else None,
        own_exact=bool(stats.own and stats.own.identical),
        expected_sqnr_db=_finite(judgement.floor_db),
        excused_by=judgement.excused_by,
        precision=judgement.precision.name,
        dtype=(layer.qparams and layer.qparams.dtype) or stats.candidate_dtype,
        shape=None if stats.shape is None else list(stats.shape),
        candidate_shape=None if stats.candidate_shape is None else list(stats.candidate_shape),
        nan_count=stats.total.nan_count,
        inf_count=stats.total.inf_count,
        paired_by=layer.pair.method,
        pair_confidence=layer.pair.confidence,
        upstream=list(layer.upstream),
        worst_sample=_worst_sample(stats),
        histograms=stats.histograms,
        channels=_channels(stats),
    )


def _output_row(verdict: Verdict, judged: OutputJudgement) -> Output:
    layer, measurements = judged.output.layer, verdict.measurements
    row = Output(
        name=judged.output.name,
        candidate=layer.pair.candidate if layer else "",
        checked=judged.checked,
        reason=judged.why_unchecked or (judged.fault and f"it {judged.fault}"),
    )
    if layer is None or not judged.checked:
        return row
    stats, agreement = measurements.outputs[layer.index], measurements.agreement[layer.index]
    if stats.total.elements and not (agreement.shape_mismatch or agreement.other_structure):
        row = replace(row, metrics=_metrics(stats, verdict.comparison.request.metrics))
    row = replace(row, worst_sample=_worst_sample(stats))
    if agreement.discrete and agreement.total.elements:
        return replace(row, top1_agreement=1 - agreement.changed_share, decisions=agreement.total.elements)
    if top1 := agreement.top1:
        top5 = top1.kept_in_top5 / top1.count if top1.classes > 5 else None
        return replace(row, top1_agreement=top1.agreement, top5_agreement=top5, decisions=top1.count)
    return row


def _finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None


def _outcome(layer: PlannedLayer, stats: LayerStats) -> Outcome:
    if stats.unreadable:
        return "unreadable"
    if not layer.comparable or stats.shape is None:
        return "missing"
    if stats.shape_mismatch:
        return "shape_mismatch"
    if not stats.total.elements:
        return "empty"
    if stats.total.nonfinite_mismatches or stats.total.shared_nan_count == stats.total.elements:
        return "nonfinite"
    return "identical" if stats.total.identical else "compared"


def _metrics(stats: LayerStats, selected: Sequence[str]) -> Metrics:
    divergence = stats.divergence / stats.divergence_samples if stats.divergence_samples else None
    return metrics_from(stats.total, selected, divergence)


def _worst_sample(stats: LayerStats) -> WorstSample | None:
    worst = stats.worst
    return worst and WorstSample(index=worst.sample, sqnr_db=_finite(worst.sqnr_db), cosine=worst.cosine)


def _channels(stats: LayerStats) -> Channels | None:
    """A bar for each channel; or, where there are many, for the worst of each group."""
    sums = stats.clipped_channels or stats.channels
    if sums is None or stats.axis is None:
        return None
    count = sums.channels
    group = math.ceil(count / MAX_CHANNEL_BARS)
    levels = sums.sqnr_db
    if group > 1:
        levels = np.minimum.reduceat(levels, np.arange(0, count, group))
    levels = np.rint(np.maximum(levels, _LOWEST_BAR_DB) * 10) / 10
    bars = [level if level < _HIGHEST_BAR_DB else None for level in levels.tolist()]
    return Channels(axis=stats.axis, count=count, group=group, own=stats.own is not None, sqnr_db=bars)
