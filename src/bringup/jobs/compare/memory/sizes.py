"""How many values the tensors of a model hold, before it has been run with them exposed."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace

from bringup.core.errors import BringupError
from bringup.core.graph import Graph, Node, Shape
from bringup.core.tensor import Feeds
from bringup.graph.edit import prune
from bringup.graph.ops import SHAPE_READERS
from bringup.jobs.compare.sources import LiveSource


def declared_counts(graph: Graph, feeds: Feeds) -> dict[str, int]:
    """Of the tensors whose shapes follow from the file and from the shapes of the inputs."""
    named = {
        axis: size
        for name, values in feeds.items()
        for axis, size in zip(graph.info(name).shape or (), values.shape, strict=False)
        if isinstance(axis, str)
    }
    counts = {}
    for name, info in graph.tensors.items():
        sizes = [named.get(axis) if isinstance(axis, str) else axis for axis in info.shape or ()]
        if info.shape is not None and None not in sizes:
            counts[name] = math.prod(size or 0 for size in sizes)
    return counts | {name: values.size for name, values in feeds.items()}


def guessed_counts(graph: Graph, known: Mapping[str, int]) -> dict[str, int]:
    """With every other tensor as large as the largest activation that it is computed from."""
    counts = dict(known)
    for node in graph.nodes:
        for name in node.outputs:
            if name not in counts:
                counts[name] = _guess(graph, node, counts)
    return counts


def measured_counts(source: LiveSource, names: Collection[str], feeds: Feeds) -> dict[str, int]:
    """From one run that gives only their sizes, and so keeps none of them. Empty where the format cannot ask that."""
    if not (names and source.can_cut and source.setup.target.is_local):
        return {}
    sizes = {name: f"{name}::size" for name in names}
    readers = [Node(size, "Size", (name,), (size,), "Size") for name, size in sizes.items()]
    graph = prune(replace(source.graph, nodes=(*source.graph.nodes, *readers)), sizes.values())
    with suppress(BringupError, ValueError), ExitStack() as stack:
        found = source.open_edited(graph, stack).run({name: feeds[name] for name in graph.inputs})
        return {name: int(found[size]) for name, size in sizes.items()}
    return {}


def guessed_length(shape: Shape, axis: int, count: int) -> int:
    """Of one axis of a tensor with `count` values. Its free axes are taken to be equally long."""
    if isinstance(length := shape[axis], int):
        return length
    fixed = [size for size in shape if isinstance(size, int)]
    return math.ceil(math.pow(count / max(1, math.prod(fixed)), 1 / (len(shape) - len(fixed))))


def _guess(graph: Graph, node: Node, counts: Mapping[str, int]) -> int:
    if node.kind in SHAPE_READERS:
        return 1
    largest = max((counts.get(name, 1) for name in node.inputs if name in graph.activations), default=1)
    if node.kind == "Gather" and node.inputs[0] in graph.constants:  # an embedding gives a row for each index
        row = (graph.info(node.inputs[0]).shape or ())[1:]
        return largest * math.prod(size for size in row if isinstance(size, int))
    return largest
