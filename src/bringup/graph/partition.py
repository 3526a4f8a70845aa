"""Divide a graph at given tensors into subgraphs, so that each can be fed and judged alone."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass

from bringup.core.graph import Graph, Node
from bringup.graph.ops import SHAPE_READERS


@dataclass(frozen=True, slots=True)
class Subgraph:
    """The nodes that compute one tensor from the nearest boundaries before it."""

    output: str
    nodes: tuple[Node, ...]  # in running order, including those that only prepare constants
    inputs: tuple[str, ...]  # boundaries, and graph inputs


class Partitioner:
    """Finds the subgraph behind any tensor. `boundaries` are the tensors at which subgraphs begin and end."""

    def __init__(self, graph: Graph, boundaries: Container[str]) -> None:
        self.graph = graph
        self._boundaries = boundaries
        self._inputs = frozenset(graph.inputs)
        self._positions = {node.name: position for position, node in enumerate(graph.nodes)}
        self._data_tensors = _data_tensors(graph)

    def subgraph(self, output: str) -> Subgraph:
        nodes: dict[str, Node] = {}
        inputs: dict[str, None] = {}
        stack = [output]
        while stack:
            node = self.graph.producers.get(stack.pop())
            if node is None or node.name in nodes:
                continue
            nodes[node.name] = node
            for name in node.inputs:
                if name in self._boundaries or name in self._inputs:
                    inputs[name] = None
                else:
                    stack.append(name)
        return Subgraph(output, tuple(sorted(nodes.values(), key=self.position)), tuple(inputs))

    def position(self, node: Node) -> int:
        """A node's place in the graph's running order."""
        return self._positions[node.name]

    def data_nodes(self, subgraph: Subgraph) -> list[Node]:
        """The nodes that the input's values flow through: none that prepare constants or only work out a shape."""
        return [node for node in subgraph.nodes if not self._data_tensors.isdisjoint(node.outputs)]

    def is_data(self, tensor: str) -> bool:
        """Whether a tensor holds the data that flows through the model, as opposed to a constant or a shape."""
        return tensor in self._data_tensors


def _data_tensors(graph: Graph) -> frozenset[str]:
    data = set(graph.inputs)
    for node in graph.nodes:
        passes_data_on = node.kind not in SHAPE_READERS and not data.isdisjoint(node.inputs)
        if passes_data_on or _is_data_source(graph, node):
            data.update(filter(None, node.outputs))
    return frozenset(data)


def _is_data_source(graph: Graph, node: Node) -> bool:
    """A lookup of position embeddings, which only an input's length decides; or a dump's node, which has no edges."""
    if node.kind == "Gather" and node.inputs:
        table = graph.info(node.inputs[0])
        return table.name not in graph.activations and len(table.shape or ()) == 2 and table.dtype != "int64"
    is_constant = node.kind == "Constant" or any(name in graph.constants for name in node.outputs)
    return not any(node.inputs) and not is_constant
