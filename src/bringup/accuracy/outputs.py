"""Do two models' outputs agree? The one check behind `compare`, `fix`, `matrix` and `speedup`.

`measure_output` reduces one output on one sample to `OutputStats`, which add up over samples. `check_outputs` holds
them to `OutputLimits`. Jobs differ only in the limits that they set, and in the words that they put a `Fault` in.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np

from bringup.accuracy.layout import SAME_LAYOUT, LayoutOptions, Shape, align
from bringup.accuracy.padding import padding_mask, real_tokens
from bringup.accuracy.slices import Slice, SliceLimits, SliceStats, measure_slices
from bringup.accuracy.thresholds import MIN_INDICES
from bringup.accuracy.top1 import Top1Stats, is_class_scores, measure_top1
from bringup.core.tensor import Array, Tensor, is_text
from bringup.measure.sums import Sums
from bringup.measure.tensors import compare_tensors
from bringup.measure.values import real_blocks

Fault: TypeAlias = Literal[
    "shape",  # no allowed layout gives the candidate the reference's shape
    "nonfinite",  # NaN or Inf on one side only
    "shared_nan",  # NaN on both sides
    "indices",  # more of them changed than `max_changed_indices`
    "top1",  # agreement is under `min_top1`
    "beyond_chance",  # more answers changed than near-ties explain
    "below_noise_floor",  # the differences between the classes are mostly noise
    "sqnr",  # under `min_sqnr_db`
    "slice",  # a sample, row or channel is ruined, by the limits of `slices`
    "clear_change",  # an answer changed that is no near-tie at `min_sqnr_db`
]

_Key = TypeVar("_Key")
_Part = TypeVar("_Part", Sums, Top1Stats)


class ShapeMismatch(NamedTuple):
    reference: Shape
    candidate: Shape


@dataclass(frozen=True)
class OutputStats:
    """One output of the candidate against the reference's. Those of different samples add up."""

    total: Sums = field(default_factory=Sums)
    unpadded: Sums | None = None  # without the tokens that an attention mask hides, where there is one
    top1: Top1Stats | None = None  # for class scores
    changed_indices: int = 0  # for text, and for integers that stand for no real number
    shape_mismatch: ShapeMismatch | None = None  # the first; such a sample adds nothing else
    discrete: bool = False  # it holds such integers, booleans or text
    slices: SliceStats = field(default_factory=SliceStats)
    other_structure: tuple[str, str] | None = None  # a map's key, or a shape in a sequence, that differs: both sides'
    mask: str | None = None  # the input that was taken for an attention mask

    def __add__(self, later: OutputStats) -> OutputStats:
        return OutputStats(
            self.total + later.total,
            None if self.unpadded is None and later.unpadded is None else self.sums + later.sums,
            _added(self.top1, later.top1),
            self.changed_indices + later.changed_indices,
            self.shape_mismatch or later.shape_mismatch,
            self.discrete or later.discrete,
            self.slices + later.slices,
            self.other_structure or later.other_structure,
            self.mask or later.mask,
        )

    @property
    def sums(self) -> Sums:
        """Of the values that are judged."""
        return self.total if self.unpadded is None else self.unpadded

    @property
    def changed_share(self) -> float:
        """Of the indices."""
        return self.changed_indices / max(1, self.total.elements)


@dataclass(frozen=True)
class OutputLimits:
    """What an output is held to, beyond having the reference's shape and its NaN and Inf in the same places."""

    min_sqnr_db: float = -math.inf
    negligible_error: float = 0.0  # where no value is off by more, the SQNR does not matter
    min_top1: float | None = None
    # How changed answers are told from near-ties. "count": by their number, for a model that was rounded anew.
    # "each": by each one's margin, for two runs of one model.
    near_ties: Literal["count", "each"] | None = None
    max_changed_indices: float | None = None  # a share. It makes the output one of indices, whose values have no size
    allow_shared_nan: bool = False
    slices: SliceLimits | None = None  # with these, no sample, row or channel may be ruined


