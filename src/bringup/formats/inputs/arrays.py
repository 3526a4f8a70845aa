"""Fit an array, as somebody saved it, to an input: which axis counts samples, in which layout, of which type."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bringup.core.errors import InputError, ShapeError, unreadable
from bringup.core.tensor import Array, is_text
from bringup.formats.inputs.specs import MAX_SAMPLE_ELEMENTS, InputSpec, format_shape, squeezed
from bringup.formats.inputs.stored import InFile, StoredArray


class Fit(NamedTuple):
    count: int  # type: ignore[assignment]
    shape: tuple[int, ...]  # of one sample, as it is stored
    order: tuple[int, ...] | None = None  # of its axes, for the model


@dataclass(frozen=True, eq=False)
class ArrayColumn:
    stored: StoredArray
    spec: InputSpec
    fit: Fit

    @property
    def label(self) -> str:
        return self.stored.label

    @property
    def count(self) -> int:
        return self.fit.count

    def read(self, index: int) -> Array:
        values = self.stored.values()
        if self.count > 1:
            rows = len(values) // self.count
            values = values[index * rows : (index + 1) * rows]
        values = values.reshape(self.fit.shape)
        subject = f"{self.label}, sample {index}" if self.count > 1 else self.label
        return _converted(values.transpose(self.fit.order) if self.fit.order else values, self.spec, subject)


def array_column(stored: StoredArray, spec: InputSpec, layout: str | None, notes: list[str]) -> ArrayColumn:
    """`layout` is the array's own, where the user gave it. What had to be adapted is added to `notes`."""
    _check_type(stored, spec)
    fit = _best_fit(stored, spec, layout)
    _check_size(stored, spec, fit)
    notes += _adaptations(stored, spec, fit)
    return ArrayColumn(stored, spec, fit)


def _check_type(stored: StoredArray, spec: InputSpec) -> None:
    kind, wanted = _kind(stored.dtype), _kind(spec.dtype)
    if (kind in "cSV" or wanted == "S") and kind != wanted:
        cause = f"holds values of type {stored.dtype}, which do not fit the input {spec}"
        raise InputError(cause, subject=stored.label, remedy=f"save them as {spec.dtype}")


def _best_fit(stored: StoredArray, spec: InputSpec, layout: str | None) -> Fit:
    if fit := next(_fits(stored.shape, spec, layout), None):
        return fit
    remedy = "give an array of that shape; several samples go along the first axis"
    how = f" as {layout}" if layout and len(stored.shape) >= 3 else ""
    cause = f"its shape {format_shape(stored.shape)}{how} does not fit the input {spec}"
    raise ShapeError(cause, subject=stored.label, remedy=remedy)


def _check_size(stored: StoredArray, spec: InputSpec, fit: Fit) -> None:
    elements, may_be_empty = math.prod(fit.shape), spec.is_cache or 0 in (spec.shape or ())
    if not fit.count or not (elements or may_be_empty):
        cause = f"is empty: its shape is {format_shape(stored.shape)}"
        raise InputError(cause, subject=stored.label, remedy="save it again")
    if elements > MAX_SAMPLE_ELEMENTS:
        cause = f"one sample is over the limit of {MAX_SAMPLE_ELEMENTS:,} elements"
        raise InputError(cause, subject=stored.label, remedy="use a smaller input")


def _adaptations(stored: StoredArray, spec: InputSpec, fit: Fit) -> Iterator[str]:
    if fit.order:
        held, taken = ("first", "last") if fit.order[-1] == 1 else ("last", "first")
        yield f"The values for {spec.name!r} have their channels {held}; they were moved {taken}, for the model."
    if _is_quantised(stored.dtype, spec):
        yield f"The {spec.stored_type} values for {spec.name!r} were taken as already quantised."
    elif _kind(stored.dtype) == "i" and _kind(spec.dtype) == "f":
        yield f"The {stored.dtype.name} values for {spec.name!r} were cast to {spec.dtype}, without scaling."


def raw_column(path: Path, spec: InputSpec, layout: str | None, notes: list[str]) -> ArrayColumn:
    """A file with no header: little-endian values of the input's own type, or float32 as Qualcomm's tools take."""
    try:
        size = path.stat().st_size
    except OSError as error:
        raise unreadable(path, error) from None
    shape = spec.sample_shape
    if shape is None or _kind(spec.dtype) == "S":
        cause = f"a raw file holds no shape, and the input {spec} has dynamic dimensions"
        remedy = f"give it with --shape {spec.name}=..., or save the values as .npy"
        raise InputError(cause, subject=path, remedy=remedy)
    shape = _raw_shape(shape, spec, layout, notes)
    count, dtype = _raw_count_and_type(path, size, max(1, math.prod(shape)), spec, notes)
    return array_column(InFile(str(path), path.absolute(), (count, *shape), dtype), spec, layout, notes)


