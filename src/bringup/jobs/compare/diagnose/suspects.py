"""From the layers that were judged at fault to the suspects of a result: explained, and worst first."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from bringup.accuracy.thresholds import SERIOUS_SHARE
from bringup.core.progress import Progress, Step
from bringup.core.results.compare import Suspect
from bringup.jobs.compare.collect.runner import Runner
from bringup.jobs.compare.diagnose.attribution import output_error_shares, survives_overflow
from bringup.jobs.compare.diagnose.causes import Explanation, explain, explain_untested, suspect_nodes
from bringup.jobs.compare.diagnose.output_error import error_to_explain
from bringup.jobs.compare.verdict import Verdict

MAX_ATTRIBUTED = 16  # layers whose share of the output error is measured; each costs a run on a few samples
ATTRIBUTION_SAMPLES = 3
MAX_EXPLAINED = 8  # layers whose cause is tested; each costs some trials
MAX_DUMPED_ELEMENTS = 1 << 22  # a cause is tested on whole tensors, and between dumps nothing else holds one


class Diagnoser:
    """Runs samples again to weigh and explain the findings. Layers are given by their index in the plan."""

    def __init__(self, verdict: Verdict, runner: Runner, progress: Progress) -> None:
        self._plan, self._measurements = verdict.plan, verdict.measurements
        self._judgements, self._findings = verdict.judgements, verdict.findings
        self._outputs, self._outputs_fail = error_to_explain(verdict), bool(verdict.output_faults)
        self._runner, self._progress = runner, progress

    def harmless_findings(self) -> dict[int, str]:
        """The layers whose findings the outputs do not suffer from, each with a remark that says so."""
        # Where other layers ruin the outputs as well, even a large loss has a small share.
        minor = "Repairing it alone gains little." if self._outputs_fail else "The outputs hardly suffer from it."
        reasons = dict.fromkeys(self._minor_findings(), minor)
        reasons |= dict.fromkeys(self._survived_overflows(), "The outputs stay right with Inf in their place.")
        remarks = {}
        for index, reason in reasons.items():
            node = suspect_nodes(self._plan, self._plan.layers[index])[-1]
            remarks[index] = f"In {node}, {self._findings[index].text}. {reason}"
        return remarks

    def suspects(self) -> list[Suspect]:
        """Fatal findings first, then by share of the output error, then by severity. One for each set of nodes."""
        by_severity = sorted(self._findings, key=self._severity_order)
        shares = self._output_error_shares(by_severity)
        ranked = sorted(by_severity, key=lambda index: (not self._is_fatal(index), -round(shares.get(index, 0), 2)))
        suspects: dict[tuple[str, ...], Suspect] = {}
        for index, explanation in self._explanations(ranked):
            suspects.setdefault(explanation.nodes, suspect_of(explanation, index, shares.get(index)))
        return list(suspects.values())

    def _minor_findings(self) -> list[int]:
        """The layers with a mild finding that are shown to cause little of the output error."""
        mild = sorted((index for index, finding in self._findings.items() if finding.mild), key=self._severity)
        shares = self._output_error_shares(mild)
        return [index for index in mild if shares.get(index, 0) < SERIOUS_SHARE] if shares else []

    def _survived_overflows(self) -> Iterator[int]:
        """The overflows that the outputs survive, up to the first that they do not."""
        if not self._plan.reference.can_cut:
            return
        overflows = [index for index, finding in self._findings.items() if finding.symptom == "overflow"]
        for index in overflows[:MAX_ATTRIBUTED]:
            if not survives_overflow(self._plan, self._runner.run_sample(self._worst_sample(index)), index):
                return
            yield index

    def _is_fatal(self, index: int) -> bool:
        return self._findings[index].is_fatal

    def _severity_order(self, index: int) -> tuple[bool, float]:
        return not self._is_fatal(index), self._severity(index)

    def _severity(self, index: int) -> float:
        """A sort key, lowest for the worst: a fatal finding's place in the model, or the SQNR less what is expected."""
        if self._is_fatal(index):
            return index
        stats = self._measurements.layers[index]
        return (stats.own or stats.total).sqnr_db - min(self._judgements[index].limit_db or 0, 200)

    def _output_error_shares(self, worst_first: Sequence[int]) -> dict[int, float]:
        if not worst_first or not self._plan.reference.can_cut:
            return {}
        self._progress(Step("weighing the suspects"))
        samples = list(dict.fromkeys([self._worst_sample(worst_first[0]), *sorted(self._measurements.samples)]))
        runs = map(self._runner.run_sample, samples[:ATTRIBUTION_SAMPLES])
        shares = output_error_shares(
            self._plan, runs, self._outputs, [(index,) for index in worst_first[:MAX_ATTRIBUTED]]
        )
        return {index: share for (index,), share in shares.items()}

    def _explanations(self, ranked: Sequence[int]) -> Iterator[tuple[int, Explanation]]:
        run = None
        for rank, index in enumerate(ranked):
            layer, finding = self._plan.layers[index], self._findings[index]
            if self._is_too_costly_to_test(index, rank):
                yield index, explain_untested(self._plan, layer, finding)
                continue
            sample = self._worst_sample(index) if finding.sample is None else finding.sample
            if run is None or run.sample != sample:
                run = None  # free one sample's tensors before the next are made
                run = self._runner.run_sample(sample)
            self._progress(Step("testing explanations", rank, min(len(ranked), MAX_EXPLAINED)))
            limit_db = self._judgements[index].limit_db
            yield index, explain(self._plan, layer, finding, run, math.inf if limit_db is None else limit_db)

    def _is_too_costly_to_test(self, index: int, rank: int) -> bool:
        between_dumps = not (self._plan.reference.model or self._plan.candidate.model)
        if between_dumps and math.prod(self._measurements.layers[index].shape or ()) > MAX_DUMPED_ELEMENTS:
            return True
        return rank >= MAX_EXPLAINED and self._plan.reference.can_cut

    def _worst_sample(self, index: int) -> int:
        stats = self._measurements.layers[index]
        worst = stats.worst_own or stats.worst
        return worst.sample if worst else min(self._measurements.samples)


def suspect_of(explanation: Explanation, layer: int, share: float | None) -> Suspect:
    return Suspect(
        nodes=list(explanation.nodes),
        cause=explanation.cause,
        evidence=explanation.evidence,
        remedy=explanation.remedy,
        layer=layer,
        output_error_share=share,
        weight_scales=explanation.weight_scales,
    )
