"""The value of a constant, seen through the nodes that only unpack it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from bringup.core.errors import InputError
from bringup.core.graph import Graph, Node
from bringup.core.tensor import Array, Tensor, is_text
from bringup.graph.ops import DECODERS, REORDERINGS, RESHAPES

_UNPACKING = DECODERS | REORDERINGS | {"QuantizeLinear", "FakeQuantize"}
_LONGEST_CHAIN = 16


class Constant(NamedTuple):
    name: str  # of the stored tensor, in `Graph.constants`
    tensor: Tensor
    axes: tuple[int, ...] | None  # the stored tensor's axis behind each of its own; None once it is reshaped

    def transposed(self, order: tuple[int, ...]) -> Constant:
        quantization = self.tensor.quantization and self.tensor.quantization.transposed(order)
        axes = None if self.axes is None else tuple(self.axes[axis] for axis in order)
        return Constant(self.name, Tensor(self.tensor.data.transpose(order), quantization), axes)


def resolve(graph: Graph, name: str) -> Constant | None:
    """None for an activation, and for a constant that takes real arithmetic to compute."""
    chain: list[Node] = []
    while name not in graph.constants:
        node = graph.producers.get(name)
        if node is None or node.kind not in _UNPACKING or not node.inputs or len(chain) == _LONGEST_CHAIN:
            return None
        chain.append(node)
        name = node.inputs[0]
    try:
        stored = graph.constants[name]
    except InputError:  # as in a device's layout that is not known here; the tensors can be compared all the same
        return None
    if is_text(stored.dtype) or stored.dtype.kind == "c":
        return None
    quantization = graph.info(name).quantization
    if quantization is not None and not quantization.fits(stored.shape):
        return None
    constant: Constant | None = Constant(name, Tensor(stored, quantization), tuple(range(stored.ndim)))
    for node in reversed(chain):
        constant = constant and _unpack(graph, node, constant)
    return constant


def real_values(graph: Graph, name: str) -> Array | None:
    constant = resolve(graph, name)
    return None if constant is None else np.asarray(constant.tensor.real(), np.float64)


def _unpack(graph: Graph, node: Node, constant: Constant) -> Constant | None:
    data = constant.tensor.data
    if node.kind == "Transpose":
        order = tuple(node.attributes.get("perm") or reversed(range(data.ndim)))
        return constant.transposed(order) if sorted(order) == list(range(data.ndim)) else None
    if node.kind in RESHAPES:
        return _reshaped(constant, graph.info(node.outputs[0]).shape)
    if node.kind in ("QuantizeLinear", "DequantizeLinear"):
        return _with_quantization(graph, node, constant)
    if node.kind == "FakeQuantize" and (steps := graph.info(node.outputs[0]).rounding) and steps.fits(data.shape):
        dtype = "float32" if steps.levels is not None else "int64" if steps.bits() > 16 else "uint16"
        return constant._replace(tensor=Tensor(steps.encode(constant.tensor.real(), dtype), steps))
    return constant


def _with_quantization(graph: Graph, node: Node, constant: Constant) -> Constant | None:
    """The constant as integers with the scales of a quantiser or a dequantiser."""
    data = constant.tensor.data
    quantizes = node.kind == "QuantizeLinear"
    integers = graph.info(node.outputs[0] if quantizes else node.inputs[0])
    if integers.quantization is None or not integers.quantization.fits(data.shape):
        return None if data.dtype.kind in "iu" or node.attributes.get("block_size") else constant
    if quantizes and integers.dtype is None:
        return constant
    if quantizes:
        data = integers.quantization.encode(constant.tensor.real(), str(integers.dtype))
    elif data.dtype.kind == "f" and data.itemsize > 1:
        return constant
    return constant._replace(tensor=Tensor(data, integers.quantization))


def _reshaped(constant: Constant, shape: tuple[int | str | None, ...] | None) -> Constant | None:
    tensor = constant.tensor
    sizes = [size for size in shape or () if isinstance(size, int)]
    if shape is None or len(sizes) < len(shape) or np.prod(sizes) != tensor.data.size:
        # A bias on its way to a broadcast is of use whatever its shape.
        return constant._replace(axes=None) if tensor.data.ndim <= 1 else None
    quantization = tensor.quantization and tensor.quantization.reshaped(tensor.shape, sizes)
    return Constant(constant.name, Tensor(tensor.data.reshape(sizes), quantization), None)
