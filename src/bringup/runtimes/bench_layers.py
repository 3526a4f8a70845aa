"""Layer times that stalls do not enter, and what is left to doubt about them."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from bringup.core.graph import Graph, Node
from bringup.core.results.bench import DOUBTFUL_RANKING, ROUGH_LAYERS, LayerTime
from bringup.measure.timing import STALL, TOLERANCE, without_stalls
from bringup.runtimes.base import CPU, Profile

CLEAN_READINGS = 5  # fewer say little about a layer's spread
RANKED_BY_NAME, LONGEST_NAME = 2, 48

_PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")


def unstalled(answer: Mapping[str, Any]) -> dict[str, Any]:
    """An engine's profile with means in place of its readings. One that has only means is left as it is."""
    if "totals_us" not in answer:
        return dict(answer)
    totals, resolution = answer["totals_us"], answer.get("resolution_us", 1)
    layers = [unstalled_layer(layer, resolution) for layer in answer["layers"]]
    # A stall falls either in a layer or between two, so the time between them is a series of its own.
    each_inference = zip(totals, *(layer["readings_us"] for layer in answer["layers"]), strict=True)
    rest = without_stalls([total - sum(parts) for total, *parts in each_inference], resolution * math.sqrt(len(layers)))
    total = sum(layer["time_us"] for layer in layers) + rest.mean
    return {**answer, "layers": layers, "total_us": total, "inferences": len(totals)}


def unstalled_layer(layer: Mapping[str, Any], resolution_us: float = 1) -> dict[str, Any]:
    found = without_stalls(layer["readings_us"], resolution_us)
    known = {key: value for key, value in layer.items() if key != "readings_us"}
    return {**known, "time_us": found.mean, "spread_us": found.quartiles, "stalls": found.stalls}


def layer_warnings(profile: Profile, latency_us: float | None, *, queued: bool = False) -> list[str]:
    """The layers should account for the headline `latency_us`, unless requests `queued` for the device."""
    timed = sorted((layer for layer in profile.layers if layer.time_us), key=lambda layer: -(layer.time_us or 0))
    if not timed:
        return []
    total = None if queued else profile.total_us
    doubts = (_disagreement(timed, total, latency_us), _doubtful_ranking(timed, profile.inferences))
    return list(filter(None, doubts))


def _disagreement(layers: Sequence[LayerTime], profiled_us: float | None, latency_us: float | None) -> str | None:
    if not latency_us:
        return None
    ratio = sum(layer.time_us or 0 for layer in layers) / latency_us
    if ratio > STALL:
        return (
            f"{ROUGH_LAYERS}: the layers sum to {ratio:.1f} times the latency, because the profiler or other "
            "programs slowed them; use them only to compare layers"
        )
    if profiled_us and layers[0].spread_us and latency_us > STALL * profiled_us:
        return (
            f"other programs probably slowed the measurement: the latency is {latency_us / profiled_us:.1f} times "
            "that of an undisturbed inference in the profile; stop other work and measure again"
        )
    return None


def _doubtful_ranking(slowest_first: Sequence[LayerTime], inferences: int | None) -> str | None:
    slowest, *others = slowest_first
    if others and slowest.spread_us and inferences:
        # Where one layer was mostly stalled, another may have been every time, which its readings cannot show.
        clean = inferences - max(layer.stalls for layer in slowest_first)
        if clean < max(CLEAN_READINGS, inferences / 2):
            remedy = "stop other work" if clean < inferences / 2 else "profile for longer, with bench's --budget"
            finding = f"only {clean} of {inferences} readings of one layer were undisturbed"
            return f"{DOUBTFUL_RANKING}: {finding}; {remedy}"
    rivals = [_short_name(layer) for layer in others if _bounds(layer)[1] > _bounds(slowest)[0]]
    if not rivals:
        return None
    more = f" and {len(rivals) - RANKED_BY_NAME} more" if len(rivals) > RANKED_BY_NAME else ""
    return f"{DOUBTFUL_RANKING}: {', '.join(rivals[:RANKED_BY_NAME])}{more} may be as slow as {_short_name(slowest)}"


def _short_name(layer: LayerTime) -> str:
    return layer.name if len(layer.name) <= LONGEST_NAME else f"...{layer.name[3 - LONGEST_NAME :]}"


def _bounds(layer: LayerTime) -> tuple[float, float]:
    """Where another run may put its time. Of a vendor's mean, all that is known is that stalls may have raised it."""
    time = layer.time_us or 0
    if layer.spread_us is None:
        return layer.min_us or time, time
    low, high = layer.spread_us
    return min(low, time) * (1 - TOLERANCE), max(high, time) * (1 + TOLERANCE)


def take_upstream(graph: Graph, ends: Iterable[Node], taken: set[Node]) -> list[Node]:
    """The nodes that lead to `ends` and belong to no other kernel, so were fused into theirs. Adds them to `taken`."""
    found, pending = [], list(ends)
    while pending:
        if (node := pending.pop()) not in taken:
            taken.add(node)
            found.append(node)
            pending += varying_sources(graph, node)
    return found[::-1]


def varying_sources(graph: Graph, node: Node) -> list[Node]:
    operands = node.inputs[:1] if node.kind == "Reshape" else node.inputs  # its shape may have become a constant
    return [graph.producers[name] for name in operands if name in graph.activations and name in graph.producers]


def compute_type(graph: Graph, layers: Sequence[LayerTime], stated: str | None, device: str) -> str | None:
    """The type of the convolutions and matrix products: by the profiler's word, else the runtime's, else the file's."""
    products = {node.name: node for node in graph.nodes if node.kind in _PRODUCTS}
    times: Counter[str] = Counter()
    for layer in layers:
        if layer.compute_type and (not products or layer.name in products):
            times[layer.compute_type] += math.ceil(layer.time_us or 0)
    if times:
        return times.most_common(1)[0][0]
    types = _operand_types(graph, products.values())
    if not types <= {"float32", "float16"}:  # only operands that are all stored as integers leave a runtime no choice
        return types.pop() if types in ({"int8"}, {"uint8"}) else None
    return stated or ("float32" if device == CPU and types == {"float32"} else None)


def _operand_types(graph: Graph, products: Iterable[Node]) -> set[str]:
    operands = [name for node in products for name in node.inputs[:2]] or graph.inputs
    types = set(filter(None, (graph.info(name).dtype for name in operands)))
    return types | {"int8"} if any(node.kind == "DequantizeLinear" for node in graph.nodes) else types
