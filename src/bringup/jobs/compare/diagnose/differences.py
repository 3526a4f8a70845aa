"""List what differs between the two files, and find out which of it the samples exercised.

Each difference is made in the reference's layer, and that is run. If the samples show no change, other values are
tried. A difference that no value shows, or that the candidate undoes elsewhere in the layer, is no difference.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from bringup.accuracy.layout import without_mask
from bringup.accuracy.outputs import holds_text, measure_output
from bringup.accuracy.precision import FLOAT32
from bringup.core.graph import Graph, TensorInfo
from bringup.core.results.compare import Difference
from bringup.core.tensor import Array, Feeds, Tensor
from bringup.graph.differences import GraphComparer, NodeDifference
from bringup.graph.matching.pair import Pair
from bringup.jobs.compare.collect.runner import Runner, SampleRun
from bringup.jobs.compare.comparison import Comparison
from bringup.jobs.compare.diagnose.causes.experiment import Experiment
from bringup.jobs.compare.plan import LayerPlan, PlannedLayer
from bringup.jobs.compare.verdict import Verdict
from bringup.jobs.compare.verdict.findings import Finding
from bringup.measure.tensors import compare_tensors

MAX_TESTED = 48  # differences; each costs a run of one layer on each sample
MAX_TESTED_ALIKE = 3  # of those that read the same, as one epsilon in every block does
MAX_SAMPLES = 16
_PROBE_FACTORS = (-1, 1e-6, 1e-3, 1e3, 1e6)


class _Outcome(Enum):
    EXERCISED = auto()
    UNEXERCISED = auto()
    UNKNOWN = auto()
    HARMLESS = auto()


@dataclass
class _Case:
    layer: PlannedLayer
    difference: NodeDifference
    outcome: _Outcome | None = None  # None while the samples so far have shown no change


def graph_comparer(plan: LayerPlan, *, ignore_rounding: bool = True) -> GraphComparer:
    counterparts = {name: plan.layers[index].pair.reference for name, index in plan.by_candidate.items()}
    for layer in plan.layers:  # an input is paired after its quantiser, and may be read before it too
        if not layer.subgraph.nodes and len(layer.candidate_subgraph.inputs) == 1:
            counterparts.setdefault(layer.candidate_subgraph.inputs[0], layer.pair.reference)
    return GraphComparer(plan.partitioner, plan.candidate_partitioner, counterparts, ignore_rounding)


def output_differences(comparison: Comparison) -> Iterator[Difference]:
    """The outputs that only one side has, or that hold another kind of value. No sample is needed to exercise that."""
    reference, candidate = comparison.plan.reference.graph, comparison.plan.candidate.graph
    shared = _shared_outputs(reference, candidate, comparison.pairs)
    chosen = comparison.request.outputs  # the others have not been paired
    for name in reference.outputs:
        if name not in shared and (name in chosen or not chosen):
            yield _at_output(reference, name, f"The reference has the output {name!r}, and the candidate does not.")
    for name in candidate.outputs:
        if name not in shared.values() and not chosen:
            yield _at_output(candidate, name, f"The candidate has the output {name!r}, and the reference does not.")
    for name, other in shared.items():
        ours, theirs = _kind_of_value(reference.info(name)), _kind_of_value(candidate.info(other))
        if ours and theirs and ours != theirs:
            yield _at_output(reference, name, f"The output {name!r} holds {theirs} where the reference's holds {ours}.")


def find_differences(verdict: Verdict, runner: Runner) -> list[Difference]:
    plan = verdict.plan
    if not plan.between_models:
        return []
    cases = list(_cases(verdict))
    alike: Counter[str] = Counter()
    tested: list[_Case] = []
    for case in cases:
        alike[case.difference.what] += case.outcome is None
        if case.outcome is None and alike[case.difference.what] <= MAX_TESTED_ALIKE and len(tested) < MAX_TESTED:
            tested.append(case)
    _test(tested, verdict, runner)

    groups: dict[str, list[_Case]] = defaultdict(list)
    for case in cases:
        groups[case.difference.what].append(case)
    rows = [_row(what, group) for what, group in groups.items()]
    return [*output_differences(verdict.comparison), *filter(None, rows)]


def _shared_outputs(reference: Graph, candidate: Graph, pairs: Sequence[Pair]) -> dict[str, str]:
    """The candidate's output for each of the reference's: its pair, or else its namesake."""
    namesakes = {name: name for name in reference.outputs if name in candidate.outputs}
    ends = [pair for pair in pairs if pair.reference in reference.outputs and pair.candidate in candidate.outputs]
    return namesakes | {pair.reference: pair.candidate for pair in ends}


def _kind_of_value(info: TensorInfo) -> str | None:
    """Another width is rounding, and so are integers with a scale."""
    if info.quantization or "float" in (info.dtype or ""):
        return "real numbers"
    return "integers" if "int" in (info.dtype or "") else "booleans" if info.dtype == "bool" else None


def _at_output(graph: Graph, output: str, what: str) -> Difference:
    producer = graph.producers.get(output)
    return Difference(nodes=[producer.name] if producer else [], what=what, exercised=True)


def _cases(verdict: Verdict) -> Iterator[_Case]:
    """With an outcome already where no trial is needed or possible."""
    comparer, findings = graph_comparer(verdict.plan), verdict.findings
    for layer in verdict.plan.comparable_layers():
        for difference in comparer.differences(layer.subgraph, layer.candidate_subgraph):
            is_at_fault = layer.index in findings
            if difference.subject == "clamp" and layer.precision.quantised:
                continue  # a quantiser's range does a Clip's work
            if difference.is_shape and not is_at_fault:
                continue
            if difference.subject in ("opset", "clamp"):
                yield _Case(layer, difference, _Outcome.EXERCISED if is_at_fault else _Outcome.UNEXERCISED)
            elif difference.subject == "body":  # no trial can change a node inside another
                if_sound = _Outcome.UNEXERCISED if _is_exact(layer, verdict) else _Outcome.UNKNOWN
                yield _Case(layer, difference, _Outcome.EXERCISED if is_at_fault else if_sound)
            else:
                yield _Case(layer, difference)


def _test(cases: list[_Case], verdict: Verdict, runner: Runner) -> None:
    samples = _worst_samples_first(cases, verdict)
    run = None
    for sample in samples[:MAX_SAMPLES]:
        if all(case.outcome for case in cases):
            return
        run = None  # free one sample's tensors before the next are made
        run = runner.run_sample(sample)
        for case in cases:
            case.outcome = case.outcome or _on_sample(case, verdict, run)
    for case in cases:
        if run and case.outcome is None:
            all_tried = len(samples) <= MAX_SAMPLES or _is_exact(case.layer, verdict)
            unexercised = _Outcome.UNEXERCISED if all_tried else _Outcome.UNKNOWN
            case.outcome = unexercised if _can_matter(case, verdict.plan, run) else _Outcome.HARMLESS


def _worst_samples_first(cases: list[_Case], verdict: Verdict) -> list[int]:
    of_layers = [verdict.measurements.layers.get(case.layer.index) for case in cases]
    worst = [stats.worst_own.sample for stats in of_layers if stats and stats.worst_own]
    return list(dict.fromkeys([*worst, *sorted(verdict.measurements.samples)]))


def _on_sample(case: _Case, verdict: Verdict, run: SampleRun) -> _Outcome | None:
    difference, is_at_fault = case.difference, case.layer.index in verdict.findings
    if difference.changed is None:
        return _wiring_on_sample(difference, run, is_at_fault=is_at_fault)
    if (tensors := run.tensor_pair(case.layer)) and holds_text(tensors.reference):  # trials take only numbers
        changed_text = measure_output(tensors.own or tensors.reference, tensors.candidate).changed_indices
        return _Outcome.EXERCISED if changed_text else None
    experiment = _experiment(case, verdict.plan, run)
    if experiment is None:
        return _Outcome.HARMLESS if difference.is_shape else _Outcome.UNKNOWN
    changed = experiment.run_with_node(difference.changed, difference.constants)
    change = _change(experiment.expected, changed, masked=case.layer.masked)
    if not change:
        return None
    if is_at_fault:  # another format may count its axes otherwise, so there the change must explain the fault
        is_doubtful = difference.is_shape and verdict.plan.reference.format != verdict.plan.candidate.format
        return _Outcome.HARMLESS if is_doubtful and not experiment.fit(changed) else _Outcome.EXERCISED
    shown = _change(experiment.expected, experiment.actual, masked=case.layer.masked)
    return _Outcome.EXERCISED if change <= 4 * shown else _Outcome.HARMLESS


def _wiring_on_sample(difference: NodeDifference, run: SampleRun, *, is_at_fault: bool) -> _Outcome | None:
    """Other values that give the right output have been arranged otherwise on purpose."""
    for names in difference.tensors:
        expected, actual = (run.reference(name) for name in names)
        if expected is None or actual is None or not np.array_equal(expected.real(), actual.real()):
            return _Outcome.EXERCISED if is_at_fault else _Outcome.HARMLESS
    return None


def _can_matter(case: _Case, plan: LayerPlan, run: SampleRun) -> bool:
    """Another source or constant does. An attribute may be a default spelled out, or unused in this mode."""
    difference = case.difference
    if difference.subject != "attribute" or difference.is_shape:
        return not difference.is_shape
    if (tensors := run.tensor_pair(case.layer)) and holds_text(tensors.reference):
        return True
    experiment = _experiment(case, plan, run)
    assert experiment and difference.changed
    for feeds in _probes(experiment.feeds, free_sizes=_has_free_image_sizes(plan)):
        before = experiment.run_with_node(difference.node, feeds=feeds)
        if before is not None and _change(before, experiment.run_with_node(difference.changed, feeds=feeds)):
            return True
    return False


def _probes(feeds: Feeds, *, free_sizes: bool) -> Iterator[Feeds]:
    """The layer's inputs with another sign, far smaller, far larger, and one row and column larger."""
    for factor in _PROBE_FACTORS:
        with np.errstate(all="ignore"):
            yield {
                name: np.asarray(v * v.dtype.type(factor)) if v.dtype.kind == "f" else v for name, v in feeds.items()
            }
    if free_sizes:
        widths = ((0, 0), (0, 0), (0, 1), (0, 1))
        yield {name: np.pad(v, widths, "edge") if v.ndim == 4 and v.size else v for name, v in feeds.items()}


