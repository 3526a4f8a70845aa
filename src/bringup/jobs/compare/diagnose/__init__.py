"""Explain the layers at fault, and rank them by their effect on the outputs.

To *weigh* a layer is to measure its share of the outputs' error, which `attribution` does. The steps are:

1. Clear what is harmless: int8 sums that saturate only on this CPU (`host_saturation`), findings that the outputs
   hardly suffer from (`suspects`), and rows in which the reference magnifies any error (`sensitive_rows`).
2. Add the faults that own error does not show, and clear the layers that only pass on zeros (`origins`).
3. Weigh the findings (`suspects`), and find each one's cause by experiment (`causes`).
4. If that does not explain a poor output, look for a faulty fused kernel (`fusion`), or weigh the sound layers too
   (`losses`).
5. List what differs between the two files (`differences`).

`failure` stands apart: it finds the layer at fault in a candidate that does not run.
"""

from __future__ import annotations

from dataclasses import dataclass

from bringup.core.progress import Progress, Step
from bringup.core.results.compare import Difference, Suspect
from bringup.jobs.compare.collect.runner import Runner
from bringup.jobs.compare.diagnose.differences import find_differences
from bringup.jobs.compare.diagnose.fusion import locate_fusion, output_fixed_by_observation
from bringup.jobs.compare.diagnose.host_saturation import tolerable_saturation
from bringup.jobs.compare.diagnose.losses import with_largest_losses
from bringup.jobs.compare.diagnose.origins import with_origins
from bringup.jobs.compare.diagnose.sensitive_rows import without_sensitive_rows
from bringup.jobs.compare.diagnose.suspects import Diagnoser
from bringup.jobs.compare.verdict import Verdict, judge


@dataclass(frozen=True)
class Diagnosis:
    verdict: Verdict  # with the findings that the experiments added, and without those that proved harmless
    suspects: list[Suspect]  # worst first
    differences: list[Difference]  # between the two files


def diagnose(verdict: Verdict, runner: Runner, progress: Progress) -> Diagnosis:
    """Run the experiments that clear or explain each finding."""
    if saturated := tolerable_saturation(verdict, runner):
        verdict = judge(verdict.comparison, verdict.measurements, excused=saturated)
    if harmless := Diagnoser(verdict, runner, progress).harmless_findings():
        verdict = judge(verdict.comparison, verdict.measurements, excused=saturated | harmless)
    while measurements := without_sensitive_rows(verdict, runner):
        verdict = judge(verdict.comparison, measurements, excused=saturated | harmless)
    verdict = with_origins(verdict, runner)
    return Diagnosis(verdict, _suspects(verdict, runner, progress), find_differences(verdict, runner))


def _suspects(verdict: Verdict, runner: Runner, progress: Progress) -> list[Suspect]:
    """The layers at fault; and a faulty fusion or else the largest losses, if that is what spoils the outputs."""
    plan, measurements = verdict.plan, verdict.measurements
    suspects = Diagnoser(verdict, runner, progress).suspects()
    if output := output_fixed_by_observation(plan, measurements, verdict.precision):
        worst = measurements.outputs[output.index].worst
        run = runner.run_sample(worst.sample if worst else 0)
        progress(Step("looking for a faulty fusion"))
        return [*suspects, locate_fusion(plan, measurements, output, run)]
    losses_may_matter = verdict.losses_add_up or (suspects and any(judged.imprecise for judged in verdict.outputs))
    if losses_may_matter and verdict.comparison.request.rank_losses:
        return with_largest_losses(suspects, verdict, runner, progress)
    return suspects
