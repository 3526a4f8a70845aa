"""Do a device's outputs agree with the CPU's, as far as the precision lets them?

Both ran the same file, so they share its quantisation error, and are held closer than a conversion and its source.
"""

from __future__ import annotations

import math
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from bringup.accuracy import precision
from bringup.accuracy.layout import LayoutOptions
from bringup.accuracy.outputs import (
    Fault,
    OutputLimits,
    OutputStats,
    check_outputs,
    holds_indices,
    measure_output,
    ruined_slice,
)
from bringup.accuracy.precision import Precision
from bringup.accuracy.slices import SliceLimits
from bringup.accuracy.tasks.base import Limits, Misfit, Sample, Task
from bringup.accuracy.tasks.check import TaskCheck, TaskFinding, unused_limit
from bringup.accuracy.tasks.choice import choose_tasks
from bringup.accuracy.thresholds import NEGLIGIBLE_DB
from bringup.core.graph import Graph
from bringup.core.tensor import Array, Feeds, Tensor, is_text

Tensors = Mapping[str, Array]

FLOAT_DB = 30  # accelerators compute a float model in float16
QUANTISED_DB = 20
UNSTEADY_MARGIN_DB = 10  # below what a nudge of the inputs does, since a device rounds differently in every layer
STEPS = 2.5  # a quantised output may be off by two steps, however small its values are
MAX_CHANGED_INDICES = 0.5
UNSTEADY_INDICES = 0.1  # where a nudge changes this share of them, any number may change on a device

_ANY_SHAPE = LayoutOptions(reshaped=True)


class Agreement(NamedTuple):
    sqnr_db: float  # of the worst output
    complaint: str | None
    warning: str | None = None


@dataclass(frozen=True)
class Purpose:
    """What the outputs are for, as far as the user has said, and the inputs that they came from."""

    task: Task | None = None
    limits: Limits = field(default_factory=Limits)
    feeds: Feeds = field(default_factory=dict)
    random: bool = True


def judge_outputs(
    graph: Graph,
    variant: str | None,
    on_cpu: Tensors,
    on_device: Tensors,
    nudged: Tensors | None = None,
    purpose: Purpose | None = None,
) -> Agreement | None:
    """None if there is nothing to judge.

    `nudged` has the CPU's outputs for `nudge`d inputs, which show how much this model magnifies rounding. Where it is
    empty that could not be measured, and the limit is the loosest that the precision allows.
    """
    allowed = precision.coarsest([precision.of_variant(variant or "unquantized"), precision.FLOAT16])
    stats = _measure(graph, on_cpu, on_device)
    if changed := [name for name in on_cpu if _is_other_text(on_cpu[name], on_device.get(name))]:
        return Agreement(-math.inf, f"output {changed[0]!r} has different text from the CPU's")
    if not stats:
        return None
    purpose = purpose or Purpose()
    try:
        findings = _binding_findings(graph, on_cpu, on_device, nudged, purpose)
    except Misfit as misfit:  # one --task serves a whole folder
        guessed = judge_outputs(graph, variant, on_cpu, on_device, nudged, replace(purpose, task=None))
        return guessed and guessed._replace(warning=f"--task was not applied: {misfit.cause}")
    nudge_effects = _measure(graph, on_cpu, nudged or {})
    indices = {name for name in stats if holds_indices(_as_tensor(graph, name, on_cpu[name]))}
    limits, sqnr_db = {}, {}
    for name, output in stats.items():
        if name in indices:
            limits[name] = _index_limits(nudge_effects.get(name))
        else:
            least_db = _usual_db(allowed) if nudged is None else _eased_db(allowed, nudge_effects.get(name))
            least_db = purpose.limits.get("sqnr_db", least_db)
            limits[name] = _value_limits(output, least_db, _step(graph, name), allowed)
        sqnr_db[name] = -math.inf if output.shape_mismatch else math.inf if name in indices else output.total.sqnr_db

    for finding in findings:  # a guess does not excuse the values of one file, unless they may change places
        if finding.decides and (finding.asked_for or finding.takes_any_order):
            for name in stats.keys() & finding.result.outputs:
                stats[name] = replace(stats[name], shape_mismatch=None, changed_indices=0)
                limits[name] = OutputLimits(allow_shared_nan=True)

    faults = check_outputs(stats, limits)
    complaint = next((finding.complaint for finding in findings if finding.complaint), None)
    if faults and not complaint:
        worst = min(faults, key=sqnr_db.__getitem__)
        complaint = f"output {worst!r} {_describe(faults[worst][0], stats[worst], limits[worst], allowed)}"
    warning = _near_tie_warning(stats, faults) or _zeros_warning(stats) or next(_task_warnings(findings, purpose), None)
    return Agreement(min(sqnr_db.values()), complaint, warning)


