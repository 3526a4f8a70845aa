"""Put the times of nodes on a result's layers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from bringup.core.results.compare import LAYER_TIMES_NOTE, CompareResult
from bringup.jobs.compare.modules import with_modules

if TYPE_CHECKING:
    from bringup.core.graph import Graph


def with_times(result: CompareResult, reference: Mapping[str, float], candidate: Mapping[str, float]) -> CompareResult:
    layers = [
        replace(
            row,
            reference_time_us=_total_time(row.nodes, reference),
            candidate_time_us=_total_time(row.candidate_nodes, candidate),
        )
        for row in result.layers
    ]
    notes = _notes({"reference": reference, "candidate": candidate})
    return replace(result, layers=layers, notes=[*result.notes, *notes])


def with_given_times(
    result: CompareResult, reference: Mapping[str, float], candidate: Mapping[str, float], candidate_graph: Graph
) -> CompareResult:
    """For a job that has profiled both models itself. The layers inside an `If` have no time of their own."""
    timed, nodes = with_times(result, reference, candidate), {node.name for node in candidate_graph.nodes}
    layers = [
        row if nodes.issuperset(row.candidate_nodes) else replace(row, reference_time_us=None, candidate_time_us=None)
        for row in timed.layers
    ]
    return with_modules(replace(timed, layers=layers))


def _notes(sides: Mapping[str, Mapping[str, float]]) -> list[str]:
    """One for both sides, if either was profiled."""
    from bringup.runtimes.base import NodeTimes  # it loads NumPy

    sums, is_rough = [], False
    for side, times in sides.items():
        if isinstance(times, NodeTimes) and times.latency_us:
            typed = f", computed in {times.compute_type}" if times.compute_type else ""
            share = sum(times.values()) / times.latency_us
            latency = f"{times.latency_us / 1e3:.4g} ms{typed}"
            sums.append(f"the {side}'s sum to {share:.0%} of its median latency, {latency}")
            is_rough |= bool(times.warnings)
    caveat = " They are rough, so rely only on large differences between layers." if is_rough else ""
    return [f"{LAYER_TIMES_NOTE}{'; '.join(sums)}.{caveat}"] if sums else []


def _total_time(nodes: Sequence[str], times: Mapping[str, float]) -> float | None:
    return sum(times.get(name, 0.0) for name in nodes) if times else None
