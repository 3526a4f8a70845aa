"""A layer's subgraph of the reference, loaded so that it runs with rounded constants and activations."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
from numpy.typing import DTypeLike

from bringup.core.graph import Graph, TensorInfo
from bringup.core.tensor import Array, Feeds, Tensor
from bringup.graph.edit import Editor, error_input, extract_subgraph, inject_errors, prune
from bringup.graph.partition import Subgraph
from bringup.jobs.compare.sources import LiveSource, stored_like

Rounder = Callable[[str, Array], Array]  # from a tensor's name and real values to those that take their place


class RoundedSubgraph:
    """An inner tensor's error is worked out from its unrounded values and then added, which any format can express."""

    def __init__(
        self, reference: LiveSource, subgraph: Subgraph, fed: Feeds, inner: list[str], constants: Mapping[str, Array]
    ) -> None:
        self._reference, self._constants = reference, constants
        self._feeds = {name: fed[name] for name in subgraph.inputs}
        self._graph = extract_subgraph(reference.graph, subgraph, self._feeds)
        self._inner = self._float_values(inner) if inner else {}
        self._stack = ExitStack()

    def __enter__(self) -> RoundedSubgraph:
        graph = _with_constants(self._graph, self._constants)
        if self._inner:
            graph = inject_errors(graph, self._inner, self._inner)
        self._session = self._reference.open_edited(graph, self._stack)
        self._inputs, (self._output,) = graph.inputs, graph.outputs
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def values(self, name: str) -> Array | None:
        """Of an input or an inner tensor, unrounded. None unless they are real numbers."""
        if name not in self._feeds:
            return None if name not in self._inner else np.asarray(self._inner[name], float)
        tensor = self._reference.tensor(name, self._feeds[name])
        return np.asarray(tensor.real(), float) if tensor.quantization or tensor.data.dtype.kind == "f" else None

    def run(self, dtype: DTypeLike, rounder: Rounder | None = None) -> Array:
        """Without a rounder, only the constants are rounded."""
        no_errors = {error_input(name): np.zeros_like(stored) for name, stored in self._inner.items()}
        feeds = {**self._feeds, **(self._rounded_feeds(rounder) if rounder else no_errors)}
        stored = self._session.run({name: feeds[name] for name in self._inputs})[self._output]
        return np.asarray(self._reference.tensor(self._output, stored).real(), dtype)

    def _rounded_feeds(self, rounder: Rounder) -> dict[str, Array]:
        feeds = {}
        for name, stored in self._feeds.items():
            if (values := self.values(name)) is not None:
                rounded = stored_like(Tensor(rounder(name, values)), self._reference.tensor(name, stored))
                feeds[name] = np.where(np.isfinite(rounded), rounded, stored)
        for name, stored in self._inner.items():
            values = np.asarray(stored, float)
            errors = np.nan_to_num(rounder(name, values) - values, nan=0, posinf=0, neginf=0)
            feeds[error_input(name)] = np.asarray(errors, stored.dtype)
        return feeds

    def _float_values(self, names: list[str]) -> dict[str, Array]:
        graph = prune(self._graph, names)
        with ExitStack() as stack:
            found = self._reference.open_edited(graph, stack).run({name: self._feeds[name] for name in graph.inputs})
            return {name: np.array(found[name]) for name in names if name in found and found[name].dtype.kind == "f"}


def _with_constants(graph: Graph, constants: Mapping[str, Array]) -> Graph:
    editor = Editor(graph)
    for name, values in constants.items():
        new_name, info = editor.constant(name, values), graph.tensors.get(name, TensorInfo(name))
        editor.describe(new_name, layout=info.layout, quantization=info.quantization)
        for node in graph.consumers.get(name, ()):
            editor.rewire(node, {at: new_name for at, operand in enumerate(node.inputs) if operand == name})
    return replace(editor.graph(), inputs=graph.inputs) if constants else graph