def _has_free_image_sizes(plan: LayerPlan) -> bool:
    shapes = [plan.candidate.graph.info(name).shape or () for name in plan.candidate.graph.inputs]
    return any(len(shape) == 4 and not isinstance(shape[2], int) for shape in shapes)


def _experiment(case: _Case, plan: LayerPlan, run: SampleRun) -> Experiment | None:
    if case.layer.index not in run.own or run.tensor_pair(case.layer) is None:
        return None
    return Experiment(plan, case.layer, Finding("unexplained", case.difference.what), run, math.inf)


def _change(before: Array, after: Array | None, *, masked: bool = False) -> float:
    """The squared error between two outputs; 0 if float32's rounding explains it, and infinite if one has failed."""
    if after is None or before.shape != after.shape:
        return math.inf
    sides = Tensor(before), Tensor(after)
    sums = compare_tensors(*(without_mask(*sides) if masked else sides))
    if sums.nonfinite_mismatches:
        return math.inf
    becomes_zero = bool(np.any((after == 0) & (before != 0)))  # however small it was, it may be a divisor
    return sums.error if sums.sqnr_db < FLOAT32.layer_db or becomes_zero else 0.0


def _is_exact(layer: PlannedLayer, verdict: Verdict) -> bool:
    """Whether the layer gave the reference's values on every sample, so that none exercised anything."""
    stats = verdict.measurements.layers.get(layer.index)
    return bool(stats and stats.own and stats.own.sqnr_db >= FLOAT32.layer_db and not stats.own.nonfinite_mismatches)


def _row(what: str, cases: list[_Case]) -> Difference | None:
    """One row for the nodes that differ alike. Those that were not tested go with those that were."""
    outcomes = {case.outcome for case in cases}
    if outcomes <= {_Outcome.HARMLESS, None}:
        return None
    listed = [case for case in cases if case.outcome is not _Outcome.HARMLESS]
    unexercised = _Outcome.UNEXERCISED in outcomes and _Outcome.UNKNOWN not in outcomes
    exercised = True if _Outcome.EXERCISED in outcomes else False if unexercised else None
    return Difference(
        nodes=list(dict.fromkeys(case.difference.node.name for case in listed)), what=what, exercised=exercised
    )
