"""What every way of pairing returns."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Pair:
    """Two tensors, by name, that should hold the same real values."""

    reference: str
    candidate: str
    method: str  # how the pair was made
    confidence: float = 1.0
    skip: str | None = None  # why the two cannot be compared
    nodes: tuple[str, ...] = ()  # the reference's nodes that it covers, as the converter says
    is_preprocessing: bool = False  # the candidate makes this input by its own preprocessing, which is meant to differ
