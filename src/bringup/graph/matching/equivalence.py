"""Whether two ops compute the same function, as far as their files show."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import islice, product
from typing import NamedTuple

import numpy as np

from bringup.core.graph import Node, Shape, TensorInfo
from bringup.core.tensor import Array
from bringup.graph.attributes import significant_attributes
from bringup.graph.constants import resolve
from bringup.graph.matching.canonical import AFFINE, LINEAR, REARRANGING, RESHAPE, CanonicalGraph, Op
from bringup.graph.matching.fingerprint import Fingerprint, pick, sample_indices
from bringup.graph.ops import ARITHMETIC

_TOLERANCE = 0.02  # above what 16-bit floats lose, below what folding changes
# A conversion to float16 clips constants to these.
_MASK_FILL, _LEAST_EPSILON = -1e4, 2e-7
_LONGEST_TAIL = 6
_SAMPLE = 256
_WITHOUT_ATTRIBUTES = ARITHMETIC | {"MatMul", "Relu", "Sigmoid", "Tanh", "Erf", "Sqrt"}


def identical(reference: CanonicalGraph, ref: Op, candidate: CanonicalGraph, cand: Op) -> bool:
    """For ops of one kind, other than linear ones. Constants that are computed get the benefit of the doubt."""
    if ref.kind == AFFINE:
        return _identical_affine(ref, cand)
    if ref.kind == RESHAPE or (ref.kind in _WITHOUT_ATTRIBUTES and not ref.constants and not cand.constants):
        return True
    if ref.kind == "Split" and ref.node and cand.node:
        return _split_of(ref.node) == _split_of(cand.node)
    if _attributes(ref) != _attributes(cand):
        return False
    if ref.kind == "Transpose":  # some formats repeat the permutation as an input
        return True
    return len(ref.constants) == len(cand.constants) and all(
        _same_constant(reference, first, candidate, second)
        for first, second in zip(ref.constants, cand.constants, strict=True)
    )


def same_affine(ref: Op, cand: Op) -> bool:
    if ref.affine is None or cand.affine is None:
        return False
    rounding = max(ref.affine.rounding, cand.affine.rounding)
    ref_scale, cand_scale = (np.maximum(affine.scale, _MASK_FILL) for affine in (ref.affine, cand.affine))
    ref_shift, cand_shift = (np.maximum(affine.shift, _MASK_FILL) for affine in (ref.affine, cand.affine))
    return _close(ref_scale, cand_scale, rounding) and _close(ref_shift, cand_shift, rounding + _LEAST_EPSILON)


def same_channel_map(ref: Op, cand: Op) -> bool:
    """Whether both scale each channel, or both shift each, by whatever values."""
    sizes = [(op.affine.scale.size, op.affine.shift.size) for op in (ref, cand) if op.affine]
    return len(sizes) == 2 and sizes[0] == sizes[1] != (1, 1)


def where_weights_agree(ref: Op, cand: Op) -> tuple[Op, Op] | None:
    """The places in the tails of two linear ops at which both have applied the same weights and bias.

    A convolution and the BatchNorm after it agree with the folded convolution; the convolution alone does not.
    """
    if ref.kind != LINEAR or ref.fingerprint is None or cand.fingerprint is None:
        return None
    if ref.fingerprint.shape != cand.fingerprint.shape:
        return None
    rounding = np.maximum(ref.fingerprint.rounding, cand.fingerprint.rounding)
    agreeing = [
        (gap, first.op, second.op)
        for first, second in product(_foldings(ref, ref.fingerprint), _foldings(cand, cand.fingerprint))
        if (gap := _folding_gap(first, second, rounding)) <= 1
    ]
    if not agreeing:
        return None
    least = min(gap for gap, _, _ in agreeing)
    return next((first, second) for gap, first, second in agreeing if gap <= 2 * least + 1e-4)


def biases_diverge(ref: Op, cand: Op) -> bool:
    """Whether equal results go on to different biases: the weights may then be a neighbour's, given by mistake."""
    first, second = ref.only_reader, cand.only_reader
    return bool(first and second and same_channel_map(first, second) and not same_affine(first, second))


def same_order(first: TensorInfo, second: TensorInfo) -> bool:
    """False where two tensors are known to lay their values out differently."""
    layouts_differ = bool(first.layout and second.layout and first.layout != second.layout)
    if first.shape is None or second.shape is None:
        return not layouts_differ
    first_sizes, second_sizes = long_axes(first.shape), long_axes(second.shape)
    if layouts_differ:
        return first_sizes == second_sizes and 1 in (first.shape[1], first.shape[-1])
    return first_sizes == second_sizes or sorted(first_sizes) != sorted(second_sizes)


