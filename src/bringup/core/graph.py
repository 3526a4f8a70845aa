"""A model's graph, whatever file it came from. Operators and attributes go by ONNX's names."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

from bringup.core.location import SourceLocation

if TYPE_CHECKING:
    from bringup.core.tensor import Array, Quantization

Shape: TypeAlias = tuple[int | str | None, ...]  # a free dimension is its name, or None


@dataclass(frozen=True, slots=True)
class TensorInfo:
    name: str
    dtype: str | None = None  # NumPy's name for it
    shape: Shape | None = None
    quantization: Quantization | None = None  # of a tensor that is stored as integers, or as float8 with a scale
    layout: str | None = None  # of the values as they are read: "NCHW", "NHWC" and so on, where the format says
    origin: tuple[str, int] | None = None  # the source model's node and output that it equals, as the converter says
    rounding: Quantization | None = None  # of a float tensor that holds only such values, as after a FakeQuantize
    bounds: tuple[
        tuple[int, int | None], ...
    ] = ()  # the least and the most size of each axis, where a file limits them


@dataclass(frozen=True, eq=False)
class Node:
    name: str
    op: str  # as its own format spells it
    inputs: tuple[str, ...] = ()  # "" stands for an absent optional input
    outputs: tuple[str, ...] = ()
    kind: str = ""  # the float ONNX operator that does the same job: "Conv" for QLinearConv and for CONV_2D
    attributes: Mapping[str, Any] = field(default_factory=dict)  # under ONNX's names, where ONNX has one
    activation: str | None = None  # the kind of an activation fused into this node
    origins: tuple[str, ...] = ()  # the source model's nodes that it covers, as the converter says
    native: Any = None  # the format's own record, from which it can write the node again
    # What a compiler made of the source model:
    is_copy: bool = False  # it added this node, which changes only the type or layout of its input
    is_partial: bool = False  # it split `origins` into several nodes, and this one does not give their output
    is_preprocessing: bool = False  # this node turns a raw image into the model's input
    read_source: Callable[[], SourceLocation | None] | None = None  # called only when `source` is asked for
    read_bodies: Callable[[], Mapping[str, Graph]] | None = None  # the graphs inside an If or a Loop, by attribute

    @cached_property
    def source(self) -> SourceLocation | None:
        """Its place in the author's code, where the exporter recorded one."""
        return self.read_source() if self.read_source else None


class LazyConstants(Mapping[str, "Array"]):
    """Weights that are decoded only when asked for, and never kept."""

    def __init__(self, loaders: Mapping[str, Callable[[], Array]]) -> None:
        self._loaders = loaders

    def __getitem__(self, name: str) -> Array:
        return self._loaders[name]()

    def __contains__(self, name: object) -> bool:
        return name in self._loaders

    def __iter__(self) -> Iterator[str]:
        return iter(self._loaders)

    def __len__(self) -> int:
        return len(self._loaders)


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes are in an order in which they can run. Each tensor has one writer, and each node its own name."""

    nodes: tuple[Node, ...] = ()
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    tensors: Mapping[str, TensorInfo] = field(default_factory=dict)  # constants too, so that shapes cost no read
    constants: Mapping[str, Array] = field(default_factory=dict)
    opset: int | None = None  # of an ONNX file's standard operators

    def info(self, tensor: str) -> TensorInfo:
        return self.tensors.get(tensor) or TensorInfo(tensor)

    @cached_property
    def producers(self) -> Mapping[str, Node]:
        return {tensor: node for node in self.nodes for tensor in node.outputs if tensor}

    @cached_property
    def consumers(self) -> Mapping[str, list[Node]]:
        readers: dict[str, list[Node]] = {}
        for node in self.nodes:
            for tensor in dict.fromkeys(filter(None, node.inputs)):
                readers.setdefault(tensor, []).append(node)
        return readers

    @cached_property
    def activations(self) -> frozenset[str]:
        """The tensors that depend on an input. The rest are constants, or are computed from constants."""
        varying = set(self.inputs)
        for node in self.nodes:
            if not varying.isdisjoint(node.inputs):
                varying.update(filter(None, node.outputs))
        return frozenset(varying)
