"""Which top-1 answers have changed, and could rounding alone have changed them?

An answer is the top-1 class of one row of scores. Its margin is its lead over another class.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

import numpy as np

from bringup.accuracy.tasks.intervals import wilson
from bringup.accuracy.thresholds import (
    BASE_CHANGE_RATE,
    CENTRED_SQNR_DEVIATION_DB,
    MANY_CLASSES,
    MIN_CENTRED_SQNR_DB,
    SIGNIFICANCE,
    SOUND_NOISE,
)
from bringup.core.tensor import Array

_RUNNERS_UP = 5  # the classes that may overtake an answer
_RUNNERS_UP_FOR_NOISE = 3  # those whose margins show how noisy the candidate is
_BLOCK = 1 << 19  # scores at a time, and more classes than any vocabulary has
_KEPT_MARGINS = 2000  # answers whose margins are kept. Beyond that, they stand for the rest
_KEPT_CHANGES = 32


class ChangedAnswer(NamedTuple):
    """A row of logits in which the candidate puts another class first. The figures are the reference's."""

    reference_class: int
    candidate_class: int
    margin: float  # between those two classes
    std: float  # of the row
    rms: float

    def is_near_tie(self, sqnr_db: float, abs_error: float) -> bool:
        """Whether noise at this SQNR, or an error of this size in each score, can close the margin."""
        noise = 10 ** (-sqnr_db / 20)
        # Four deviations of the difference of two errors. With few classes the deviation is itself the margin.
        return self.margin <= max(4 * math.sqrt(2) * noise * self.std, noise / 2 * self.rms, 2 * abs_error)


@dataclass(frozen=True, eq=False)
class Top1Stats:
    """Those of different samples add up, and do not grow."""

    classes: int = 0
    count: int = 0
    kept: int = 0
    kept_in_top5: int = 0
    # For each of some answers: its lead over the second in the output's units, then over its runners-up in logits.
    margins: Array = field(default_factory=lambda: np.empty((0, 1 + _RUNNERS_UP)))
    logit_variance_sum: float = 0.0
    centred_sqnr_sum: float = 0.0
    score_margin_error: float = 0.0  # the mean square by which the candidate moves an answer's margins, summed
    changed_answers: list[ChangedAnswer] = field(default_factory=list)  # the clearest

    def __add__(self, other: Top1Stats) -> Top1Stats:
        return Top1Stats(
            max(self.classes, other.classes),
            self.count + other.count,
            self.kept + other.kept,
            self.kept_in_top5 + other.kept_in_top5,
            _thinned(np.concatenate([self.margins, other.margins])),
            self.logit_variance_sum + other.logit_variance_sum,
            self.centred_sqnr_sum + other.centred_sqnr_sum,
            self.score_margin_error + other.score_margin_error,
            _clearest(self.changed_answers + other.changed_answers),
        )

    @property
    def changed(self) -> int:
        return self.count - self.kept

    @property
    def agreement(self) -> float:
        return self.kept / self.count

    @property
    def agreement_interval(self) -> tuple[float, float]:
        return wilson(self.agreement, self.count)

    @property
    def long_run_agreement(self) -> float:
        """The share of answers that errors of the measured size keep: steadier than counting a few answers."""
        noise = math.sqrt(self.score_margin_error / self.count)
        if noise == 0 or not math.isfinite(noise):
            return float(noise == 0)
        seen = fmean(math.erfc(margin / (noise * math.sqrt(2))) / 2 for margin in self.margins[:, 0].tolist())
        # A few samples may hold no near-tie by luck, so also take the margins for an exponential distribution.
        unseen = noise / math.sqrt(2 * math.pi) * math.log(2) / (float(np.median(self.margins[:, 0])) or noise)
        return 1 - min(1.0, max(seen, unseen))

    @property
    def centred_sqnr_db(self) -> float:
        """SQNR without the offset that all classes share, which props up a cosine and decides nothing."""
        return self.centred_sqnr_sum / self.count if self.count else math.inf

    @property
    def expected_changes(self) -> float:
        """How many answers a sound conversion may change on near-ties."""
        return self.count * float(self._change_chances().mean()) if self.count else 0.0

    @property
    def beyond_chance(self) -> bool:
        """Whether significantly more answers changed than that."""
        return bool(self.changed) and _upper_tail(self._change_chances(), self.count, self.changed) < SIGNIFICANCE

    @property
    def below_noise_floor(self) -> bool:
        """Whether answers changed, and the differences between the classes are mostly noise."""
        least_db = MIN_CENTRED_SQNR_DB - CENTRED_SQNR_DEVIATION_DB / math.sqrt(max(1, self.count))
        return bool(self.changed) and self.classes >= MANY_CLASSES and self.centred_sqnr_db < least_db

    def first_clear_change(self, sqnr_db: float, abs_error: float) -> ChangedAnswer | None:
        """The first changed answer that is no near-tie at this level of noise."""
        return next((change for change in self.changed_answers if not change.is_near_tie(sqnr_db, abs_error)), None)

    def describe_changes(self) -> str:
        """Why they are `beyond_chance` or `below_noise_floor`, as a clause that follows the output's name."""
        changes = f"has a top-1 agreement of {1 - self.changed / self.count:.1%}"
        if self.beyond_chance:
            return f"{changes}; rounding alone would leave about {1 - self.expected_changes / self.count:.0%}"
        return f"{changes}: the gaps between its class scores have an SQNR of only {self.centred_sqnr_db:.1f} dB"

    def _change_chances(self) -> Array:
        """For each answer in `margins`, the chance that a sound conversion changes it."""
        noise = SOUND_NOISE * math.sqrt(self.logit_variance_sum / max(1, self.count)) or 1e-30
        overtaken = np.vectorize(math.erfc, otypes=[float])(self.margins[:, 1:] / (2 * noise)) / 2
        return np.asarray(1 - (1 - BASE_CHANGE_RATE) * np.prod(1 - overtaken, axis=1))


