"""The steps of one comparison: open, pair, collect, judge, diagnose.

1. `sources` opens both sides, `pairing` pairs their tensors, and `plan` divides the graphs into layers at the pairs.
2. `collect` runs every sample, within the budget of `memory`, and sums each layer's total error and own error.
3. `floor` measures how much own error rounding explains, in the layers where that is in question.
4. `verdict` turns those statistics into findings, and checks the outputs. It runs nothing.
5. `diagnose` runs experiments that clear a finding or confirm its cause, and ranks the suspects by their effect.
6. `result` builds the `CompareResult`.

`signatures` and `merged` repeat these steps for a file that holds several models. The package's docstring defines
the terms.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial

from msgspec.structs import replace

from bringup.core.errors import Interrupted, RunError, UnavailableError
from bringup.core.memory import release_freed
from bringup.core.progress import Progress, Step
from bringup.core.results.compare import CompareResult, TaskResult
from bringup.jobs.compare.collect.local import collect_locally
from bringup.jobs.compare.collect.runner import Runner
from bringup.jobs.compare.collect.stats import Measurements
from bringup.jobs.compare.comparison import Comparison
from bringup.jobs.compare.diagnose import diagnose
from bringup.jobs.compare.diagnose.failure import diagnose_failure
from bringup.jobs.compare.examine import examine_layers, layers_to_examine
from bringup.jobs.compare.floor.schedule import with_floors
from bringup.jobs.compare.layer_times import wants_layer_times, with_layer_times
from bringup.jobs.compare.merged import compare_merged, is_merged
from bringup.jobs.compare.pairing import pair_tensors
from bringup.jobs.compare.pictures import with_pictures
from bringup.jobs.compare.request import CompareRequest
from bringup.jobs.compare.result import build_result, check_limits_apply, failed_result, partial_result
from bringup.jobs.compare.signatures import compare_each_signature
from bringup.jobs.compare.sources import open_sides
from bringup.jobs.compare.verdict import Verdict, judge
from bringup.jobs.compare.verdict.unusable_pairs import unusable_pairs


def run_comparison(request: CompareRequest, progress: Progress) -> CompareResult:
    progress(Step("reading both sides"))
    return compare_each_signature(request, partial(_compare, progress=progress))


def _compare(request: CompareRequest, progress: Progress) -> CompareResult:
    with open_sides(request) as sides:
        comparison = Comparison.of(request, sides, pair_tensors(sides))
        layers_to_examine(comparison)  # refuse a wrong name before anything runs
        _ = comparison.tasks, comparison.labels, comparison.vocabulary  # reading these checks their arguments too
        try:
            if is_merged(comparison):
                return compare_merged(
                    comparison, partial(_measure, progress=progress), partial(_compare, progress=progress)
                )
        except RunError as error:
            return failed_result(comparison, error.failure, [], [])
        return _measure(comparison, progress)


def _measure(comparison: Comparison, progress: Progress) -> CompareResult:
    result = _measure_accuracy(comparison, progress)
    if result.failure or not wants_layer_times(comparison, result):
        return result
    release_freed()  # profiling loads the models anew, in another process
    try:
        return with_layer_times(comparison, result, progress)
    except KeyboardInterrupt:
        raise Interrupted(result) from None


def _measure_accuracy(comparison: Comparison, progress: Progress) -> CompareResult:
    try:
        with _collect_and_judge(comparison, progress) as (verdict, runner):
            unusable = unusable_pairs(verdict)
            if not unusable:
                return _diagnose(verdict, runner, progress)

        # Some pairs proved not to hold the same values. Without them, their nodes join the next layers,
        # so everything is measured a second and last time.
        comparison = comparison.skipping(unusable)
        with _collect_and_judge(comparison, progress) as (verdict, runner):
            return _diagnose(verdict, runner, progress)
    except RunError as error:
        return failed_result(comparison, error.failure, *diagnose_failure(comparison, error.failure))


@contextmanager
def _collect_and_judge(comparison: Comparison, progress: Progress) -> Iterator[tuple[Verdict, Runner]]:
    """The models stay loaded for the block. If the work is cut short, the error carries the result so far."""
    measurements = Measurements()
    try:
        with Runner(comparison, progress) as runner:
            for part in _collect(comparison, runner, progress):
                measurements.take(part)
            measurements = with_floors(comparison.plan, runner, measurements)
            verdict = judge(comparison, measurements)
            if effect := _cache_effect(verdict, runner, progress):
                measurements.cache_effect = effect
                verdict = judge(comparison, measurements)
            runner.close_unobserved()
            yield verdict, runner
    except KeyboardInterrupt:
        if not measurements.samples:
            raise
        raise Interrupted(partial_result(judge(comparison, measurements))) from None
    except UnavailableError as error:
        if measurements.samples:
            error.partial = partial_result(judge(comparison, measurements))
        raise


def _collect(comparison: Comparison, runner: Runner, progress: Progress) -> Iterable[Measurements]:
    if comparison.request.scheduler:
        from bringup.jobs.compare.collect.cluster import collect_on_cluster

        return collect_on_cluster(comparison, progress)
    return collect_locally(comparison, runner, range(comparison.sample_count))


def _cache_effect(verdict: Verdict, runner: Runner, progress: Progress) -> TaskResult | None:
    if not verdict.plan.between_models:
        return None
    from bringup.jobs.compare.cache_effect import measure_cache_effect

    return measure_cache_effect(verdict, runner, progress)


def _diagnose(verdict: Verdict, runner: Runner, progress: Progress) -> CompareResult:
    """Run the experiments that clear or explain each finding, and put the result together."""
    comparison = verdict.comparison
    check_limits_apply(verdict)
    diagnosis = diagnose(verdict, runner, progress)
    result = build_result(diagnosis.verdict, diagnosis.suspects)
    examined = examine_layers(comparison, verdict.measurements, runner)
    tasks = [with_pictures(task, comparison) for task in result.tasks]
    result = replace(result, differences=diagnosis.differences, examined=examined, tasks=tasks)
    if result.suspects and (staging := comparison.request.staging):
        from bringup.jobs.compare.extract.case import extract_case

        result = replace(result, extracted=extract_case(diagnosis.verdict, result.suspects[0], runner, staging))
    return result
