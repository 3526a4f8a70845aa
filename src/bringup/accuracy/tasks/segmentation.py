"""Does each pixel keep its class? The model may give scores for each class, one score, or the classes themselves."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np

from bringup.accuracy.tasks.base import BaseStats, BaseTask, Limits, Sample, Tensors, added, misfit, worst_of
from bringup.accuracy.tasks.scores import finite, in_unit_range, probability_error
from bringup.accuracy.thresholds import MIN_MIOU
from bringup.core.errors import InputError
from bringup.core.results.compare import TaskSample
from bringup.core.tensor import Array, is_text

_SHOWN_SIDE = 96  # pixels
_IGNORED = 255  # how mask files mark a pixel of no class


@dataclass(frozen=True)
class Overlap:
    """Of two masks, the pixels of each class in both, and in either."""

    both: Counter[int] = field(default_factory=Counter)
    either: Counter[int] = field(default_factory=Counter)

    @classmethod
    def of(cls, first: Array, second: Array) -> Overlap:
        both = _count(first[first == second])
        return cls(both, _count(first) + _count(second) - both)

    def __add__(self, later: Overlap) -> Overlap:
        return Overlap(self.both + later.both, self.either + later.either)

    @property
    def miou(self) -> float:
        """Over the classes that occur."""
        return fmean(self.both[label] / pixels for label, pixels in sorted(self.either.items()))


@dataclass(frozen=True)
class SegmentationStats(BaseStats):
    masks: Overlap = field(default_factory=Overlap)
    true_reference: Overlap = field(default_factory=Overlap)
    true_candidate: Overlap = field(default_factory=Overlap)
    error: float = 0.0
    worst: tuple[TaskSample, ...] = ()

    def __add__(self, later: SegmentationStats) -> SegmentationStats:
        return added(self, later, worst=worst_of(self.worst, later.worst))

    def figures(self) -> dict[str, float]:
        overlaps = {"miou": self.masks, "miou_reference": self.true_reference, "miou_candidate": self.true_candidate}
        return {name: overlap.miou for name, overlap in overlaps.items() if overlap.either}

    def headline(self) -> str:
        return f"gives masks at a mean IoU of {self.masks.miou:.3f}"

    def why_unmeasured(self) -> str | None:
        return None if len(self.masks.either) > 1 else "both sides put every pixel in the same class"

    def loss(self) -> float:
        return self.error

    def worst_samples(self) -> Sequence[TaskSample]:
        return self.worst


class Segmentation(BaseTask):
    name = "segmentation"
    label_form = name
    limits = Limits({"miou": MIN_MIOU})
    shares = ("miou", "miou_reference", "miou_candidate")
    same_shapes = True

    def reads(self, reference: Tensors) -> list[str]:
        """The first that is a map. Further ones are as a rule a training's auxiliary heads."""
        maps = [name for name, values in reference.items() if _is_map(values)]
        if not maps:
            raise misfit(self.name, "scores or a class for each pixel", reference)
        return maps[:1]

    def measure(self, reference: Tensors, candidate: Tensors, sample: Sample) -> SegmentationStats:
        (name,) = reference
        axis = _class_axis(reference[name], sample)
        scores = [
            side[name].reshape(-1, *side[name].shape[-2:], 1) if axis is None else np.moveaxis(side[name], axis, -1)
            for side in (reference, candidate)
        ]
        scored = scores[0].dtype.kind in "fV" and not _are_classes(scores[0])
        threshold = 0.5 if in_unit_range(finite(scores[0])) else 0.0
        masks = [_classes(side, threshold) if scored else _given_classes(side) for side in scores]
        overlap, truth = Overlap.of(*masks), None
        true = [Overlap(), Overlap()]
        if sample.labels is not None:
            truth = _truth(sample, len(masks[0]), max(2, scores[0].shape[-1]) if scored else None)
            true = [Overlap.of(truth[truth >= 0], _resized(mask, truth.shape)[truth >= 0]) for mask in masks]
        error = probability_error(*scores) if scored else 1 - overlap.miou
        return SegmentationStats(overlap, true[0], true[1], error, _shown(sample.index, overlap, masks, truth))


def _is_map(values: Array) -> bool:
    if values.ndim not in (2, 3, 4) or not values.size or is_text(values.dtype):
        return False
    return sum(size > 1 for size in (values.shape if values.ndim == 2 else values.shape[1:])) >= 2


def _class_axis(values: Array, sample: Sample) -> int | None:
    """The one that is left when the other two are in the image's proportions; in doubt, that of the image's colours."""
    if values.ndim < 4:
        return None
    image = next((feed.shape for feed in sample.feeds.values() if feed.ndim == 4), values.shape)
    colours_last = image[3] < image[1]
    height, width = image[1:3] if colours_last else image[2:]

    def misfit_of(axis: int) -> tuple[float, bool]:
        rows, columns = values.shape[2:] if axis == 1 else values.shape[1:3]
        return abs(math.log(rows * width / (columns * height))), (axis == 3) != colours_last

    return min((1, 3), key=misfit_of)


def _are_classes(values: Array) -> bool:
    """Some converters give an ArgMax as floats."""
    numbers = finite(values)
    return values.shape[-1] == 1 and numbers.min() >= 0 and numbers.max() > 1 and not (numbers % 1).any()


def _classes(scores: Array, threshold: float) -> Array:
    return np.asarray(scores.argmax(axis=-1) if scores.shape[-1] > 1 else scores[..., 0] > threshold, np.int64)


def _given_classes(values: Array) -> Array:
    """Or a mask of zeros and ones for each class."""
    if values.shape[-1] > 1:
        return np.asarray(values.argmax(axis=-1))
    return np.asarray(np.rint(finite(values[..., 0]).clip(-1, 2**24)), np.int64)


def _truth(sample: Sample, images: int, classes: int | None) -> Array:
    """[image, row, column], with -1 for the pixels that are left out."""
    truth = np.asarray(sample.labels)
    if truth.ndim < 2 or truth.dtype.kind not in "iub" or math.prod(truth.shape[:-2]) != images:
        cause = f"sample {sample.index} needs {images} of [height, width] class indices, and has {list(truth.shape)}"
        raise InputError(cause, subject="--labels", remedy="give one mask of integers for each image")
    truth = truth.reshape(images, *truth.shape[-2:]).astype(np.int64)
    return np.where(truth == _IGNORED if classes is None else truth >= classes, -1, truth)


def _resized(masks: Array, shape: Sequence[int]) -> Array:
    """To the nearest pixel."""
    rows, columns = (
        ((np.arange(new) + 0.5) * old / new).astype(int) for old, new in zip(masks.shape[1:], shape[1:], strict=True)
    )
    return masks[:, rows][:, :, columns]


def _shown(index: int, overlap: Overlap, masks: Sequence[Array], truth: Array | None) -> tuple[TaskSample, ...]:
    if overlap.miou == 1:
        return ()
    image = int((masks[0] != masks[1]).sum(axis=(1, 2)).argmax())
    step = math.ceil(max(masks[0].shape[1:]) / _SHOWN_SIDE)
    shape = masks[0][:, ::step, ::step].shape
    small = [None if mask is None else _resized(mask, shape)[image].tolist() for mask in (*masks, truth)]
    loss = 1 - overlap.miou
    return (TaskSample(index=index, loss=loss, kind="mask", reference=small[0], candidate=small[1], truth=small[2]),)


def _count(labels: Array) -> Counter[int]:
    return Counter(dict(zip(*(part.tolist() for part in np.unique(labels, return_counts=True)), strict=True)))
