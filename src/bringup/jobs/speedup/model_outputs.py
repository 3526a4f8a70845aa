"""Does a model compute what the baseline does, on every sample and in every output?"""

from __future__ import annotations

import math
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from operator import add

from bringup.accuracy.layout import LayoutOptions
from bringup.accuracy.outputs import OutputLimits, OutputStats, check_outputs, measure_output
from bringup.accuracy.precision import FLOAT32, Precision
from bringup.accuracy.slices import SliceLimits
from bringup.accuracy.tasks.base import Limits, Sample
from bringup.accuracy.tasks.check import TaskCheck, TaskFinding, unused_limit
from bringup.accuracy.tasks.choice import ChosenTask
from bringup.accuracy.thresholds import MIN_CACHE_DB, NEGLIGIBLE_DB
from bringup.core.errors import InputError
from bringup.core.results.speedup import Cell
from bringup.core.tensor import Tensor

Tensors = Mapping[str, Tensor]

MAX_CHANGED_INDICES = 0.5  # over all samples, at a lowered precision, where near-ties change some

_ANY_LAYOUT = LayoutOptions(transposed=True, ambiguous=True, reshaped=True)
_NEEDS_REAL_INPUTS = "but random inputs cannot judge a quantised model: give real --inputs"


class ModelCheck:
    """One variant against the baseline, a sample at a time."""

    def __init__(
        self,
        coarsest: Precision,
        tolerance: float | None,
        tasks: Sequence[ChosenTask],
        limits: Limits,
        *,
        random: bool,
        caches: Container[str] = (),
        compare_command: str = "bringup compare",
    ) -> None:
        """`coarsest` explains a difference between the two. `tolerance` is a share of an output's Euclidean norm."""
        if "sqnr_db" in limits:
            tolerance = 10 ** (-limits["sqnr_db"] / 20)
        self._tasks, self._limits = TaskCheck(tasks, limits, _ANY_LAYOUT), limits
        self._allowed = 10 ** (-coarsest.output_db / 20) if tolerance is None else tolerance
        self._by_precision = tolerance is None
        self._lowered = self._by_precision and coarsest != FLOAT32
        self._quantised = self._by_precision and coarsest.quantised
        self._random, self._caches = random, caches
        self._compare_command = compare_command
        self._stats: dict[str, dict[int, OutputStats]] = {}  # by output and sample
        self._missing: str | None = None

    def add(self, sample: Sample, expected: Tensors, outputs: Tensors) -> None:
        paired = {name: tensor for name, tensor in _paired(expected, outputs) if tensor is not None}
        self._missing = self._missing or next((name for name in expected if name not in paired), None)
        for name, tensor in paired.items():
            self._stats.setdefault(name, {})[sample.index] = measure_output(expected[name], tensor, _ANY_LAYOUT)
        self._tasks.add(expected, paired, sample)

    def cell(self) -> Cell:
        if self._missing:
            return _wrong(f"output {self._missing!r} is missing")
        findings = self._findings()
        decided = {name for finding in findings if self._is_decided_by(finding) for name in finding.result.outputs}
        totals = {name: reduce(add, samples.values()) for name, samples in self._stats.items()}
        for name, total in totals.items():
            if (shapes := total.shape_mismatch) and name not in decided:
                cause = f"has the shape {list(shapes.candidate)}, where the baseline's has {list(shapes.reference)}"
                return _wrong(f"output {name!r} {cause}")
            if count := total.total.nonfinite_mismatches:
                return _wrong(f"output {name!r} differs from the baseline's by NaN or Inf in {count:,} places")
        if failed := next((finding for finding in findings if finding.complaint), None):
            if self._quantised and self._random and not failed.asked_for:
                return Cell(unchecked=f"{failed.complaint}, {_NEEDS_REAL_INPUTS}")
            return self._wrong_somewhere(str(failed.complaint))
        if faults := list(self._faults(decided)):
            return self._at_fault(faults, totals)
        if void := [name for name, total in totals.items() if total.total.shared_nan_count]:
            return Cell(unchecked=f"output {void[0]!r} is NaN in the baseline too")
        if not any(total.total.signal or total.shape_mismatch for total in totals.values()):
            return Cell(
                unchecked="the baseline's outputs are empty or zero, so a model that computes nothing would match them"
            )
        if idle := next((finding for finding in findings if finding.unchecked), None):
            return Cell(output_checked=not idle.asked_for, unchecked=idle.unchecked or "")
        return Cell(output_checked=True)

    def _findings(self) -> list[TaskFinding]:
        """A tentative guess has no say against the user's own tolerance, nor on random inputs."""
        findings = self._tasks.findings()
        if (unused := unused_limit(self._limits, findings)) and not any(one.result.unmeasured for one in findings):
            raise InputError(unused, subject="--limit", remedy="choose one of those, or name another task with --task")
        doubted = self._random or not self._by_precision
        return [finding for finding in findings if finding.asked_for or not (finding.chosen.tentative and doubted)]

    def _is_decided_by(self, finding: TaskFinding) -> bool:
        """Between float models a guess does not excuse the values, unless they may change places."""
        excuses = self._by_precision and (self._quantised or finding.takes_any_order)
        return finding.decides and (finding.asked_for or excuses)

    def _faults(self, decided: set[str]) -> Iterator[tuple[str, str]]:
        """Each with its output's name."""
        for name, samples in self._stats.items():
            for number, stats in sorted(samples.items()):
                if name not in decided and not self._holds(name, stats):
                    where = f" on sample {number + 1} of {len(samples)}" if len(samples) > 1 else ""
                    yield name, f"output {name!r} {self._describe(stats)}{where}"

    def _at_fault(self, faults: Sequence[tuple[str, str]], totals: Mapping[str, OutputStats]) -> Cell:
        """Rounding can overturn one sample of a sound model. Then it is neither wrong nor shown to be right."""
        _, first = faults[0]
        if self._quantised and self._random:
            return Cell(unchecked=f"{first}, {_NEEDS_REAL_INPUTS}")
        for name, complaint in faults:
            if not self._rounding_may_explain(name, totals[name]):
                return self._wrong_somewhere(complaint)
        return Cell(unchecked=f"{first}, which rounding may explain; `{self._compare_command}` can tell")

    def _wrong_somewhere(self, complaint: str) -> Cell:
        return _wrong(f"{complaint}. To time it anyway, add --no-check. To find the layer: {self._compare_command}")

    def _rounding_may_explain(self, name: str, total: OutputStats) -> bool:
        if name in self._caches and self._quantised:  # only decoding from it can tell
            return total.sums.sqnr_db >= MIN_CACHE_DB
        if total.discrete:
            return self._lowered and total.changed_share <= MAX_CHANGED_INDICES
        return self._quantised and _relative_error(total) <= self._allowed

    def _holds(self, name: str, stats: OutputStats) -> bool:
        if stats.discrete:
            return not stats.changed_indices or (not self._by_precision and _relative_error(stats) <= self._allowed)
        if not stats.total.signal:  # zeros have no SQNR, and count as a norm of 1
            return _relative_error(stats) <= self._allowed
        least_db = -20 * math.log10(self._allowed) if self._allowed > 0 else math.inf
        limits = OutputLimits(least_db, allow_shared_nan=True)
        if self._by_precision:
            slices = SliceLimits(self._allowed * 10 ** (-NEGLIGIBLE_DB / 20), relative_rounding=not self._quantised)
            limits = replace(limits, near_ties="each", slices=slices)
        return not check_outputs({name: stats}, limits)

    def _describe(self, stats: OutputStats) -> str:
        if stats.discrete:
            return f"differs in {stats.changed_indices:,} of {stats.total.elements:,} values"
        if (error := _relative_error(stats)) > self._allowed:
            return f"has a relative error of {error:.3g} (allowed: {self._allowed:.3g})"
        return "is close overall, but one row or channel is wrong, or its top-1 class differs"


def _wrong(reason: str) -> Cell:
    return Cell(status="wrong-output", reason=reason, output_checked=True)


def _paired(expected: Tensors, outputs: Tensors) -> Iterator[tuple[str, Tensor | None]]:
    """By name. Converters rename and reorder outputs, so the rest pair by size and then by position."""
    others = [name for name in outputs if name not in expected]
    for name, tensor in expected.items():
        if name in outputs or not others:
            yield name, outputs.get(name)
            continue
        partner = next((other for other in others if outputs[other].data.size == tensor.data.size), others[0])
        others.remove(partner)
        yield name, outputs[partner]


def _relative_error(stats: OutputStats) -> float:
    return math.sqrt(stats.total.error / (stats.total.signal or 1))
