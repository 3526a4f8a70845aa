"""Weigh layers by what their own errors do to the outputs. `compare` blames by it, and `fix` repairs by it.

An early, small error can be magnified later, so the layers that matter are not those with the worst own error.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from bringup.core.tensor import Tensor, is_text
from bringup.measure.tensors import compare_tensors

_Layer = TypeVar("_Layer")


def output_error(expected: Mapping[str, Tensor], actual: Mapping[str, Tensor]) -> float:
    """The one measure of how wrong a sample's outputs are: 0 if they are right, and infinite if NaN or Inf appear.

    It is the sum of the outputs' squared errors, each relative to the energy of the expected output.
    """
    total = 0.0
    for name in sorted(expected.keys() & actual.keys()):
        if expected[name].shape != actual[name].shape or is_text(expected[name].data.dtype):
            continue
        sums = compare_tensors(expected[name], actual[name])
        if sums.nonfinite_mismatches:
            return math.inf
        if sums.signal:
            total += sums.error / sums.signal
    return total


def weigh_layers(
    layers: Sequence[_Layer], effect_of: Callable[[Sequence[_Layer]], float], max_runs: int
) -> dict[_Layer, float]:
    """The output error that each layer makes alone. `effect_of` runs the model with only those layers' errors.

    Where there are more layers than runs, the block with the largest effect is halved until the runs are spent.
    The layers of a block that stays whole share its effect equally.
    """
    if len(layers) <= max_runs:
        return {layer: effect_of([layer]) for layer in layers}
    effects: dict[_Layer, float] = {}
    blocks = [(-math.inf, 0, len(layers))]  # a heap, with the largest effect first
    for _ in range(max(1, max_runs // 2)):
        if not blocks:
            break
        _, first, end = heapq.heappop(blocks)
        middle = (first + end) // 2
        for start, stop in ((first, middle), (middle, end)):
            effect = effect_of(layers[start:stop])
            effects |= dict.fromkeys(layers[start:stop], effect / (stop - start))
            if stop - start > 1:
                heapq.heappush(blocks, (-effect, start, stop))
    return effects


def shortest_block(effects: Sequence[float], share: float) -> range:
    """The fewest layers in a row that make this share of the summed effects."""
    wanted, best = share * sum(effects), range(len(effects))
    start, held = 0, 0.0
    for end, effect in enumerate(effects, start=1):
        held += effect
        while start < end - 1 and held - effects[start] >= wanted:
            held -= effects[start]
            start += 1
        if held >= wanted and end - start < len(best):
            best = range(start, end)
    return best
