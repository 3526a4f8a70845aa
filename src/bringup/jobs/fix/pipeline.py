"""The steps of one repair, in order."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import closing

from msgspec.structs import replace

from bringup.core.errors import InputError, Interrupted
from bringup.core.model import Model
from bringup.core.progress import Progress, Step
from bringup.core.results.bench import Latency
from bringup.core.results.compare import LAYER_TIMES_NOTE, NOT_CHOSEN, CompareResult, TaskResult
from bringup.core.results.fix import FixResult, Goal, Standing
from bringup.formats.inputs import Samples, open_inputs
from bringup.formats.models import open_model
from bringup.formats.variant import variant_of, weight_bits
from bringup.jobs.compare import with_given_times
from bringup.jobs.fix import files
from bringup.jobs.fix.advice import advise
from bringup.jobs.fix.builder import Builder
from bringup.jobs.fix.changes import describe
from bringup.jobs.fix.evaluator import Evaluator
from bringup.jobs.fix.faults import Repaired, broken, repair_faults
from bringup.jobs.fix.goal import goal_of, search_goal
from bringup.jobs.fix.memory import plan_memory
from bringup.jobs.fix.mixed_precision import reduce_losses
from bringup.jobs.fix.recipe import Recipe
from bringup.jobs.fix.request import FixRequest
from bringup.jobs.fix.score import Score, limits_in
from bringup.jobs.fix.timing import time_models
from bringup.results.provenance import identify
from bringup.targets import open_target

RANDOM_SAMPLES = 16


def run_repair(request: FixRequest, progress: Progress) -> FixResult:
    """The result's `model` is still in the scratch folder."""
    progress(Step("reading both models"))
    reference, candidate = open_model(request.reference, weights=request.weights), open_model(request.candidate)
    options = dict(request.input_options)
    options["samples"] = options["samples"] or (RANDOM_SAMPLES if request.inputs is None else None)
    samples = open_inputs(request.inputs, reference.graph, prompts=request.generate is not None, **options)
    memory = plan_memory(request, reference, candidate, samples)
    with open_target() as host, request.run_options.open_target() as target, closing(memory.keeper):
        evaluator = Evaluator(request, reference, candidate, samples, host, target, memory, progress)
        goal = goal_of(request, evaluator.ideal, candidate)
        diagnosis = evaluator.diagnose(candidate)
        evaluator.paired_outputs = _pair_outputs(reference, candidate, diagnosis, request.outputs)
        result = _diagnosed(evaluator, candidate, samples, goal, diagnosis)
        if diagnosis.failure and not diagnosis.suspects:
            return replace(result, failure=diagnosis.failure, misses=diagnosis.reasons)
        try:
            if evaluator.can_repair:
                return _repaired(evaluator, candidate, diagnosis, result)
            return _advised(evaluator, candidate, diagnosis, result)
        except KeyboardInterrupt:
            raise Interrupted(result) from None


def _diagnosed(
    evaluator: Evaluator, candidate: Model, samples: Samples, goal: Goal, diagnosis: CompareResult
) -> FixResult:
    """What is known before any repair is tried."""
    weight_files = (*evaluator.reference.companions, *candidate.companions)
    return FixResult(
        reference=str(evaluator.request.reference),
        candidate=str(evaluator.request.candidate),
        goal=goal,
        inputs=samples.description,
        choosing_samples=evaluator.calibration_samples.names,
        verifying_samples=evaluator.verification_samples.names,
        diagnosis=diagnosis,
        target=evaluator.target.facts(),
        versions=diagnosis.versions,
        notes=[*samples.notes, *_caveats(evaluator), *_timing_notes(diagnosis)],
        sources=[
            *(source for source in diagnosis.sources if source.role in ("reference", "candidate")),
            *(identify("weights", path, hashed=True) for path in weight_files),
            *(identify("labels", path, hashed=True) for path in [evaluator.request.labels] if path and path.is_file()),
            *(identify("inputs", path) for path in samples.paths),
        ],
    )


