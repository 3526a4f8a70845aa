"""Outputs whose meaning is not known are judged in decibels."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from bringup.accuracy.tasks.base import BaseStats, BaseTask, Limits, Sample, Tensors
from bringup.accuracy.thresholds import MIN_OUTPUT_DB
from bringup.core.tensor import Tensor, is_text
from bringup.measure.sums import Sums
from bringup.measure.tensors import compare_tensors


@dataclass(frozen=True)
class TensorStats(BaseStats):
    sums: Mapping[str, Sums] = field(default_factory=dict)  # by output

    def __add__(self, later: TensorStats) -> TensorStats:
        names = {**self.sums, **later.sums}
        return TensorStats({name: self.sums.get(name, Sums()) + later.sums.get(name, Sums()) for name in names})

    def figures(self) -> dict[str, float]:
        return {"sqnr_db": min(sums.sqnr_db for sums in self.sums.values())} if self.sums else {}

    def why_unmeasured(self) -> str | None:
        return None if any(sums.elements for sums in self.sums.values()) else "no output holds a number"


class PlainTensors(BaseTask):
    name = "tensor"
    label_form = None
    limits = Limits({"sqnr_db": MIN_OUTPUT_DB})
    same_shapes = True

    def measure(self, reference: Tensors, candidate: Tensors, sample: Sample) -> TensorStats:
        numbers = [name for name, values in reference.items() if not is_text(values.dtype)]
        return TensorStats(
            {name: compare_tensors(Tensor(reference[name]), Tensor(candidate[name])) for name in numbers}
        )