def _raw_shape(shape: tuple[int, ...], spec: InputSpec, layout: str | None, notes: list[str]) -> tuple[int, ...]:
    """The shape of a sample in the file, whose layout may not be the model's."""
    if len(shape) != 4:
        return shape
    if layout and (layout == "NHWC") != spec.channels_last:
        return tuple(shape[axis] for axis in ((0, 2, 3, 1) if layout == "NHWC" else (0, 3, 1, 2)))
    if not layout and not spec.channels_last and 1 < shape[1] <= 4:
        notes.append("Raw files were read as NCHW, like the model's input. For SNPE's NHWC files, pass --layout nhwc.")
    return shape


def _raw_count_and_type(
    path: Path, size: int, elements: int, spec: InputSpec, notes: list[str]
) -> tuple[int, np.dtype[Any]]:
    own = spec.stored_dtype
    if size == 4 * elements and own.itemsize != 4:
        notes.append(f"Raw files for {spec.name!r} were read as one float32 sample each, going by their size.")
        return 1, np.dtype("<f4")
    count, rest = divmod(size, elements * own.itemsize)
    if rest or not count:
        cause = f"has {size:,} bytes, where one sample of the input {spec} has {elements * own.itemsize:,}"
        raise InputError(cause, subject=path, remedy="check its shape and type, or save the values as .npy")
    if count > 1:
        notes.append(f"A raw file for {spec.name!r} was read as {count} samples of {own}, going by its size.")
    return count, own


def _fits(shape: tuple[int, ...], spec: InputSpec, layout: str | None) -> Iterator[Fit]:
    """The readings of an array's shape, the plainest first."""
    if spec.shape is None:
        yield Fit(1, shape)
        return
    rank = len(spec.shape)
    for order in _axis_orders(rank, spec.channels_last, layout):
        for count, sample in _splits(shape, spec):
            if len(sample) == rank and spec.takes([sample[axis] for axis in order or range(rank)]):
                yield Fit(count, sample, order)

    # What is left is an array that differs only by axes of length 1, such as grey images without a channel axis.
    if (wanted := spec.sample_shape) is not None:
        for count, sample in ((1, shape), (math.prod(shape[:1]), shape[1:])):
            if squeezed(sample) == squeezed(wanted):
                yield Fit(count, wanted)


def _axis_orders(rank: int, channels_last: bool, layout: str | None) -> list[tuple[int, ...] | None]:
    """The axes as they are (None), and with the channels moved to where the model has them."""
    if rank not in (4, 5):
        return [None]
    moved = (0, *range(2, rank), 1) if channels_last else (0, rank - 1, *range(1, rank - 1))
    if layout and rank == 4:
        return [None] if (layout == "NHWC") == channels_last else [moved]
    return [None, moved]


def _splits(shape: tuple[int, ...], spec: InputSpec) -> Iterator[tuple[int, tuple[int, ...]]]:
    """Ways to take an array as a number of samples of some shape."""
    if shape and spec.batch and shape[0] % spec.batch == 0:
        yield shape[0] // spec.batch, (spec.batch, *shape[1:])
    yield 1, shape
    if shape:
        yield shape[0], shape[1:]
    if spec.batch == 1:
        yield 1, (1, *shape)


def _kind(dtype: np.dtype[Any]) -> str:
    """ "i" for whole numbers, "f" for other real ones, "c" for complex ones, "S" for text and "V" for the rest."""
    if is_text(dtype):
        return "S"
    if dtype.kind in "biu" or "int" in dtype.name:
        return "i"
    return "f" if "float" in dtype.name else "c" if dtype.kind == "c" else "V"


def _is_quantised(dtype: np.dtype[Any], spec: InputSpec) -> bool:
    return spec.quantization is not None and dtype.name == spec.stored_type


def _converted(values: Array, spec: InputSpec, subject: str) -> Array:
    if spec.quantization and _is_quantised(values.dtype, spec):
        values = spec.quantization.decode(values)
    if _kind(spec.dtype) == "S":
        return np.array(values.astype(str), object, order="C")
    if _kind(values.dtype) == "f" and np.isnan(values).any():
        raise InputError("holds NaN", subject=subject, remedy="correct the step that prepared it")
    with np.errstate(all="ignore"):
        converted = np.array(values, spec.dtype, order="C")
        if converted.dtype == values.dtype:
            return converted
        lost = converted != values if _kind(spec.dtype) == "i" else np.isfinite(values) & ~np.isfinite(converted)
    if lost.any():
        cause = f"holds {values.dtype.name} values such as {values[lost].flat[0]:g}, which the input {spec} cannot hold"
        raise InputError(cause, subject=subject, remedy="check that the file is meant for this input")
    return converted