def _pair_outputs(
    reference: Model, candidate: Model, diagnosis: CompareResult, chosen: Sequence[str]
) -> dict[str, str]:
    """As the comparison paired them, or else by name, or else by position."""
    wanted, offered = reference.graph.outputs, candidate.graph.outputs
    pairs = {name: name for name in wanted if name in offered}
    pairs |= {row.name: row.candidate for row in diagnosis.outputs if row.name in wanted and row.candidate in offered}
    unpaired = [name for name in wanted if name not in pairs]
    spare = [name for name in offered if name not in pairs.values()]
    if len(unpaired) == len(spare):
        pairs.update(zip(unpaired, spare, strict=True))
    if not pairs:
        cause = f"none of its outputs ({', '.join(offered)}) pairs with one of the reference's ({', '.join(wanted)})"
        raise InputError(cause, subject=candidate.path, remedy="export both models with the same outputs")
    return {name: paired for name, paired in pairs.items() if name in chosen} or pairs


def _caveats(evaluator: Evaluator) -> Iterator[str]:
    if evaluator.calibration_samples is evaluator.verification_samples:
        yield "One sample was used both to choose the repair and to verify it. Give more --inputs for a real check."


def _timing_notes(comparison: CompareResult) -> list[str]:
    return [note for note in comparison.notes if note.startswith(LAYER_TIMES_NOTE)]


def _repaired(evaluator: Evaluator, candidate: Model, diagnosis: CompareResult, result: FixResult) -> FixResult:
    builder = Builder(evaluator, candidate, diagnosis)
    scores = [evaluator.score(candidate, evaluator.verification_samples, "verifying")]
    (recipe, model), verification = _search(builder, diagnosis, result.goal, any(scores[0].misses(result.goal)))
    models = [candidate] if model is candidate else [candidate, model]
    scores += [evaluator.score(each, evaluator.verification_samples, "verifying") for each in models[1:]]
    latencies, speed, node_times, reference_times = time_models(evaluator, models, profile=evaluator.memory.can_profile)
    diagnosis = with_given_times(diagnosis, reference_times, node_times[0], candidate.graph)
    verification = with_given_times(verification, reference_times, node_times[-1], model.graph)
    standings = [_standing(*each, result.goal) for each in zip(models, scores, latencies, strict=True)]
    misses = list(_misses(result.goal, scores[-1], standings[-1], verification))
    if misses and (own := next(evaluator.ideal.misses(result.goal), None)):
        misses.append(f"The reference itself misses the goal, on the samples used to choose the repair: {own}")
    if model is not candidate and not broken(diagnosis) and not any(scores[0].misses(result.goal)):
        evaluator.notes.append("The candidate fell short on the samples that chose the repair, though not on the rest.")
    return replace(
        result,
        model=str((files.write(model, evaluator.trial_path()) if model is candidate else model).path),
        goal_met=not misses,
        misses=misses,
        changes=list(describe(builder, recipe)),
        before=standings[0],
        after=standings[-1],
        speed=speed,
        improved=model is not candidate and _is_better(scores[0], scores[-1], result.goal, verification),
        diagnosis=diagnosis,
        verification=None if model is candidate and verification.verdict == "pass" else verification,
        notes=[*result.notes, *_timing_notes(diagnosis), *evaluator.notes],
    )


def _search(
    builder: Builder, diagnosis: CompareResult, goal: Goal, misses_elsewhere: bool
) -> tuple[Repaired, CompareResult]:
    """The best repair, and its comparison on all samples. The candidate may miss the goal only on the other samples."""
    evaluator, candidate = builder.evaluator, builder.original
    goal = search_goal(goal, evaluator.ideal, candidate, diagnosis)
    repaired = repair_faults(builder, Repaired(Recipe(), candidate), diagnosis)
    needs_margin = misses_elsewhere and repaired.model is candidate
    best = Repaired(*reduce_losses(builder, *repaired, goal, needs_margin=needs_margin)[:2])
    verification = evaluator.verify(best.model)
    if not broken(verification):
        return best, verification
    # Other kernels may run now, or only the other samples may show a fault.
    again = repair_faults(builder, best, verification)
    if again is best or again.model.size_bytes > (goal.max_size_bytes or math.inf):
        return best, verification
    evaluator.notes.append("One fault showed only at verification, so the verifying samples were used to repair it.")
    return again, evaluator.verify(again.model)


