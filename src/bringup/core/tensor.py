"""Values as they are stored, with what it takes to read them as real numbers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import accumulate
from operator import mul
from typing import Any, Protocol, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Feeds: TypeAlias = Mapping[str, Array]  # a model's inputs for one inference, by name


@cache
def type_name(dtype: np.dtype[Any]) -> str:
    """`dtype.name`, which NumPy works out anew each time, and slowly."""
    return dtype.name


def is_text(dtype: np.dtype[Any]) -> bool:
    """Runtimes hand strings over as Python objects, bytes or either of NumPy's string types."""
    return dtype.kind in "OSUT"


@dataclass(frozen=True, eq=False)
class Quantization:
    """real = (stored - zero_point) * scale, with one scale for the tensor, for each index of `axis` or for each block.

    With `block`, the scales and zero points have the tensor's rank, and `axis` is one along which they vary.
    """

    scale: Array
    zero_point: Array
    axis: int | None = None
    block: tuple[int, ...] | None = None  # how many values share a scale along each axis; the last block may be short
    limits: tuple[int, int] | None = None  # of the stored integers, where their array's type could hold more
    levels: Array | None = None  # every value that can be stored, in order, where they are not integers: float8, NF4

    def decode(self, stored: Array) -> Array:
        scale, zero_point = self.aligned(stored.shape)
        real = stored.astype(np.float32)
        real -= zero_point
        with np.errstate(over="ignore"):  # a range that reaches the lowest float may end just past it
            real *= scale
        return real

    def encode(self, real: Array, dtype: str) -> Array:
        return np.asarray(self._nearest(real, dtype), dtype)

    def round(self, real: Array, dtype: str | None = None) -> Array:
        """The nearest real values that can be stored. Without `limits` or `levels`, `dtype` gives the range."""
        return self.decode(self._nearest(real, dtype))

    def bits(self, dtype: str | None = None) -> int:
        if self.levels is not None:
            return (len(self.levels) - 1).bit_length()
        least, greatest = self._limits(dtype)
        return (greatest - least).bit_length()

    def stored_range(self, dtype: str | None = None) -> tuple[float, float]:
        return self._limits(dtype) if self.levels is None else (float(self.levels[0]), float(self.levels[-1]))

    def at(self, index: Sequence[Array]) -> tuple[Array, Array]:
        """The scales and zero points of `stored[index]`, for an array of positions along each axis."""

        def picked(values: Array) -> Array:
            if values.size == 1:
                return values.reshape(())
            if self.block is None:
                return np.asarray(values.ravel()[index[self.axis or 0]])
            return _indexed(values, [place // size for place, size in zip(index, self.block, strict=True)])

        return picked(self.scale).astype(np.float32), picked(self.zero_point).astype(np.float32)

    def gaps(self, stored: Array) -> Array:
        """The distance between the storable values around each stored one."""
        if self.levels is None:
            return np.ones(stored.shape, np.float32)
        return np.asarray(np.interp(stored.astype(np.float32), self.levels, np.gradient(self.levels)), np.float32)

    def fits(self, shape: Sequence[int]) -> bool:
        if self.block is not None:
            counts = tuple(-(-size // each) for size, each in zip(shape, self.block, strict=False))
            parts = (self.scale, self.zero_point)
            return len(shape) == len(self.block) and all(part.size == 1 or part.shape == counts for part in parts)
        count = shape[self.axis] if self.axis is not None and -len(shape) <= self.axis < len(shape) else 1
        return self.scale.size in (1, count) and self.zero_point.size in (1, count)

    def transposed(self, order: Sequence[int]) -> Quantization:
        if self.axis is None:
            return self
        moved = replace(self, axis=list(order).index(self.axis % len(order)))
        if self.block is None:
            return moved
        scale, zero_point = (part.transpose(order) if part.size > 1 else part for part in (self.scale, self.zero_point))
        return replace(moved, scale=scale, zero_point=zero_point, block=tuple(self.block[axis] for axis in order))

    def reshaped(self, before: Sequence[int], after: Sequence[int]) -> Quantization:
        """For the same values in another shape."""
        if self.axis is None:
            return self
        block = self.block_of(before)
        counts = [-(-size // each) for size, each in zip(before, block, strict=True)]
        numbers, merged, new_block = [], [], []
        for old, new in _common_runs(before, after):
            sizes = [counts[axis] for axis in old]
            places = np.ix_(*(np.arange(before[axis]) // block[axis] for axis in old))
            number = np.asarray(np.ravel_multi_index(places, sizes) if old else 0).reshape([after[i] for i in new])
            steps = [_run_length(number, axis) for axis in range(len(new))]
            numbers.append(number[tuple(slice(None, None, step) for step in steps)])
            merged.append(int(np.prod(sizes)))
            new_block += steps
        index, grid = np.ix_(*map(np.ravel, numbers)), [size for number in numbers for size in number.shape]
        scale, zero_point = (
            part if part.size == 1 else part.reshape(merged)[index].reshape(grid)
            for part in (self.scale, self.zero_point)
        )
        return self.in_blocks(scale, zero_point, after, new_block)

    def block_of(self, shape: Sequence[int]) -> tuple[int, ...]:
        """`block`, also of a tensor that has one scale, or one for each channel."""
        channels = None if self.axis is None else self.axis % len(shape)
        return self.block or tuple(1 if axis == channels else size for axis, size in enumerate(shape))

    def in_blocks(self, scale: Array, zero_point: Array, shape: Sequence[int], block: Sequence[int]) -> Quantization:
        """The same number format with these scales, stated for the tensor or for each channel where that will do."""
        varying = [axis for axis, size in enumerate(shape) if block[axis] < size]
        if not varying or scale.size == zero_point.size == 1:
            return replace(self, scale=scale.reshape(()), zero_point=zero_point.reshape(()), axis=None, block=None)
        if len(varying) == 1 and block[varying[0]] == 1:
            scale, zero_point = np.broadcast_arrays(scale.ravel(), zero_point.ravel())
            return replace(self, scale=scale, zero_point=zero_point, axis=varying[0], block=None)
        axis = max(varying, key=lambda axis: block[axis])
        return replace(self, scale=scale, zero_point=zero_point, axis=axis, block=tuple(block))

    def _nearest(self, real: Array, dtype: str | None) -> Array:
        scale, zero_point = self.aligned(real.shape)
        steps = real / np.where(scale == 0, 1, scale)  # a block of zeros has the scale 0
        if self.levels is not None:
            return np.asarray(
                self.levels[np.searchsorted((self.levels[1:] + self.levels[:-1]) / 2, steps + zero_point)]
            )
        whole = np.rint(zero_point)  # ONNX adds it after rounding; other formats allow a fraction
        return np.asarray(np.clip(np.rint(steps + (zero_point - whole)) + whole.astype(float), *self._limits(dtype)))

    def _limits(self, dtype: str | None) -> tuple[int, int]:
        if self.limits is not None:
            return self.limits
        integers = ml_dtypes.iinfo(np.dtype(dtype))
        return int(integers.min), int(integers.max)

    def aligned(self, shape: Sequence[int]) -> tuple[Array, Array]:
        """The scales and zero points, ready to broadcast against a tensor of this shape."""
        if self.axis is None:
            return self.scale.reshape(()).astype(np.float32), self.zero_point.reshape(()).astype(np.float32)
        block = self.block_of(shape)  # along an axis that is one block, the scales broadcast
        return self.at(
            np.ix_(*(np.arange(1 if each >= size else size) for size, each in zip(shape, block, strict=True)))
        )


def _indexed(values: Array, index: Sequence[Array]) -> Array:
    """`values[index]`. An index such as `np.ix_` makes is taken an axis at a time, which is several times faster."""
    if any(places.ndim != len(index) or places.size != places.shape[axis] for axis, places in enumerate(index)):
        return np.asarray(values[tuple(index)])
    for axis, places in enumerate(index):
        values = values.take(places.ravel(), axis)
    return values


def _common_runs(before: Sequence[int], after: Sequence[int]) -> Iterator[tuple[list[int], list[int]]]:
    """The shortest runs of axes of two shapes that hold the same values."""
    old, new = (list(accumulate(shape, mul)) for shape in (before, after))
    start = 0
    for end in sorted(set(old) & set(new)):
        yield (
            [axis for axis, count in enumerate(old) if start < count <= end],
            [axis for axis, count in enumerate(new) if start < count <= end],
        )
        start = end


def _run_length(numbers: Array, axis: int) -> int:
    """The longest blocks along an axis inside which `numbers` does not change."""
    others = tuple(other for other in range(numbers.ndim) if other != axis)
    changes = np.flatnonzero(np.diff(numbers, axis=axis).any(others)) + 1
    return int(np.gcd.reduce(changes)) or numbers.shape[axis]


class Packing(Protocol):
    """A device layout that tiles or pads a tensor, such as NC1HWC0."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The tensor's shape in the source model."""

    def views(self, stored: Array, plain: Array) -> Iterator[tuple[Array, Array]]:
        """Equally shaped views of the stored array and of a C-ordered array of `shape`, element for element.

        Together they cover `plain` once and leave out the padding. Nothing is copied.
        """


@dataclass(frozen=True, eq=False)
class Tensor:
    """`data` may be mapped from a file, and may have any strides."""

    data: Array
    quantization: Quantization | None = None
    packing: Packing | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.packing.shape if self.packing else self.data.shape

    def unpacked(self) -> Array:
        """The stored values, in the source model's layout."""
        if self.packing is None:
            return self.data
        plain = np.empty(self.packing.shape, self.data.dtype)
        for source, destination in self.packing.views(self.data, plain):
            destination[...] = source
        return plain

    def real(self) -> Array:
        """The values that the tensor stands for, in the source model's layout."""
        return self.quantization.decode(self.unpacked()) if self.quantization else self.unpacked()
