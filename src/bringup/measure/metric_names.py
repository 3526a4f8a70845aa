"""The metrics that a user can choose, by any of their usual names."""

from __future__ import annotations

import re
from collections.abc import Iterable

from bringup.core.errors import InputError
from bringup.core.results.compare import Metrics

ALL_METRICS: tuple[str, ...] = Metrics.__struct_fields__
_MOMENTS = ("std_reference", "std_candidate", "mean_reference", "mean_candidate")
DEFAULT_METRICS = tuple(name for name in ALL_METRICS if name not in ("kl", *_MOMENTS))

_ALIASES = {
    "cosine": "cos cosinesimilarity",
    "relative_euclidean": "relativeeuclideandistance euclidean rell2 relativel2",
    "max_abs": "maxabsoluteerror maxabserror maxerror",
    "mean_abs": "meanabsoluteerror meanabserror mae",
    "rmse": "rootmeansquareerror rms",
    "max_rel": "maxrelativeerror maxrelerror",
    "mean_rel": "meanrelativeerror meanrelerror",
    "accumulated_rel": "accumulatedrelativeerror accumulatedrelerror",
    "kl": "kld kldivergence kullbackleibler kullbackleiblerdivergence",
    "sqnr_db": "sqnr snr",
}
_SPELLINGS: dict[str, tuple[str, ...]] = {
    **{name.replace("_", ""): (name,) for name in ALL_METRICS},
    **{alias: (name,) for name, aliases in _ALIASES.items() for alias in aliases.split()},
    **dict.fromkeys(("std", "stddev", "standarddeviation"), _MOMENTS),
    **dict.fromkeys(("default", "defaults"), DEFAULT_METRICS),
    "mean": _MOMENTS[2:],
    "all": ALL_METRICS,
}


def select_metrics(names: str | Iterable[str] | None = None) -> tuple[str, ...]:
    """The fields of `Metrics` that the names stand for, in its order. One string may hold several, with commas."""
    chosen: set[str] = set()
    for entry in [names] if isinstance(names, str) else names or ():
        for name in filter(None, map(str.strip, re.split("[,;]", entry))):
            for word in [name] if _spelling(name) in _SPELLINGS else name.split():
                if _spelling(word) not in _SPELLINGS:
                    known = ", ".join(["all", "default", *DEFAULT_METRICS, "kl", "std"])
                    raise InputError(
                        f"there is no metric {name!r}", subject="--metrics", remedy=f"choose from: {known}"
                    )
                chosen.update(_SPELLINGS[_spelling(word)])
    return tuple(name for name in ALL_METRICS if name in chosen) or DEFAULT_METRICS


def _spelling(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.lower())
