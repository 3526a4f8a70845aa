"""Make one graph from another: edit its nodes, prune it, cut it at given tensors, or add errors to them."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from bringup.core.graph import Graph, Node, TensorInfo
from bringup.core.tensor import Array
from bringup.graph.names import UniqueNames
from bringup.graph.partition import Subgraph


class Editor:
    """Collects edits to a graph, which itself stays as it is. A new producer of a tensor displaces the old one."""

    def __init__(self, base: Graph) -> None:
        self.base = base
        self._producers = dict(base.producers)
        self._tensors = dict(base.tensors)
        self._redirects: dict[str, str] = {}
        self._new_constants: dict[str, Array] = {}
        self.constants: Mapping[str, Array] = ChainMap(self._new_constants, cast(Any, base.constants))
        self._names = UniqueNames([*base.tensors, *base.producers, *base.constants])
        self._node_names = UniqueNames(node.name for node in base.nodes)

    def info(self, tensor: str) -> TensorInfo:
        return self._tensors.get(tensor) or TensorInfo(tensor)

    def describe(self, tensor: str, **fields: Any) -> None:
        """Set fields of a tensor's `TensorInfo`."""
        self._tensors[tensor] = replace(self.info(tensor), **fields)

    def new_name(self, stem: str) -> str:
        return self._names.invent(stem)

    def new_node_name(self, stem: str) -> str:
        return self._node_names.invent(stem)

    def constant(self, stem: str, values: Array) -> str:
        """Add a constant, and return its name."""
        name = self.new_name(stem)
        self._new_constants[name] = values = np.asarray(values)
        self.describe(name, dtype=values.dtype.name, shape=values.shape)
        return name

    def add(self, op: str, inputs: Iterable[str], stem: str, *, output: str = "", **attributes: Any) -> str:
        """Add an ONNX operator, and return the name of its output."""
        output = output or self.new_name(f"{stem}/{op}")
        self.put(Node(self.new_node_name(f"{stem}/{op}"), op, tuple(inputs), (output,), op, attributes))
        return output

    def put(self, node: Node) -> None:
        """Make a node the producer of its outputs."""
        self._producers.update(dict.fromkeys(filter(None, node.outputs), node))

    def current(self, node: Node) -> Node:
        """What a node of the base graph has become."""
        return self._producers[node.outputs[0]]

    def rewire(self, node: Node, inputs: Mapping[int, str]) -> None:
        """Have a node read other tensors at these positions of its inputs."""
        node = self.current(node)
        padded = (*node.inputs, *[""] * (max(inputs) + 1 - len(node.inputs)))
        self.put(replace(node, inputs=tuple(inputs.get(position, name) for position, name in enumerate(padded))))

    def bypass(self, node: Node, source: str) -> None:
        """Leave a node out: its consumers, and the graph's outputs, get `source` in place of its first output."""
        self._redirects[node.outputs[0]] = source

    def graph(self) -> Graph:
        """The edited graph, with only the nodes that its outputs need."""
        return self._build(map(self._redirected, self.base.outputs))

    def unpruned_graph(self) -> Graph:
        """The edited graph in the base graph's order, with the nodes that no output needs too."""
        return self._build(name for name in self.base.producers if name not in self._redirects)

    def _build(self, wanted: Iterable[str]) -> Graph:
        nodes = tuple(map(self._with_final_names, self._in_running_order(wanted)))
        outputs = tuple(map(self._redirected, self.base.outputs))
        return Graph(nodes, self.base.inputs, outputs, self._tensors, self.constants)

    def _in_running_order(self, wanted: Iterable[str]) -> list[Node]:
        """The nodes that compute these tensors, each after the producers of its inputs."""
        ordered, seen = [], set()
        stack: list[str | Node] = [*reversed(tuple(wanted))]
        while stack:
            item = stack.pop()
            if isinstance(item, Node):
                ordered.append(item)
            elif (node := self._producers.get(self._redirected(item))) and node not in seen:
                seen.add(node)
                stack += [node, *reversed(node.inputs)]
        return ordered

    def _redirected(self, tensor: str) -> str:
        while tensor in self._redirects:
            tensor = self._redirects[tensor]
        return tensor

    def _with_final_names(self, node: Node) -> Node:
        """An output that another node has taken over gets a name that nothing reads."""
        outputs = (name if not name or self._producers[name] is node else self.new_name(name) for name in node.outputs)
        return replace(node, inputs=tuple(map(self._redirected, node.inputs)), outputs=tuple(outputs))


def prune(graph: Graph, outputs: Iterable[str]) -> Graph:
    """The graph with these outputs, and only the nodes and inputs that they need."""
    outputs = tuple(outputs)
    needed, kept = set(outputs), []
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs):
            kept.append(node)
            needed.update(filter(None, node.inputs))
    inputs = tuple(name for name in graph.inputs if name in needed)
    return replace(graph, nodes=tuple(reversed(kept)), inputs=inputs, outputs=outputs)


def extract_subgraph(graph: Graph, subgraph: Subgraph, examples: Mapping[str, Array]) -> Graph:
    """A subgraph as a graph of its own. `examples` holds a value of each of its inputs, to give their types."""
    inputs = {name: _input_info(name, graph.info(name), examples[name]) for name in subgraph.inputs}
    return Graph(subgraph.nodes, subgraph.inputs, (subgraph.output,), {**graph.tensors, **inputs}, graph.constants)


