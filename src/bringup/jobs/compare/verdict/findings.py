"""What made a layer a suspect, before its cause is known."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from bringup.core.tensor import Array

Symptom: TypeAlias = Literal[
    "shape", "nonfinite", "overflow", "clipping", "resolution", "weights", "index", "unexplained"
]


@dataclass(frozen=True)
class Finding:
    symptom: Symptom
    text: str  # a clause about the layer, without a capital or a full stop
    sample: int | None = None  # where it shows, if not on the layer's worst sample
    # A finding about a range has one of three grades: mild, severe (neither flag) or gross.
    mild: bool = False  # a fault only if the outputs suffer from it
    gross: bool = False  # a range is at fault even on inputs that the model was not calibrated for
    node: str | None = None  # the one node at fault, where that is known
    remedy: str = ""  # where the finding knows a better one than its cause's

    @property
    def is_fatal(self) -> bool:
        """Whether the fault has no SQNR to measure it by. Such faults are ranked first."""
        return self.symptom in ("shape", "nonfinite", "overflow")


def format_db(level_db: float) -> str:
    return f"{level_db:.1f} dB"


def format_channels(channels: Sequence[int] | Array, word: str = "channel") -> str:
    numbers = [int(channel) for channel in channels]
    if len(numbers) == 1:
        return f"{word} {numbers[0]}"
    if len(numbers) > 2 and numbers[-1] - numbers[0] == len(numbers) - 1:
        return f"{word}s {numbers[0]} to {numbers[-1]}"
    more = f" and {len(numbers) - 6} more" if len(numbers) > 6 else ""
    return f"{word}s {', '.join(map(str, numbers[:6]))}{more}"
