"""Weights that are right, but coarsely rounded. What would help depends on how they are stored already."""

from __future__ import annotations

import math
from dataclasses import dataclass

from bringup.core.results.compare import WeightScales
from bringup.core.tensor import Tensor
from bringup.graph.weights import weights_of
from bringup.jobs.compare.plan import LayerPlan, PlannedLayer

_USUAL_BITS = 8
_SMALLEST_BLOCK = 16  # that ONNX Runtime's kernels take


@dataclass(frozen=True)
class WeightStorage:
    bits: int
    scales: WeightScales
    block: int  # how many weights share a scale

    @classmethod
    def of(cls, weights: Tensor) -> WeightStorage | None:
        """None for floats. The output channels are on the first axis."""
        if (quantization := weights.quantization) is None:
            return None
        bits, block = quantization.bits(weights.data.dtype.name), math.prod(quantization.block_of(weights.shape))
        if quantization.scale.size == 1 and len(weights.data) > 1:
            return cls(bits, "tensor", block)
        return cls(bits, "block" if quantization.scale.size > len(weights.data) else "channel", block)

    @classmethod
    def in_layer(cls, plan: LayerPlan, layer: PlannedLayer) -> WeightStorage | None:
        """Of the candidate's weights with the fewest bits."""
        found = (weights_of(plan.candidate.graph, node) for node in layer.candidate_subgraph.nodes)
        stored = (cls.of(weights.tensor) for weights in found if weights)
        return min(filter(None, stored), key=lambda storage: storage.bits, default=None)

    def __str__(self) -> str:
        scales = {
            "tensor": "one scale for all channels",
            "channel": "a scale for each channel",
            "block": f"a scale for each block of {self.block:,}",
        }
        return f"{self.bits} bits with {scales[self.scales]}"

    @property
    def remedy(self) -> str:
        if self.scales == "tensor":
            return "Quantise its weights with a scale for each channel."
        if self.bits >= _USUAL_BITS:
            return "Leave this layer in float."
        if self.scales == "block" and self.block > _SMALLEST_BLOCK:
            return f"Give its weights {_USUAL_BITS} bits, or blocks smaller than {self.block:,}."
        return f"Give its weights {_USUAL_BITS} bits, or leave this layer in float."
