"""From a runtime's list of nodes and devices to what left the accelerator."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from bringup.core.graph import Graph, Node
from bringup.core.results.bench import HostNode, RunStatus
from bringup.runtimes.base import CPU, Placement

_LISTED_OPERATORS = 6
_REMEDIES = {
    "partial": "replace those operators with ones that the device takes, or move them out of the model",
    "fallback": "check the device with `bringup doctor`, and that it takes this variant of the model",
}


def read_placement(nodes: Sequence[Sequence[str]], device: str, graph: Graph) -> Placement:
    """`nodes` holds a name, an operator and a device for each."""
    counts = dict(Counter(place for _, _, place in nodes))
    if device == CPU:
        return Placement(counts)
    on_host = [HostNode(name=name, op=op) for name, op, place in nodes if place == CPU]
    left = _without_conversions(on_host, graph) if set(counts) - {CPU} else on_host
    return Placement(counts, left, interface=len(on_host) - len(left))


def _without_conversions(on_host: list[HostNode], graph: Graph) -> list[HostNode]:
    """Quantising a model's input and dequantising its output are the host's job by design."""
    left, known = list(on_host), {node.name for node in graph.nodes}
    for node in _interface_conversions(graph):
        alike = [host for host in left if host.op == node.op.rpartition("::")[2]]
        same = [host for host in alike if host.name == node.name] or [host for host in alike if host.name not in known]
        if same:
            left.remove(same[0])
    return left


def _interface_conversions(graph: Graph) -> list[Node]:
    first = [node for name in graph.inputs for node in graph.consumers.get(name, ()) if node.kind == "QuantizeLinear"]
    last = [graph.producers[name] for name in graph.outputs if name in graph.producers]
    return first + [node for node in last if node.kind == "DequantizeLinear"]


def placement_remedy(placement: Placement | None, status: RunStatus) -> str:
    return placement.remedy or _REMEDIES[status] if placement and status in _REMEDIES else ""


def judge_placement(placement: Placement | None, device: str) -> tuple[RunStatus, str | None]:
    """The status that a placement earns, and the sentence that explains it."""
    if placement is None or device == CPU or not placement.nodes:
        return "ok", None
    total = sum(placement.nodes.values())
    left = placement.nodes.get(CPU, 0) - placement.interface
    why = f": {placement.reason}" if placement.reason else ""
    if placement.nodes.get(CPU, 0) == total:
        return "fallback", f"all {total} nodes ran on the CPU{why}" if total > 1 else f"it ran on the CPU{why}"
    if left <= 0:
        return "ok", None
    operators = Counter(node.op for node in placement.on_host if node.op)
    names = [op if count == 1 else f"{count} {op}" for op, count in operators.most_common(_LISTED_OPERATORS)]
    which = f" ({', '.join(names)}{', ...' if len(operators) > len(names) else ''})" if names else ""
    return "partial", f"{left} of {total} nodes ran on the CPU instead of the {device.upper()}{which}{why}"