def unusable_output(graph: Graph, outputs: Tensors) -> str | None:
    """What is wrong with a run's outputs in themselves, whatever another device gives."""
    if missing := [name for name in graph.outputs if name not in outputs]:
        return f"output {missing[0]!r} is missing"
    for name, values in outputs.items():
        if values.dtype.kind != "f" or not values.size:
            continue
        if count := np.count_nonzero(np.isnan(values)):
            return f"output {name!r} is NaN in {count:,} of {values.size:,} values"
        if np.isinf(values).all():  # some may be meant, as in masked logits
            return f"output {name!r} is infinite in every value"
    return None


def nudge(graph: Graph, feeds: Tensors, seed: int) -> dict[str, Array] | None:
    """The inputs with about the noise of one rounding to 8 bits. None if all are indices, which cannot be nudged."""
    chance, moved = np.random.default_rng(seed), {}
    for name, values in feeds.items():
        if values.size and values.dtype.kind == "f":
            step = np.ptp(np.nan_to_num(values.astype(float), posinf=0, neginf=0)) / 255
            moved[name] = np.asarray(values + chance.uniform(-0.5, 0.5, values.shape) * step, values.dtype)
        elif values.dtype.kind in "iu" and (graph.info(name).quantization or values.dtype == np.uint8):
            limits, steps = np.iinfo(values.dtype), chance.choice([-1, 0, 1], values.shape, p=[0.05, 0.9, 0.05])
            moved[name] = np.asarray(np.clip(values + steps, limits.min, limits.max), values.dtype)
    return {**feeds, **moved} if moved else None


def _binding_findings(
    graph: Graph, on_cpu: Tensors, on_device: Tensors, nudged: Tensors | None, purpose: Purpose
) -> list[TaskFinding]:
    """On one sample, a score at a threshold can fail a guessed task. A nudge then does the task about as much harm."""
    by_nudge = _findings(graph, on_cpu, nudged, purpose) if nudged else []
    harm = {one.chosen.outputs: one.loss * 10 ** (UNSTEADY_MARGIN_DB / 10) for one in by_nudge if one.loss}
    findings = []
    for finding in _findings(graph, on_cpu, on_device, purpose):
        if finding.asked_for:
            findings.append(finding)
        elif not (finding.chosen.tentative and purpose.random):
            is_like_a_nudge = finding.loss is not None and finding.loss <= harm.get(finding.chosen.outputs, -1)
            findings.append(finding.excused() if is_like_a_nudge else finding)
    return findings


def _findings(graph: Graph, on_cpu: Tensors, other: Tensors, purpose: Purpose) -> list[TaskFinding]:
    check = TaskCheck(choose_tasks(purpose.task, graph, list(on_cpu)), purpose.limits, _ANY_SHAPE)
    expected, actual = ({name: _as_tensor(graph, name, side[name]) for name in side} for side in (on_cpu, other))
    check.add(expected, actual, Sample(feeds=purpose.feeds))
    return check.findings()


def _task_warnings(findings: Sequence[TaskFinding], purpose: Purpose) -> Iterator[str]:
    yield from (finding.unchecked for finding in findings if finding.unchecked)
    if unused := unused_limit(purpose.limits, findings):
        yield f"a --limit was not applied: {unused}"


def _measure(graph: Graph, on_cpu: Tensors, other: Tensors) -> dict[str, OutputStats]:
    return {
        name: measure_output(_as_tensor(graph, name, values), _as_tensor(graph, name, other[name]), _ANY_SHAPE)
        for name, values in on_cpu.items()
        if name in other and (values.size or other[name].size) and values.dtype.kind in "fiub"
    }


