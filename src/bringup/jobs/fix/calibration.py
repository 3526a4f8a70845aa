"""What the reference's tensors hold over the calibration samples."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from bringup.core.tensor import Array


@dataclass(frozen=True)
class CalibrationStats:
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)  # of the finite values
    means: Mapping[str, Array] = field(default_factory=dict)  # along the second axis, where channels lie


def calibrate(tensors: Iterable[tuple[str, Array]]) -> CalibrationStats:
    """Each name comes once for each sample."""
    ranges: dict[str, tuple[float, float]] = {}
    means: dict[str, list[Array]] = {}
    for name, values in tensors:
        if values.dtype.kind != "f" or not values.size:
            continue
        ends = values.min(), values.max()
        if not np.isfinite(ends).all():
            values = np.nan_to_num(values, posinf=0, neginf=0)
            ends = values.min(), values.max()
        low, high = ranges.get(name, (0.0, 0.0))
        ranges[name] = min(low, float(ends[0])), max(high, float(ends[1]))
        if values.ndim > 1:
            with np.errstate(over="ignore"):
                means.setdefault(name, []).append(values.mean(axis=(0, *range(2, values.ndim))))
    steady = {name: rows for name, rows in means.items() if len({len(row) for row in rows}) == 1}
    return CalibrationStats(
        ranges, {name: np.asarray(np.mean(rows, axis=0, dtype=np.float64)) for name, rows in steady.items()}
    )


def mean_squares(tensors: Iterable[tuple[str, Array]], names: Collection[str]) -> dict[str, Array]:
    """Of each index of the last axis, up to a common factor."""
    sums: dict[str, Array] = {}
    for name, values in tensors:
        if name in names and values.size:
            rows = np.nan_to_num(values.reshape(-1, values.shape[-1]), posinf=0, neginf=0)
            sums[name] = sums.get(name, 0) + np.square(rows, dtype=float).sum(axis=0)
    return sums
