"""What is kept while samples stream past. The statistics of different samples, or of different layers, add up."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple, TypeVar

from bringup.accuracy import precision as precisions
from bringup.accuracy.layout import Shape
from bringup.accuracy.outputs import OutputStats
from bringup.accuracy.precision import Precision
from bringup.accuracy.rounding import QuantizedRange
from bringup.accuracy.tasks.evaluate import TaskTotals
from bringup.accuracy.top1 import Top1Stats
from bringup.core.results.compare import Histograms, TaskResult
from bringup.core.tensor import Array
from bringup.jobs.compare.collect.decisions import Decisions
from bringup.measure.sums import ChannelSums, Sums, decibels

_KEPT_DOUBTS = 32


class Worst(NamedTuple):
    """The sample with the lowest SQNR."""

    sqnr_db: float
    sample: int
    cosine: float | None = None


class ShapeMismatch(NamedTuple):
    sample: int
    expected: Shape
    actual: Shape


class Doubt(NamedTuple):
    """By how many dB one sample's own error exceeds what rounding the layer's output explains.

    It is no finding yet, since weights and inner tensors are rounded too. It marks where a floor must be measured.
    """

    whole_db: float
    slice_db: float  # in the worst of its ruined rows and channels


class RuinedSlices(NamedTuple):
    """Rows or channels that are *ruined*: far beyond their floor, and with an SQNR under `RUINED_SLICE_DB`."""

    axis: int
    are_channels: bool
    indices: Array
    signal: float
    error: float


class RangeUse(NamedTuple):
    """A quantised range, and the values that were put into it."""

    span: QuantizedRange
    total: Sums  # its reference side holds the values of the undamaged model
    own: Sums  # the values before this quantiser against those after it
    in_range: Sums  # likewise, without the clipping
    tensor: str | None = None  # None for the layer's output


@dataclass(frozen=True, eq=False)
class Floor:
    """What rounding costs a layer on one sample. The figures are sums of squares, without the output's clipping."""

    sample: int
    signal: float
    error: float  # the layer's own
    noise: float  # from the rounding that the files declare
    allowed: float  # the most error that is sound
    holds_integers: bool = False  # then `error` and `allowed` count the values that differ
    table: Precision | None = None  # set if the files declare too little: this format's fixed limit then applies
    ruined: RuinedSlices | None = None
    weights_noise: float = 0.0  # the part of `noise` that the constants make
    weight_range_used: float = 1.0  # as a share of their integer range
    ranges: tuple[RangeUse, ...] = ()  # of the quantisers inside the layer
    channel_errors: Array | None = None

    @property
    def sqnr_db(self) -> float:
        return self.table.layer_db if self.table else decibels(self.signal, self.noise)

    @property
    def own_sqnr_db(self) -> float:
        return decibels(self.signal, self.error)

    @property
    def mostly_weights(self) -> bool:
        return 2 * self.weights_noise > self.noise


@dataclass(slots=True)
class LayerStats:
    total: Sums = field(default_factory=Sums)  # the candidate against the reference
    own: Sums | None = None  # against the reference's subgraph, fed the candidate's tensors
    in_range: Sums | None = None  # as `own`, but without the error of clipping to the candidate's range
    channels: ChannelSums | None = None  # of `in_range`, or else of `total`
    clipped_channels: ChannelSums | None = None  # of `own`, where clipping makes that differ from `in_range`
    axis: int | None = None  # of those channels
    worst: Worst | None = None
    worst_own: Worst | None = None
    divergence: float = 0.0  # the KL divergence, summed over the samples
    divergence_samples: int = 0
    shape: Shape | None = None
    candidate_shape: Shape | None = None
    candidate_dtype: str | None = None
    shape_mismatch: ShapeMismatch | None = None
    own_shape_mismatch: ShapeMismatch | None = None  # the shapes differ even given the same inputs
    overflow_peak: float = 0.0  # the largest value that should stand where the candidate has Inf or NaN
    unreadable: str | None = None  # why a dump's file could not be read
    absent: bool = False  # a runtime did not expose it
    stored: Precision | None = None  # what a dump's values show, or a model's float16 tensor
    stored_step: float | None = None  # and the step between them, where they are quantised
    histograms: Histograms | None = None  # of the first sample
    output_noise: float = 0.0  # the error that rounding the output alone must cause
    doubts: dict[int, Doubt] = field(default_factory=dict)  # by sample, where that does not explain the own error
    floors: list[Floor] = field(default_factory=list)  # measured afterwards, on the most doubtful samples

    @property
    def floor(self) -> Floor | None:
        """That of the sample on which the layer does worst."""
        return max(self.floors, key=_severity, default=None)

    def __add__(self, later: LayerStats) -> LayerStats:
        """What is not summed here keeps its first value."""
        merged = LayerStats(
            **{part.name: _first(getattr(self, part.name), getattr(later, part.name)) for part in fields(self)}
        )
        merged.total = self.total + later.total
        merged.divergence = self.divergence + later.divergence
        merged.divergence_samples = self.divergence_samples + later.divergence_samples
        merged.output_noise = self.output_noise + later.output_noise
        merged.doubts = _kept_doubts(self.doubts | later.doubts)
        merged.overflow_peak = max(self.overflow_peak, later.overflow_peak)
        merged.absent = self.absent or later.absent
        if self.own and later.own and self.in_range and later.in_range:
            merged.own = merged.in_range = self.own + later.own
            if self.in_range is not self.own or later.in_range is not later.own:  # something was clipped
                merged.in_range = self.in_range + later.in_range
        if self.channels and later.channels and self.channels.channels == later.channels.channels:
            merged.channels = self.channels + later.channels
            if self.clipped_channels or later.clipped_channels:
                ours, theirs = self.clipped_channels or self.channels, later.clipped_channels or later.channels
                merged.clipped_channels = ours + theirs
        if self.stored and later.stored:
            merged.stored = precisions.coarsest([self.stored, later.stored])
        merged.worst, merged.worst_own = _worse(self.worst, later.worst), _worse(self.worst_own, later.worst_own)
        return merged


