"""Models are named by their paths, of which a reader needs only the part that tells them apart."""

from __future__ import annotations

from itertools import takewhile
from typing import TypeVar

from msgspec.structs import replace

from bringup.core.results.speedup import Comparison, Flip, SpeedupResult

_Pair = TypeVar("_Pair", Comparison, Flip)


def with_short_names(result: SpeedupResult) -> SpeedupResult:
    """For display only: the variants' names lose the folder that all the models are in."""
    folder = _shared_folder(result.experiment.models)

    def short(name: str) -> str:
        return name.removeprefix(folder)

    def renamed(pairs: list[_Pair]) -> list[_Pair]:
        return [replace(pair, variant=short(pair.variant), baseline=short(pair.baseline)) for pair in pairs]

    return replace(
        result,
        variants=[replace(variant, name=short(variant.name)) for variant in result.variants],
        trials=[replace(trial, best=list(map(short, trial.best))) for trial in result.trials],
        comparisons=renamed(result.comparisons),
        rivals=renamed(result.rivals),
        flips=renamed(result.flips),
        best=list(map(short, result.best)),
        compromise=result.compromise and short(result.compromise),
    )


def _shared_folder(paths: list[str]) -> str:
    """As it was typed, with its last slash, so that it is the start of each name."""
    levels = zip(*(path.split("/")[:-1] for path in paths), strict=False)
    return "".join(f"{level[0]}/" for level in takewhile(lambda level: len(set(level)) == 1, levels))