def _is_other_text(on_cpu: Array, on_device: Array | None) -> bool:
    return is_text(on_cpu.dtype) and on_device is not None and not np.array_equal(on_cpu, on_device)


def _usual_db(allowed: Precision) -> float:
    return QUANTISED_DB if allowed.quantised else FLOAT_DB


def _eased_db(allowed: Precision, nudge_effect: OutputStats | None) -> float:
    if nudge_effect is None or nudge_effect.shape_mismatch:
        return allowed.output_db
    return max(allowed.output_db, min(_usual_db(allowed), nudge_effect.total.sqnr_db - UNSTEADY_MARGIN_DB))


def _value_limits(stats: OutputStats, least_db: float, step: float, allowed: Precision) -> OutputLimits:
    # Where the signal itself is a step or two, being off by as much would excuse an output of zeros.
    peak = max(0.0, stats.total.reference_max, -stats.total.reference_min)
    slices = SliceLimits(10 ** (-(least_db + NEGLIGIBLE_DB) / 20), relative_rounding=not allowed.quantised)
    return OutputLimits(least_db, min(STEPS * step, peak / 2), near_ties="each", allow_shared_nan=True, slices=slices)


def _index_limits(nudge_effect: OutputStats | None) -> OutputLimits:
    unsteady = nudge_effect is not None and nudge_effect.changed_share >= UNSTEADY_INDICES
    return OutputLimits(max_changed_indices=1.0 if unsteady else MAX_CHANGED_INDICES)


def _describe(fault: Fault, stats: OutputStats, limits: OutputLimits, allowed: Precision) -> str:
    if shapes := stats.shape_mismatch:
        return f"has the shape {list(shapes.candidate)}, but {list(shapes.reference)} on the CPU"
    if fault == "nonfinite":
        return f"differs from the CPU's by NaN or Inf in {stats.total.nonfinite_mismatches} places"
    if fault == "indices":
        return _changed_indices(stats)
    if fault == "slice" and (ruined := ruined_slice(stats, limits)):
        return (
            f"has a signal-to-noise ratio (SQNR) of {ruined.sqnr_db:.1f} dB against the CPU's at index "
            f"{ruined.position} of axis {ruined.axis}"
        )
    change = stats.top1 and stats.top1.first_clear_change(limits.min_sqnr_db, limits.negligible_error)
    if fault == "clear_change" and change:
        classes = f"puts class {change.candidate_class} first, where the CPU has class {change.reference_class}"
        return f"{classes}, and the gap is too large for {allowed.name} rounding to explain"
    limit = f"{allowed.name} rounding alone would give at least {limits.min_sqnr_db:.0f} dB"
    return f"has a signal-to-noise ratio (SQNR) of {stats.total.sqnr_db:.1f} dB against the CPU's; {limit}"


def _near_tie_warning(stats: Mapping[str, OutputStats], failed: Container[str]) -> str | None:
    for name, output in stats.items():
        if output.changed_indices and name not in failed:
            return f"output {name!r} {_changed_indices(output)}, which near-ties may explain"
    return None


def _zeros_warning(stats: Mapping[str, OutputStats]) -> str | None:
    if any(output.total.signal or output.shape_mismatch for output in stats.values()):
        return None
    return "the CPU's outputs are all zero on these inputs, so a device that computes nothing would agree with them"


def _changed_indices(stats: OutputStats) -> str:
    return f"differs from the CPU's in {stats.changed_indices} of {stats.total.elements} values"


def _step(graph: Graph, name: str) -> float:
    """Between two values that a quantised output can take, be it stored so or dequantised last. Else 0."""
    if qparams := graph.info(name).quantization:
        return float(qparams.scale.max())
    writer = graph.producers.get(name)
    if writer is None or writer.kind != "DequantizeLinear":
        return 0
    if writer.inputs[1:] and writer.inputs[1] in graph.constants:
        return float(np.max(graph.constants[writer.inputs[1]]))
    return _step(graph, writer.inputs[0])


def _as_tensor(graph: Graph, name: str, values: Array) -> Tensor:
    return Tensor(values, graph.info(name).quantization if values.dtype.kind in "iu" else None)