def long_axes(shape: Shape) -> list[int]:
    """The sizes of the axes that are fixed and longer than 1."""
    return [size for size in shape if isinstance(size, int) and size > 1]


def sizes_differ(first: TensorInfo, second: TensorInfo) -> bool:
    """Whether the tensors are known to hold different counts of values for each sample."""
    if not first.shape or not second.shape:
        return False
    shapes = first.shape, second.shape
    if not all(isinstance(size, int) for shape in shapes for size in shape[1:]):
        return False
    free_batch = not all(isinstance(shape[0], int) for shape in shapes)
    if free_batch and len(first.shape) != len(second.shape):  # it may have been merged with another axis
        return False
    return _fixed_count(first.shape) != _fixed_count(second.shape)


def is_rewritable(op: Op) -> bool:
    """Whether a sound conversion may move, merge or change ops of this kind."""
    return op.kind == AFFINE or op.kind in REARRANGING


def _fixed_count(shape: Shape) -> int:
    return math.prod(size for size in shape if isinstance(size, int))


def _identical_affine(ref: Op, cand: Op) -> bool:
    if ref.has_computed_constant or cand.has_computed_constant:
        return ref.node is not None and cand.node is not None and ref.node.kind == cand.node.kind
    return same_affine(ref, cand)


def _split_of(node: Node) -> tuple[object, int]:
    """Equal parts may be listed, counted or implied, so only the axis and their number are compared."""
    return node.attributes.get("axis"), len(node.outputs)


class _Folding(NamedTuple):
    """The sampled weights and bias of a linear op, with its tail folded in as far as `op`."""

    op: Op
    weights: Array
    bias: Array
    bias_rounding: Array


def _foldings(head: Op, fingerprint: Fingerprint) -> Iterator[_Folding]:
    weights, bias, rounding = fingerprint.values, fingerprint.bias, fingerprint.bias_rounding
    yield _Folding(head, weights, bias, rounding)
    for op in islice(head.affine_tail(), _LONGEST_TAIL):
        affine = op.affine
        if affine is None or not {affine.scale.size, affine.shift.size} <= {1, fingerprint.shape[0]}:
            return
        scale = pick(affine.scale, fingerprint.rows)
        weights, bias = weights * scale[:, None], bias * scale + pick(affine.shift, fingerprint.rows)
        yield _Folding(op, weights, bias, rounding * np.abs(scale) + affine.rounding)


def _folding_gap(ref: _Folding, cand: _Folding, weight_rounding: Array) -> float:
    bias_rounding = np.maximum(ref.bias_rounding, cand.bias_rounding) + 0.1 * _TOLERANCE * _rms(ref.weights)
    return max(_gap(ref.weights, cand.weights, weight_rounding), _gap(ref.bias, cand.bias, bias_rounding))


def _attributes(op: Op) -> dict[str, object]:
    attributes = significant_attributes(op.node) if op.node else {}
    return {name: tuple(np.ravel(value).tolist()) for name, value in attributes.items()}


def _same_constant(reference: CanonicalGraph, first: str, candidate: CanonicalGraph, second: str) -> bool:
    ref, cand = resolve(reference.graph, first), resolve(candidate.graph, second)
    if ref is None or cand is None:
        return True
    if ref.tensor.data.size != cand.tensor.data.size:
        return False
    quantizations = [known for known in (ref.tensor.quantization, cand.tensor.quantization) if known is not None]
    places = sample_indices(ref.tensor.data.size, _SAMPLE)
    values = [constant.tensor.real().flat[places] for constant in (ref, cand)]
    if values[0].dtype.kind in "iub" and values[1].dtype.kind in "iub":
        return bool(np.array_equal(values[0], values[1]))
    rounding = max((float(known.scale.max()) for known in quantizations), default=0.0)
    return _close(values[0].astype(np.float64), values[1].astype(np.float64), rounding)


def _close(first: Array, second: Array, rounding: float) -> bool:
    if first.size != second.size and 1 not in (first.size, second.size):
        return False
    return bool(np.array_equal(first, second)) or _gap(first, second, np.array(rounding)) <= 1


def _gap(first: Array, second: Array, rounding: Array) -> float:
    """Their difference, as a share of what storing them in fewer bits explains."""
    gap = _rms(first - second) / (_TOLERANCE * _rms(first) + 0.6 * _rms(rounding) + 1e-30)
    return np.inf if math.isnan(gap) else gap


def _rms(values: Array) -> float:
    return math.sqrt(np.vdot(values, values) / max(values.size, 1))
