"""The limits that a user may set on a comparison, and the values that each can take."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping

from bringup.accuracy.tasks.base import Limits
from bringup.core.errors import InputError

_RANGES = {"min_cosine": (-1, 1), "min_sqnr": (-math.inf, math.inf), "min_top1": (0, 1), "min_coverage": (0, 1)}


def checked_limits(**given: float | None) -> dict[str, float]:
    """The limits that are set. One that is out of its range is an `InputError`."""
    limits = {name: value for name, value in given.items() if value is not None}
    for name, value in limits.items():
        low, high = _RANGES[name]
        if not (math.isfinite(value) and low <= value <= high):
            remedy = f"give a number from {low} to {high}" if math.isfinite(high) else "give a number of decibels"
            raise InputError(f"{value} is out of range", subject=f"--{name.replace('_', '-')}", remedy=remedy)
    return limits


def parse_limits(given: str | Iterable[str] | Mapping[str, float] | None) -> Limits:
    """Limits on a task's figures, as METRIC=VALUE or METRIC<=VALUE. A mapping's key may end in "<=" too."""
    if isinstance(given, Mapping):
        written = [f"{figure.removesuffix('=')}={bound}" for figure, bound in given.items()]
        given = [*written, *(f"{figure}<={given[figure]}" for figure in getattr(given, "at_most", ()))]
    parsed = [_parse_limit(text) for text in ([given] if isinstance(given, str) else given or ())]
    is_greatest = {figure: sign == "<=" for figure, sign, _ in parsed}
    return Limits({figure: bound for figure, _, bound in parsed}, filter(is_greatest.get, is_greatest))


def written_limits(limits: Limits) -> list[str]:
    """As `parse_limits` reads them."""
    return [f"{figure}{'<=' if figure in limits.at_most else '='}{bound}" for figure, bound in limits.items()]


def _parse_limit(text: str) -> tuple[str, str, float]:
    try:
        figure, sign, value = re.split("([<>]?=)", text)
        bound = float(value)
    except ValueError:
        figure, sign, bound = "", "", math.nan
    if not (figure.strip() and math.isfinite(bound)):
        remedy = "write METRIC=VALUE, as in f1=0.9, or 'METRIC<=VALUE' in quotes"
        raise InputError(f"{text!r} is no limit", subject="--limit", remedy=remedy)
    return figure.strip(), sign, bound