def measure_output(
    reference: Tensor,
    candidate: Tensor,
    layout: LayoutOptions = SAME_LAYOUT,
    *,
    per_position: bool = False,
    class_scores: bool = True,
    feeds: Mapping[str, Array] | None = None,
    sample: int = 0,
) -> OutputStats:
    """One output on one sample.

    With `class_scores`, rows of values have their top-1 answers compared; with `per_position`, a sequence's too. An
    attention mask among the `feeds` says which tokens are padding.
    """
    if holds_text(reference) or holds_text(candidate):
        return _measure_text(reference, candidate)
    aligned = align(reference, candidate, layout)
    if aligned is None:
        return OutputStats(shape_mismatch=ShapeMismatch(reference.shape, candidate.shape))
    total = compare_tensors(reference, aligned)
    if holds_indices(reference):
        return OutputStats(total, changed_indices=_count_changes(reference, aligned), discrete=True)
    has_scores = class_scores and is_class_scores(reference.shape, per_position=per_position)

    unpadded = top1 = None
    mask = padding_mask(feeds or {}, reference.shape)
    if (tokens := real_tokens(feeds or {}, reference.shape)) is None:
        slices = measure_slices(reference, aligned, total, sample)
    else:
        zeroed = [Tensor(np.where(tokens[..., None], side.real(), 0)) for side in (reference, aligned)]
        reference, aligned = Tensor(reference.real()[tokens]), Tensor(aligned.real()[tokens])
        unpadded = compare_tensors(reference, aligned)
        slices = measure_slices(zeroed[0], zeroed[1], unpadded, sample)
    if has_scores and (scores := reference.real()).dtype.kind in "fV":
        top1 = measure_top1(scores, aligned.real())
    return OutputStats(total, unpadded, top1, slices=slices, mask=mask)


def check_outputs(
    stats: Mapping[_Key, OutputStats], limits: OutputLimits | Mapping[_Key, OutputLimits]
) -> dict[_Key, list[Fault]]:
    """The outputs that miss their limits, each with its faults, the most basic first."""
    each = dict.fromkeys(stats, limits) if isinstance(limits, OutputLimits) else limits
    return {output: faults for output in stats if (faults := list(_faults(stats[output], each[output])))}


def holds_indices(tensor: Tensor) -> bool:
    """Or counts or booleans: integers that stand for no real number, so no step rounds them."""
    return tensor.data.dtype.kind in "iub" and tensor.quantization is None


def holds_text(tensor: Tensor) -> bool:
    return is_text(tensor.data.dtype)


def ruined_slice(stats: OutputStats, limits: OutputLimits) -> Slice | None:
    return stats.slices.ruined(stats.sums, limits.min_sqnr_db, limits.slices) if limits.slices else None


def _measure_text(reference: Tensor, candidate: Tensor) -> OutputStats:
    """The sums are those of a reference of ones, against a zero for each text that differs."""
    expected, actual = reference.real().squeeze(), candidate.real().squeeze()
    if expected.shape != actual.shape:
        return OutputStats(shape_mismatch=ShapeMismatch(reference.shape, candidate.shape), discrete=True)
    same = np.array([_text(one) == _text(other) for one, other in zip(expected.flat, actual.flat, strict=True)], "f")
    total = compare_tensors(Tensor(np.ones_like(same)), Tensor(same))
    return OutputStats(total, changed_indices=int((same == 0).sum()), discrete=True)


def _text(value: object) -> object:
    """Some runtimes give text as bytes."""
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value


def _faults(stats: OutputStats, limits: OutputLimits) -> Iterator[Fault]:
    if stats.shape_mismatch or stats.other_structure:
        yield "shape"
        return
    if stats.sums.nonfinite_mismatches:
        yield "nonfinite"
    if stats.sums.shared_nan_count and not limits.allow_shared_nan:
        yield "shared_nan"
    if limits.max_changed_indices is None:
        yield from _value_faults(stats, limits)
    elif stats.total.elements >= MIN_INDICES and stats.changed_share > limits.max_changed_indices:
        yield "indices"


def _value_faults(stats: OutputStats, limits: OutputLimits) -> Iterator[Fault]:
    sums, top1 = stats.sums, stats.top1
    if top1:
        yield from _answer_count_faults(top1, limits)
    if sums.max_abs <= limits.negligible_error and not sums.nonfinite_mismatches:
        return
    if sums.sqnr_db < limits.min_sqnr_db:
        yield "sqnr"
    elif ruined_slice(stats, limits):
        yield "slice"
    if top1 and limits.near_ties == "each" and top1.first_clear_change(limits.min_sqnr_db, limits.negligible_error):
        yield "clear_change"


def _answer_count_faults(top1: Top1Stats, limits: OutputLimits) -> Iterator[Fault]:
    if limits.min_top1 is not None and top1.agreement < limits.min_top1:
        yield "top1"
    if limits.near_ties == "count" and top1.beyond_chance:
        yield "beyond_chance"
    if limits.near_ties == "count" and top1.below_noise_floor:
        yield "below_noise_floor"


def _count_changes(reference: Tensor, candidate: Tensor) -> int:
    return sum(int(np.count_nonzero(block.reference != block.candidate)) for block in real_blocks(reference, candidate))


def _added(earlier: _Part | None, later: _Part | None) -> _Part | None:
    if earlier is None or later is None:
        return later if earlier is None else earlier
    return earlier + later
