"""A tool may dump everything as float32, but the values still show the number format that they came from."""

from __future__ import annotations

import numpy as np

from bringup.accuracy import precision as precisions
from bringup.accuracy.precision import Precision
from bringup.core.tensor import Array, Tensor, type_name

_SAMPLED_VALUES = 4096


def stored_precision(reference: Tensor, candidate: Tensor, sqnr_db: float) -> Precision:
    """The coarser of their types; or, for float32 tensors that differ too much, what the candidate's values show."""
    by_type = precisions.coarsest([_of_type(reference), _of_type(candidate)])
    if by_type is precisions.FLOAT32 and sqnr_db < precisions.FLOAT32.layer_db:
        return _of_values(_distinct_values(candidate))
    return by_type


def stored_step(candidate: Tensor) -> float | None:
    """Of a quantised tensor: its scale, or else the step between its values."""
    if candidate.quantization:
        return float(np.abs(candidate.quantization.scale).max())
    return _even_step(_distinct_values(candidate))


def _of_type(tensor: Tensor) -> Precision:
    return precisions.of_dtype(type_name(tensor.data.dtype), quantised=tensor.quantization is not None)


def _distinct_values(tensor: Tensor) -> Array:
    """Sorted, from evenly spread places."""
    data = tensor.data
    values = np.asarray(data.flat[:: max(1, data.size // _SAMPLED_VALUES) | 1], np.float32)
    return np.unique(values[np.isfinite(values)])


@np.errstate(all="ignore")
def _even_step(values: Array) -> float | None:
    """If the values lie on at most 256 even steps."""
    if values.size < 2:
        return None
    step = float(np.diff(values).min())
    steps = (values - values[0]) / step
    return step if steps[-1] < 256 and np.abs(steps - np.rint(steps)).max() < 0.02 else None


@np.errstate(all="ignore")
def _of_values(values: Array) -> Precision:
    if values.size < 8 or (values == np.rint(values)).all():
        return precisions.FLOAT32  # too few, or too plain, to tell
    if _even_step(values):
        return precisions.INT8
    if not (values.view(np.uint32) & 0xFFFF).any():
        return precisions.BFLOAT16
    return precisions.FLOAT16 if (values.astype(np.float16) == values).all() else precisions.FLOAT32
