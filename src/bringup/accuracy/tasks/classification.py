"""Does a classifier still give the same answers? It may give scores, an ArgMax of them, or a TopK."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from bringup.accuracy.padding import real_tokens
from bringup.accuracy.tasks.base import BaseStats, BaseTask, Interval, Limits, Sample, Tensors, added, misfit, worst_of
from bringup.accuracy.tasks.intervals import wilson
from bringup.accuracy.top1 import Top1Stats, is_class_scores, measure_top1, score_rows
from bringup.core.errors import InputError
from bringup.core.results.compare import TaskSample
from bringup.core.tensor import Array

__all__ = ["Classification", "ClassificationStats", "Top1Stats", "is_class_scores", "measure_top1"]

_SHOWN_CLASSES = 5


@dataclass(frozen=True)
class ClassificationStats(BaseStats):
    answers: int = 0
    kept: int = 0
    labelled: int = 0
    right_reference: int = 0
    right_candidate: int = 0
    top1: Mapping[str, Top1Stats] = field(default_factory=dict)  # of the outputs that are scores
    worst: tuple[TaskSample, ...] = ()
    error: float = 0.0

    def __add__(self, later: ClassificationStats) -> ClassificationStats:
        shared = {name: self.top1[name] + later.top1[name] for name in self.top1.keys() & later.top1.keys()}
        return added(self, later, top1={**self.top1, **later.top1, **shared}, worst=worst_of(self.worst, later.worst))

    def figures(self) -> dict[str, float]:
        return {name: hits / count for name, (hits, count) in self._counts().items()}

    def intervals(self) -> dict[str, Interval]:
        return {name: wilson(hits / count, count) for name, (hits, count) in self._counts().items()}

    def failures(self, limits: Limits) -> Iterator[str]:
        """Without a limit on the agreement, no more answers may change than near-ties explain."""
        yield from limits.missed(self.figures())
        for name, top1 in () if "agreement" in limits else self.top1.items():
            if top1.beyond_chance or top1.below_noise_floor:
                yield f"The output {name!r} {top1.describe_changes()}."

    def headline(self) -> str:
        return f"gives the same answer {self.kept:,} of {self.answers:,} times"

    def why_unmeasured(self) -> str | None:
        return None if self.answers else "the outputs hold no answer"

    def is_conclusive(self, limits: Limits) -> bool:
        return bool(self.top1 or limits)

    def loss(self) -> float:
        return self.error

    def worst_samples(self) -> Sequence[TaskSample]:
        return self.worst

    def _counts(self) -> dict[str, tuple[int, int]]:
        counts = {
            "agreement": (self.kept, self.answers),
            "accuracy_reference": (self.right_reference, self.labelled),
            "accuracy_candidate": (self.right_candidate, self.labelled),
        }
        return {name: pair for name, pair in counts.items() if pair[1]}


class Classification(BaseTask):
    name = "classification"
    label_form = name
    same_shapes = True

    def reads(self, reference: Tensors) -> list[str]:
        """Values in the shape of the labels are a TopK's scores, which are in order whatever the classes."""
        labels = [name for name, values in reference.items() if _are_labels(values)]
        ranked = {reference[name].shape for name in labels}
        scores = [name for name, values in reference.items() if _are_scores(values) and values.shape not in ranked]
        if not (scores or labels):
            raise misfit(self.name, "rows of class scores, or class indices", reference)
        return scores or labels

    def measure(self, reference: Tensors, candidate: Tensors, sample: Sample) -> ClassificationStats:
        """The user's labels are those of the first output."""
        stats, truth = ClassificationStats(), sample.labels
        for name in reference:
            stats += _measure_output(name, reference[name], candidate[name], sample, truth)
            truth = None
        return stats


