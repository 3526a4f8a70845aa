"""How much error each number format explains. docs/internals/compare.md says where these figures apply."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from operator import attrgetter
from typing import TYPE_CHECKING

from bringup.core.errors import InputError

if TYPE_CHECKING:
    from bringup.core.graph import TensorInfo


@dataclass(frozen=True)
class Precision:
    """SQNR in dB."""

    name: str
    layer_db: float  # the least for a layer whose floor cannot be measured
    sound_db: float  # what a device's own arithmetic may leave of a layer, whatever its floor
    output_db: float  # the least for a whole model's output, where the layers' errors have added up
    quantised: bool = False


EXACT = Precision("exact", float("inf"), float("inf"), float("inf"))
FLOAT64 = Precision("float64", 200, 200, 120)
FLOAT32 = Precision("float32", 85, 85, 60)
FLOAT16 = Precision("float16", 50, 50, 25)
INT16 = Precision("int16", 35, 55, 20, quantised=True)
BFLOAT16 = Precision("bfloat16", 35, 35, 15)
FLOAT8 = Precision("float8", 18, 18, 8)
INT8 = Precision("int8", 14, 32, 8, quantised=True)
INT4 = Precision("int4", 8, 24, 3, quantised=True)

FLOAT16_MAX = 65504.0

NAMED = (FLOAT32, FLOAT16, BFLOAT16, FLOAT8, INT16, INT8, INT4)  # those that a user can name

_BY_NAME = {precision.name: precision for precision in NAMED}
_BY_VARIANT = {"unquantized": FLOAT32, "float16": FLOAT16, "quantized_16bit": INT16}


def named(name: str) -> Precision:
    spelled = name.strip().lower().replace("fp", "float").replace("bf16", "bfloat16").removeprefix("u")
    if spelled not in _BY_NAME:
        raise InputError(
            f"there is no precision {name!r}", subject="--precision", remedy=f"choose from: {', '.join(_BY_NAME)}"
        )
    return _BY_NAME[spelled]


def of_variant(variant: str) -> Precision:
    """For a whole file. A 16-bit model's weights usually have 8 bits, so only its outputs can be judged by this."""
    return INT8 if variant == "quantized_16bit" else _BY_VARIANT.get(variant, INT8)


def of_dtype(dtype: str | None, *, quantised: bool = False) -> Precision:
    """An integer type that stands for no real number holds indices or counts, which must be exact."""
    if dtype is None:
        return FLOAT32
    if "int" in dtype or dtype == "bool":
        bits = dtype.removeprefix("u")
        return _BY_NAME.get(bits, INT4 if bits == "int2" else EXACT) if quantised else EXACT
    if dtype in ("float64", "complex128"):
        return FLOAT64
    if dtype.startswith(("float8", "hifloat8", "float6", "float4")):
        return FLOAT8
    return FLOAT16 if dtype == "complex32" else _BY_NAME.get(dtype, FLOAT32)


def of_tensor(info: TensorInfo) -> Precision:
    """By the values that it can hold, which may be fewer than its type could."""
    known = info.quantization or info.rounding
    if known is None or (known.limits is None and known.levels is None):
        return of_dtype(info.dtype, quantised=known is not None)
    bits = known.bits(info.dtype)
    if bits < 8 - 1:  # seven bits are int8 with room to spare
        return INT4
    return FLOAT8 if known.levels is not None else INT8 if bits <= 8 else INT16


def coarsest(precisions: Iterable[Precision]) -> Precision:
    return min(precisions, key=attrgetter("layer_db", "sound_db"), default=EXACT)