def is_class_scores(shape: tuple[int, ...], *, per_position: bool) -> bool:
    """Rows of scores; with `per_position`, also one row for each token of a sequence."""
    if not shape or math.prod(shape) < 2 or max(shape) > _BLOCK:
        return False
    if per_position and len(shape) == 3:
        return shape[-1] > 1
    return len(shape) == 1 or sum(size > 1 for size in shape[1:]) == 1


def score_rows(scores: Array) -> Array:
    """The classes lie along the last axis that is longer than 1."""
    return scores.reshape(-1, next(size for size in reversed(scores.shape) if size > 1))


def measure_top1(reference: Array, candidate: Array) -> Top1Stats:
    reference, candidate = score_rows(reference), score_rows(candidate)
    rows = max(1, _BLOCK // reference.shape[1])
    stats = Top1Stats()
    for start in range(0, len(reference), rows):
        block = slice(start, start + rows)
        stats += _measure_rows(reference[block].astype(float), candidate[block].astype(float))
    return stats


@np.errstate(all="ignore")
def _measure_rows(reference: Array, candidate: Array) -> Top1Stats:
    ranks = _ranks(reference.argmax(axis=1), candidate)
    probabilities = bool(_are_probabilities(reference).all())
    logits = np.log(np.maximum(reference, 1e-9)) if probabilities else _finite(reference)
    logit_margins = _margins(logits, _top_classes(logits, _RUNNERS_UP + 1))
    leaders = _top_classes(reference, _RUNNERS_UP_FOR_NOISE + 1)
    score_margins = _margins(reference, leaders)
    changed = ranks > 0
    absent = np.full((len(reference), _RUNNERS_UP - logit_margins.shape[1]), np.inf)
    return Top1Stats(
        classes=reference.shape[1],
        count=len(reference),
        kept=int((ranks == 0).sum()),
        kept_in_top5=int((ranks < 5).sum()),
        margins=np.hstack([score_margins[:, :1], logit_margins, absent]),
        logit_variance_sum=float(logits.var(axis=1).sum()),
        # A softmax magnifies near-ties, so the SQNR of probabilities says nothing of the noise in their logits.
        centred_sqnr_sum=math.inf if probabilities else float(_centred_sqnr_db(reference, candidate).sum()),
        score_margin_error=float(np.square(_margins(candidate, leaders) - score_margins).mean(axis=1).sum()),
        changed_answers=_changed_answers(_finite(reference[changed]), _finite(candidate[changed])),
    )


def _ranks(answers: Array, scores: Array) -> Array:
    """How many classes of each row come before its answer. In a row with NaN, no answer has a place."""
    answer_scores = scores[np.arange(len(scores)), answers][:, None]
    earlier = np.arange(scores.shape[1]) < answers[:, None]  # a tie goes to the first, as with argmax
    ahead = ((scores > answer_scores) | ((scores == answer_scores) & earlier)).sum(axis=1)
    return np.where(np.isnan(scores).any(axis=1), np.inf, ahead)


def _are_probabilities(scores: Array) -> Array:
    return np.asarray((scores.min(axis=1) >= 0) & np.isclose(scores.sum(axis=1), 1, atol=0.05))


def _finite(scores: Array) -> Array:
    return np.asarray(np.nan_to_num(scores, posinf=0, neginf=0))


def _top_classes(scores: Array, count: int) -> Array:
    """The best classes of each row, in order."""
    count = min(count, scores.shape[1])
    best = np.argpartition(-scores, count - 1)[:, :count]
    return np.take_along_axis(best, np.argsort(-np.take_along_axis(scores, best, axis=1)), axis=1)


def _margins(scores: Array, classes: Array) -> Array:
    """The lead of the first of each row's `classes` over the others."""
    chosen = np.take_along_axis(scores, classes, axis=1)
    return np.asarray(chosen[:, :1] - chosen[:, 1:])


def _centred_sqnr_db(reference: Array, candidate: Array) -> Array:
    """Of each row, bounded so that no single one decides the mean."""
    levels = 10 * np.log10(reference.var(axis=1) / (candidate - reference).var(axis=1))
    return np.asarray(np.clip(np.nan_to_num(levels, nan=40), -20, 40))


def _changed_answers(reference: Array, candidate: Array) -> list[ChangedAnswer]:
    """Only of logits: an offset that they share can hide a change from the SQNR, and probabilities have none."""
    logits = ~_are_probabilities(reference)
    reference, candidate = reference[logits], candidate[logits]
    classes = np.stack([reference.argmax(axis=1), candidate.argmax(axis=1)], axis=1)
    rms = np.sqrt(np.square(reference).mean(axis=1))
    columns = (*classes.T, _margins(reference, classes)[:, 0], reference.std(axis=1), rms)
    return list(map(ChangedAnswer, *(column.tolist() for column in columns)))


def _thinned(margins: Array) -> Array:
    """A fair draw that does not depend on the order of the samples: the rows whose bits have the least hash."""
    if len(margins) <= _KEPT_MARGINS:
        return margins
    hashes = margins.view(np.uint64).sum(axis=1)
    for _ in range(2):
        hashes = (hashes ^ (hashes >> 32)) * 0x9E3779B97F4A7C15
    return margins[np.argpartition(hashes, _KEPT_MARGINS)[:_KEPT_MARGINS]]


def _clearest(changes: list[ChangedAnswer]) -> list[ChangedAnswer]:
    """In their order, those that lead by any of the three measures of `is_near_tie`."""
    if len(changes) <= 3 * _KEPT_CHANGES:
        return changes
    margins, *scales = np.array([(change.margin, change.std, change.rms) for change in changes]).T
    leads = [margins, *(margins / np.maximum(scale, 1e-30) for scale in scales)]
    return [changes[index] for index in np.unique([np.argsort(-lead)[:_KEPT_CHANGES] for lead in leads])]


def _upper_tail(chances: Array, events: int, count: int) -> float:
    """The chance that at least `count` of so many independent events happen, given the chances of all or of a draw."""
    if events > len(chances):
        of_draw = chances.var() * (events - len(chances)) / len(chances)
        deviation = math.sqrt(events * ((chances * (1 - chances)).mean() + of_draw))
        return math.erfc((count - 0.5 - events * chances.mean()) / (deviation * math.sqrt(2))) / 2
    distribution = np.ones(1)
    for chance in chances:
        distribution = np.convolve(distribution, [1 - chance, chance])
    return float(distribution[count:].sum())