def _measure_output(
    name: str, reference: Array, candidate: Array, sample: Sample, truth: object
) -> ClassificationStats:
    scored = not _are_labels(reference)
    width = score_rows(reference).shape[1] if scored else _labels_per_answer(reference, sample)
    rows = [side.reshape(-1, width) for side in (reference, candidate)]
    labels = _labels(truth, len(rows[0]), width if scored else None, sample.index)
    tokens = real_tokens(sample.feeds, reference.shape if scored else (*reference.shape, 1))
    if tokens is not None and tokens.size == len(labels):
        rows, labels = [side[tokens.ravel()] for side in rows], labels[tokens.ravel()]
    expected, actual = (_best_class(side) if scored else side[:, 0] for side in rows)
    changed, known = np.flatnonzero(expected != actual), labels >= 0
    return ClassificationStats(
        answers=len(expected),
        kept=len(expected) - len(changed),
        labelled=int(known.sum()),
        right_reference=int((labels == expected)[known].sum()),
        right_candidate=int((labels == actual)[known].sum()),
        top1={name: measure_top1(*rows)} if scored else {},
        worst=(_first_change(sample.index, rows, labels, changed),) if len(changed) else (),
        error=_centred_error(*rows) if scored else len(changed) / max(1, len(expected)),
    )


@np.errstate(all="ignore")
def _centred_error(reference: Array, candidate: Array) -> float:
    """Relative to the spread of the scores. An offset that all classes share decides nothing."""
    expected = np.nan_to_num(reference.astype(np.float32), neginf=0)
    errors = np.nan_to_num(candidate.astype(np.float32), neginf=0) - expected
    return float(errors.var(axis=1).sum(dtype=float) / (expected.var(axis=1).sum(dtype=float) or 1))


def _first_change(index: int, rows: Sequence[Array], labels: Array, changed: Array) -> TaskSample:
    row = changed[0]
    expected, actual = (_ranking(side[row]) for side in rows)
    truth = [int(labels[row])] if labels[row] >= 0 else None
    loss = len(changed) / len(labels)
    return TaskSample(index=index, loss=loss, kind="classes", reference=expected, candidate=actual, truth=truth)


def _labels_per_answer(labels: Array, sample: Sample) -> int:
    """A TopK's row has distinct classes, the best first. Any other row has one answer for each token or pixel."""
    if labels.ndim != 2 or not labels.size or not np.diff(np.sort(labels)).all():
        return 1
    sequences = [values for values in sample.feeds.values() if values.ndim == 3 or values.dtype.kind in "iu"]
    return 1 if any(values.shape[:2] == labels.shape for values in sequences) else int(labels.shape[1])


def _are_labels(values: Array) -> bool:
    return values.dtype.kind in "iu" and values.ndim <= 3


def _are_scores(values: Array) -> bool:
    return values.dtype.kind in "fV" and is_class_scores(values.shape, per_position=True)


def _best_class(scores: Array) -> Array:
    """A row with NaN has none."""
    return np.where(np.isnan(scores).any(axis=1), -1, scores.argmax(axis=1))


def _ranking(row: Array) -> list[int]:
    classes = row if _are_labels(row) else np.argsort(-row.astype(float), kind="stable")
    return [int(index) for index in classes[:_SHOWN_CLASSES]]


def _labels(truth: object, answers: int, classes: int | None, sample: int) -> Array:
    """One for each answer, and -1 where there is none."""
    if truth is None:
        return np.full(answers, -1)
    labels = np.ravel(np.asarray(truth))
    if labels.dtype.kind not in "iu" or len(labels) != answers:
        cause = f"sample {sample} has {answers:,} answers, so it needs as many class indices"
        raise InputError(cause, subject="--labels", remedy="check that the labels are those of these inputs")
    if classes and labels.max(initial=0) >= classes:
        cause = f"sample {sample} has the class {labels.max()}, but the model has {classes:,} classes"
        raise InputError(cause, subject="--labels", remedy="number the classes from 0, as the model does")
    return labels.astype(np.int64)