def _advised(evaluator: Evaluator, candidate: Model, diagnosis: CompareResult, result: FixResult) -> FixResult:
    score = evaluator.score(candidate, evaluator.verification_samples, "scoring the model")
    standing = _standing(candidate, score, time_models(evaluator, [candidate]).latencies[0], result.goal)
    verification = diagnosis if broken(diagnosis) else evaluator.verify(candidate)
    misses = list(_misses(result.goal, score, standing, verification))
    advice = advise(verification, falls_short=bool(misses))
    return replace(result, goal_met=not misses, misses=misses, advice=advice, before=standing)


def _is_better(before: Score, after: Score, goal: Goal, verification: CompareResult) -> bool:
    """On samples that did not choose the repair. A model that lacks an output, or does not run, is no better."""
    if verification.failure or not all(row.checked or row.reason == NOT_CHOSEN for row in verification.outputs):
        return False
    if not (before.usable and after.usable):
        return after.usable
    gains = [
        gain
        for earlier, later in zip(before.tasks, after.tasks, strict=True)
        for gain in _gains(earlier.result(limits_in(goal)), later.result(limits_in(goal)))
    ]
    return min(gains) > 0 if gains else after.loss < before.loss


def _gains(before: TaskResult, after: TaskResult) -> Iterator[float]:
    """Of the figures that the goal is about, and that moved: by how much each is better."""
    for figure in {*before.limits, *after.limits} or {"agreement"}:
        earlier, later = before.figures.get(figure), after.figures.get(figure)
        if earlier != later:
            sign = -1 if figure in (*before.at_most, *after.at_most) else 1
            yield -math.inf if later is None else math.inf if earlier is None else sign * (later - earlier)


def _misses(goal: Goal, score: Score, standing: Standing, comparison: CompareResult) -> Iterator[str]:
    yield from score.misses(goal)
    if goal.max_size_bytes is not None and standing.size_bytes > goal.max_size_bytes:
        yield f"The model has {standing.size_bytes:,} bytes, over the limit of {goal.max_size_bytes:,}."
    if faults := broken(comparison):
        more = f", and {len(faults) - 1} more" if faults[1:] else ""
        yield f"A layer is at fault: {', '.join(faults[0].nodes)} ({faults[0].cause}){more}."
    elif comparison.verdict == "fail" and not any(score.misses(goal)):
        yield f"On all samples, the comparison fails. {next(iter(comparison.reasons), '')}".strip()


def _standing(model: Model, score: Score, latency: Latency | None, goal: Goal) -> Standing:
    """The worst samples are left to the comparisons, which know when to keep them from a shared result."""
    tasks = [replace(task.result(limits_in(goal)), worst=[]) for task in score.tasks]
    agreeing = [task for task in tasks if task.figures.get("agreement") is not None]
    top1 = min(agreeing, key=lambda task: task.figures["agreement"] or 0, default=None)
    return Standing(
        tasks=tasks,
        top1_agreement=top1.figures["agreement"] if top1 else None,
        top1_interval=top1.intervals.get("agreement") if top1 else None,
        sqnr_db=score.sqnr_db if math.isfinite(score.sqnr_db) else None,
        cosine=score.cosine,
        identical=score.sqnr_db == math.inf,
        size_bytes=model.size_bytes,
        variant=variant_of(model),
        weight_bits=weight_bits(model),
        latency_us=latency,
    )