def part_of(graph: Graph, outputs: Sequence[str], known: Mapping[str, Array]) -> Graph:
    """The nodes that compute these tensors, where the `known` ones are inputs."""
    ends, needed, kept = set(outputs), set(outputs), []
    for node in reversed(graph.nodes):
        if any(name in needed and (name in ends or name not in known) for name in node.outputs):
            kept.append(node)
            needed.update(filter(None, node.inputs))
    computed = {name for node in kept for name in node.outputs}
    inputs = tuple(name for name in known if name in needed and name not in computed)
    infos = {name: _input_info(name, graph.info(name), known[name]) for name in inputs if name not in graph.inputs}
    tensors = ChainMap(infos, cast(Any, graph.tensors))  # a copy for each of many parts would add up
    return Graph(tuple(reversed(kept)), inputs, tuple(outputs), tensors, graph.constants)


def cut(graph: Graph, tensors: Sequence[str], examples: Mapping[str, Array]) -> Graph:
    """Make an output of each of these tensors, and have its consumers read the new input `cut_input(tensor)`.

    One run then computes every subgraph between the cuts from inputs of the caller's choice. `examples` holds a value
    of each tensor, since a file need not declare the types of its inner tensors. A graph input is left as it is.
    """
    new_inputs = {name: cut_input(name) for name in tensors if name in graph.producers}
    infos = {new: _input_info(new, graph.info(name), examples[name]) for name, new in new_inputs.items()}
    nodes = tuple(replace(node, inputs=_renamed(node.inputs, new_inputs)) for node in graph.nodes)
    rewired = replace(graph, nodes=nodes, inputs=(*graph.inputs, *infos), tensors={**graph.tensors, **infos})
    return prune(rewired, new_inputs)


def split(graph: Graph, cuts: Mapping[str, Array], count: int) -> list[Graph]:
    """At most `count` graphs that, run in order, give the graph's outputs.

    They hand on only tensors of `cuts`, which holds a value of each. Any other is computed wherever it is needed.
    """
    in_order = [name for name in graph.producers if name in cuts]
    stage_of = {name: position * count // len(in_order) for position, name in enumerate(in_order)}
    wanted, parts = list(graph.outputs), []
    for stage in reversed(range(count)):
        outputs = [name for name in wanted if stage_of.get(name, count - 1) == stage]
        if not outputs:
            continue
        earlier = {name: cuts[name] for name in in_order if stage_of[name] < stage}
        part = _after(graph, earlier, outputs)
        wanted += [name for name in part.inputs if name in earlier and name not in wanted]
        parts.append(part)
    return parts[::-1]


def _after(graph: Graph, known: Mapping[str, Array], outputs: Sequence[str]) -> Graph:
    """Like `part_of`, but the graph's own inputs need no value."""
    part = part_of(graph, outputs, known)
    return prune(replace(part, inputs=(*graph.inputs, *part.inputs)), outputs)


def cut_input(tensor: str) -> str:
    """The name of the input that takes a tensor's place in a graph that is cut there."""
    return f"{tensor}::fed"


def inject_errors(graph: Graph, tensors: Iterable[str], examples: Mapping[str, Array] | None = None) -> Graph:
    """Add the new input `error_input(tensor)` to each of these tensors, before any consumer reads it.

    An error has the type and rank of its value in `examples`. Without one, it has its tensor's type and any shape.
    """
    errors = {name: _error_info(graph.info(name), (examples or {}).get(name)) for name in tensors}
    # A computed tensor passes its name on to the sum, so that the outputs keep theirs. An input must keep its own.
    before = {name: f"{name}::before_error" for name in errors if name not in graph.inputs}
    after = {name: f"{name}::after_error" for name in errors if name in graph.inputs}

    def adder(name: str) -> Node:
        return Node(f"{name}::add", "Add", (before.get(name, name), error_input(name)), (after.get(name, name),), "Add")

    nodes = [adder(name) for name in after]
    for node in graph.nodes:
        nodes.append(replace(node, inputs=_renamed(node.inputs, after), outputs=_renamed(node.outputs, before)))
        nodes += [adder(name) for name in node.outputs if name in before]

    infos = dict(graph.tensors)
    infos |= {new: replace(graph.info(name), name=new) for name, new in (before | after).items()}
    infos |= {info.name: info for info in errors.values()}
    inputs = (*graph.inputs, *map(error_input, errors))
    return Graph(tuple(nodes), inputs, _renamed(graph.outputs, after), infos, graph.constants)


def error_input(tensor: str) -> str:
    """The name of the input that `inject_errors` adds to a tensor."""
    return f"{tensor}::error"


def _renamed(names: Iterable[str], new_names: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(new_names.get(name, name) for name in names)


def _error_info(tensor: TensorInfo, example: Array | None) -> TensorInfo:
    name = error_input(tensor.name)
    return TensorInfo(name, tensor.dtype) if example is None else _input_info(name, tensor, example)


def _input_info(name: str, like: TensorInfo, example: Array) -> TensorInfo:
    """Declared sizes are kept if they fit the example, since they decide which kernels run."""
    shape: tuple[int | None, ...] = (None,) * example.ndim
    if like.shape is not None and len(like.shape) == example.ndim:
        declared = tuple(size if isinstance(size, int) else None for size in like.shape)
        if all(size in (None, actual) for size, actual in zip(declared, example.shape, strict=True)):
            shape = declared
    return replace(like, name=name, dtype=example.dtype.name, shape=shape)
