"""How a model rounds a tensor: to a float format, to fixed steps, or to steps that it picks as it runs."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple, Protocol

import ml_dtypes
import numpy as np

from bringup.core.graph import TensorInfo
from bringup.core.tensor import Array, Quantization


class Rounding(Protocol):
    def nearest(self, values: Array) -> Array:
        """The values that are kept in their place."""

    def steps(self, values: Array) -> Array:
        """The distance between the values that can be kept, around each of these."""

    def clip(self, values: Array) -> Array: ...


class QuantizedRange(NamedTuple):
    """The lowest and highest values that a quantised tensor can hold, and the widest step between two."""

    low: float
    high: float
    step: float


@dataclass(frozen=True)
class FloatFormat:
    """Without overflow, which is a fault and no rounding."""

    bits: int  # of the significand
    least_step: float = 0.0

    @classmethod
    def named(cls, dtype: str) -> FloatFormat:
        limits = ml_dtypes.finfo(getattr(ml_dtypes, dtype, dtype))
        return cls(limits.nmant + 1, float(limits.smallest_subnormal))

    def nearest(self, values: Array) -> Array:
        steps = self.steps(values)
        return np.asarray(np.rint(values / np.where(steps == 0, 1, steps)) * steps)

    def steps(self, values: Array) -> Array:
        _, exponents = np.frexp(values)
        steps = np.ldexp(np.abs(np.sign(values)), exponents - self.bits)
        return np.asarray(np.maximum(steps, self.least_step))

    def clip(self, values: Array) -> Array:
        return values


@dataclass(frozen=True, eq=False)
class FixedSteps:
    """Scales that the file states. The values are multiplied by `gain` before they are rounded, and divided after."""

    quantization: Quantization
    dtype: str | None
    gain: Array | None = None

    @classmethod
    def of(cls, info: TensorInfo | None) -> FixedSteps | None:
        quantization = (info.quantization or info.rounding) if info else None
        if info is None or quantization is None:
            return None
        states_range = quantization.limits is not None or quantization.levels is not None
        return _fixed_steps(quantization, info.dtype) if states_range or "int" in (info.dtype or "") else None

    @cached_property
    def span(self) -> QuantizedRange:
        known = self.quantization
        least, greatest = known.stored_range(self.dtype)
        scale, zero_point = known.scale.astype(float), known.zero_point.astype(float)
        ends = np.array([(least - zero_point) * scale, (greatest - zero_point) * scale])
        gap = 1.0 if known.levels is None else float(np.diff(known.levels).max())
        return QuantizedRange(float(ends.min()), float(ends.max()), float(np.abs(scale).max()) * gap)

    @property
    def is_uniform(self) -> bool:
        """Whether one range and one step describe it."""
        return self.quantization.levels is None and self.quantization.axis is None and self.gain is None

    def nearest(self, values: Array) -> Array:
        fitted, gain = self._fitted(values.shape), self._gain(values)
        if self.gain is None:
            return fitted.round(values, self.dtype)
        return np.asarray(fitted.round(values * gain, self.dtype) / gain)

    def steps(self, values: Array) -> Array:
        fitted, gain = self._fitted(values.shape), self._gain(values)
        scale, zero_point = fitted.aligned(values.shape)
        steps = np.abs(scale / gain)
        if fitted.levels is not None:
            steps = steps * fitted.gaps(values * gain / np.where(scale == 0, 1, scale) + zero_point)
        return np.broadcast_to(np.asarray(steps, values.dtype), values.shape)

    def clip(self, values: Array) -> Array:
        fitted, gain = self._fitted(values.shape), self._gain(values)
        scale, zero_point = fitted.aligned(values.shape)
        first, last = ((end - zero_point) * scale / gain for end in fitted.stored_range(self.dtype))
        return np.asarray(np.clip(values, np.minimum(first, last), np.maximum(first, last)))

    def _gain(self, values: Array) -> Array:
        if self.gain is None or self.gain.size == 1:
            return np.ones((), np.float32) if self.gain is None else self.gain.reshape(())
        axes = [axis for axis in (-1, 1) if axis < values.ndim and values.shape[axis:][:1] == (self.gain.size,)]
        if not axes:
            return np.asarray(np.abs(self.gain).mean())
        axis = axes[0] if self.gain.shape[-1] > 1 else axes[-1]
        return self.gain.reshape([-1] + [1] * (values.ndim - 1 - axis % values.ndim))

    def _fitted(self, shape: tuple[int, ...]) -> Quantization:
        """The values may be in another layout than the scales, or be only some of the tensor's."""
        known = self.quantization
        if known.fits(shape):
            return known
        for axis in (1, -1):
            if (moved := replace(known, axis=axis)).fits(shape):
                return moved
        widest = np.abs(known.scale).argmax()
        zero_point = np.broadcast_to(known.zero_point, known.scale.shape).flat[widest]
        return replace(
            known, scale=np.array(known.scale.flat[widest]), zero_point=np.array(zero_point), axis=None, block=None
        )


_fixed_steps = lru_cache(maxsize=256)(FixedSteps)  # so that a layer's span is worked out once


@dataclass(frozen=True)
class DynamicSteps:
    """Eight bits over the range that the values have."""

    symmetric: bool
    group: int | None = None  # how many values along the last axis share a range, at most. None for the whole tensor

    def nearest(self, values: Array) -> Array:
        steps = self.steps(values)
        return np.asarray(np.rint(values / np.where(steps == 0, 1, steps)) * steps)

    def steps(self, values: Array) -> Array:
        if self.group is None or not values.ndim:
            return np.full_like(values, self._step(values.min(initial=0), values.max(initial=0)))
        length = values.shape[-1]
        starts = np.arange(0, length, min(self.group, length))
        low, high = (extreme.reduceat(values, starts, axis=-1) for extreme in (np.minimum, np.maximum))
        steps = self._step(np.minimum(low, 0), np.maximum(high, 0))
        return np.repeat(steps, np.diff(starts, append=length), axis=-1)

    def clip(self, values: Array) -> Array:
        return values

    def _step(self, low: Array, high: Array) -> Array:
        return np.asarray(np.maximum(-low, high) / 127 if self.symmetric else (high - low) / 255)


def noise_power(rounding: Rounding, values: Array) -> Array:
    """The squared error to expect at each value: step^2 / 12, or less where the value is small or is kept as it is."""
    steps = rounding.steps(values)
    power = np.minimum(np.square(steps) / 12, np.square(values))
    if isinstance(rounding, FloatFormat):  # a value that looks exact may have been rounded only to be observed
        return np.asarray(power)
    return np.where(np.abs(rounding.nearest(values) - values) > steps / 1000, power, 0)


def jitter(rounding: Rounding, values: Array, random: np.random.Generator) -> Array:
    """One of the errors that rounding might make of values like these. Zero stays zero."""
    power = np.minimum(np.square(rounding.steps(values)) / 12, np.square(values))
    return np.asarray(np.sqrt(power) * random.standard_normal(values.shape))