@dataclass
class Measurements:
    """Everything measured so far. The keys are indices of layers."""

    layers: dict[int, LayerStats] = field(default_factory=dict)
    outputs: dict[int, LayerStats] = field(default_factory=dict)  # from the candidate as it runs unobserved
    agreement: dict[int, OutputStats] = field(default_factory=dict)  # of the same outputs, for `check_outputs`
    decisions: dict[int, Decisions] = field(default_factory=dict)  # what lies behind those of them that are labels
    tasks: dict[int, TaskTotals] = field(default_factory=dict)  # by position in `Comparison.tasks`
    tensors: dict[int, TaskTotals] = field(default_factory=dict)  # each output of real numbers, as a plain tensor
    observation_effect: Sums | None = None  # the observed candidate's outputs against the unobserved one's
    cache_effect: TaskResult | None = None  # measured afterwards, if a decoder's caches miss their SQNR limit
    samples: range = range(0)
    notes: tuple[str, ...] = ()

    @property
    def top1(self) -> dict[int, Top1Stats]:
        """Of the outputs that are class scores."""
        return {index: stats.top1 for index, stats in self.agreement.items() if stats.top1}

    def take(self, later: Measurements) -> None:
        """Add the later statistics to these, and leave `later` without them, so that none is held twice."""
        _move(later.layers, self.layers)
        _move(later.outputs, self.outputs)
        _move(later.agreement, self.agreement)
        _move(later.decisions, self.decisions)
        _move(later.tasks, self.tasks)
        _move(later.tensors, self.tensors)
        effects = [sums for sums in (self.observation_effect, later.observation_effect) if sums is not None]
        self.observation_effect = sum(effects, Sums()) if effects else None
        self.samples = range((self.samples or later.samples).start, max(self.samples.stop, later.samples.stop))
        self.notes = tuple(dict.fromkeys(self.notes + later.notes))


_Stats = TypeVar("_Stats", LayerStats, OutputStats, Decisions, TaskTotals)


def _move(later: dict[int, _Stats], totals: dict[int, _Stats]) -> None:
    for index in list(later):
        stats = later.pop(index)
        totals[index] = totals[index] + stats if index in totals else stats


def _kept_doubts(doubts: dict[int, Doubt]) -> dict[int, Doubt]:
    """The strongest of each kind; and the earliest, which layers share, so that one run measures many floors."""
    if len(doubts) <= _KEPT_DOUBTS:
        return doubts
    kept = set(sorted(doubts)[:_KEPT_DOUBTS])
    for levels in zip(*doubts.values(), strict=True):
        kept.update(sample for _, sample in sorted(zip(levels, doubts, strict=True))[-_KEPT_DOUBTS:])
    return {sample: doubts[sample] for sample in sorted(kept)}


def _severity(floor: Floor) -> tuple[bool, bool, float]:
    return floor.error > floor.allowed, floor.ruined is not None, -decibels(floor.allowed, floor.error)


def _first(earlier: Any, later: Any) -> Any:
    return later if earlier is None else earlier


def _worse(earlier: Worst | None, later: Worst | None) -> Worst | None:
    return min(filter(None, (earlier, later)), key=lambda worst: (worst.sqnr_db, worst.sample), default=None)
