"""Read a detector's outputs as boxes with a class and a score.

Detectors agree on no convention, so the reference's shapes and values choose one, and both sides are read by it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from bringup.accuracy.tasks.base import Boxes, Tensors
from bringup.accuracy.tasks.scores import finite, in_unit_range, sigmoid, softmax
from bringup.accuracy.thresholds import MIN_BOX_SCORE
from bringup.core.tensor import Array, is_text

# Lists of detections in one tensor, by its width: the columns of the box's first value, the score and the class.
_LISTS = {
    6: ((0, 4, 5), (2, 1, 0), (0, 5, 4)),  # Ultralytics; PaddleDetection; the class before the score
    7: ((3, 2, 1), (1, 6, 5)),  # after the image's index: SSD's DetectionOutput; YOLOv7
}
_IMAGE_STRIDE = 100_000  # more than any detector has classes
_NEARLY_ALL = 0.95
_BACKGROUND_SCORE = 0.05  # most anchors show nothing, so a score that has been trained on them is as a rule under this


@dataclass(frozen=True)
class Head:
    outputs: tuple[str, ...]
    rows: Callable[[Tensors], Iterator[Boxes]]  # for each image, with the four values of a box as they are given
    is_list: bool = False  # the model has chosen among its anchors already
    is_set: bool = False  # it gives each object once by training, as DETR does
    is_whole: bool = True  # it has no further columns, as for masks or key points
    centred: bool = False  # a box is its centre and size, and not two corners

    def read(self, outputs: Tensors) -> list[Boxes]:
        return [boxes._replace(corners=self._corners(boxes.corners)) for boxes in self.rows(outputs)]

    def _corners(self, values: Array) -> Array:
        first, second = values[:, :2], values[:, 2:]
        if self.centred:
            first, second = first - second / 2, first + second / 2
        return np.hstack([np.minimum(first, second), np.maximum(first, second)])


def find_head(outputs: Tensors) -> Head | None:
    numbers = {name: values for name, values in outputs.items() if not is_text(values.dtype)}
    heads = (_single(name, values) for name, values in numbers.items())
    head = _separate(numbers) or next(filter(None, heads), None)
    if head is None:
        return None
    values = np.concatenate([np.empty((0, 4)), *(boxes.corners for boxes in head.rows(outputs))])
    in_order = (values[:, 2:] >= values[:, :2]).all(axis=1)
    return replace(head, centred=bool(in_order.sum() < _NEARLY_ALL * len(values)))


def _single(name: str, values: Array) -> Head | None:
    """Boxes and scores in one tensor."""
    if values.ndim < 2 or values.dtype.kind not in "fV" or math.prod(values.shape[1:-2]) != 1:
        return None
    table = _table(values)
    if head := _list(name, table):
        return head
    transposed = _is_columns_first(table)
    return _raw(name, _table(values, transposed), transposed) if values.ndim == 3 else None


def _table(values: Array, transposed: bool = False) -> Array:
    """[image, row, column]"""
    table = finite(values).reshape(len(values) if values.ndim > 2 else 1, *values.shape[-2:])
    return table.swapaxes(1, 2) if transposed else table


def _list(name: str, table: Array) -> Head | None:
    width = table.shape[-1]
    for box, score, label in _LISTS.get(width, ()):
        whole_columns = [label, 0] if width == 7 else [label]
        if _are_whole(table[..., whole_columns]) and in_unit_range(table[..., score].clip(0)):
            return Head((name,), partial(_list_rows, name, box, score, label), is_list=True)
    if width == 5 and (table.shape[1] <= width or _is_descending(table[..., 4])):
        return Head((name,), partial(_list_rows, name, 0, 4, None), is_list=True)
    return None


def _list_rows(name: str, box: int, score: int, label: int | None, outputs: Tensors) -> Iterator[Boxes]:
    for rows in _table(outputs[name]):
        classes = np.zeros(len(rows)) if label is None else np.rint(rows[:, label])
        if rows.shape[1] == 7:  # all images share the list, so their index keeps their boxes apart
            classes = classes + np.rint(rows[:, 0]) * _IMAGE_STRIDE
        yield Boxes(rows[:, box : box + 4], classes, np.where(classes < 0, 0, rows[:, score]))


def _raw(name: str, table: Array, transposed: bool) -> Head | None:
    """A row for each anchor: a box, perhaps an objectness, and a probability for each class."""
    if table.shape[2] < 5 or not table.size:
        return None
    scores = 0
    while 4 + scores < table.shape[2] and in_unit_range(table[..., 4 + scores]):
        scores += 1
    if not scores:
        return None
    objectness = scores > 1 and _has_objectness(table[..., 4], table[..., 5 : 4 + scores].max(axis=-1))
    rows = partial(_raw_rows, name, transposed, scores, objectness)
    return Head((name,), rows, is_whole=4 + scores == table.shape[2])


def _is_columns_first(table: Array) -> bool:
    """Boxes in pixels show it. Otherwise there are more anchors than classes."""
    first, last = in_unit_range(table[:, 4:]), in_unit_range(table[..., 4:])
    return table.shape[1] > 4 and (first if first != last else table.shape[1] < table.shape[2])


def _has_objectness(first: Array, best_other: Array) -> bool:
    """Then classes are trained on objects only: they are high where the first score is, and arbitrary elsewhere."""
    confident = first > MIN_BOX_SCORE
    if confident.any():
        return bool((best_other[confident] > MIN_BOX_SCORE).mean() > 0.5)
    return bool(np.median(best_other) > _BACKGROUND_SCORE)


def _raw_rows(name: str, transposed: bool, count: int, objectness: bool, outputs: Tensors) -> Iterator[Boxes]:
    for rows in _table(outputs[name], transposed):
        scores = rows[:, 5 : 4 + count] * rows[:, 4:5] if objectness else rows[:, 4 : 4 + count]
        yield Boxes(rows[:, :4], scores.argmax(axis=1), scores.max(axis=1))


def _separate(outputs: Tensors) -> Head | None:
    """Boxes in a tensor of their own."""
    with_four = [name for name, values in outputs.items() if values.ndim > 1 and values.shape[-1] in (4, 5)]
    for name in sorted(with_four, key=lambda name: _unlike_boxes(outputs[name])):
        others = {other: values for other, values in outputs.items() if other != name}
        if head := _chosen(name, outputs[name], others) or _by_class(name, outputs[name], others):
            return head
    return None


def _unlike_boxes(values: Array) -> tuple[bool, bool, bool]:
    """A sort key. The scores of four classes have the shape of boxes, but are often negative, or else small."""
    numbers = finite(values)
    below = (numbers < 0).sum() > numbers.size / 4
    return values.shape[-1] != 4, bool(below), bool(numbers.size and np.median(numbers) < _BACKGROUND_SCORE)


def _chosen(name: str, boxes: Array, others: Tensors) -> Head | None:
    """After a TopK or an NMS: one score and one class for each box, and perhaps the number of rows that count."""
    rows = boxes.shape[:-1]
    columns = [other for other, values in others.items() if values.shape in (rows, (*rows, 1))]
    columns.sort(key=lambda other: _likeness_to_classes(others[other]))
    score = columns.pop(0) if columns and boxes.shape[-1] == 4 else None
    is_scored = others[score].dtype.kind in "fV" if score else boxes.shape[-1] == 5 and columns
    if not is_scored:
        return None
    label = columns[-1] if columns and _are_whole(others[columns[-1]]) else None
    images = len(boxes) if boxes.ndim > 2 else 1
    counts = [other for other, values in others.items() if values.size == images and _are_whole(values)]
    count = next((other for other in counts if other not in (score, label)), None)
    names = tuple(filter(None, (name, score, label, count)))
    return Head(names, partial(_chosen_rows, name, score, label, count), is_list=True)


def _likeness_to_classes(values: Array) -> tuple[bool, bool, bool]:
    return values.dtype.kind in "iub", _are_whole(values), not in_unit_range(finite(values))


def _chosen_rows(
    name: str, score: str | None, label: str | None, count: str | None, outputs: Tensors
) -> Iterator[Boxes]:
    boxes = _table(outputs[name])
    scores = boxes[..., 4] if score is None else finite(outputs[score]).reshape(boxes.shape[:2])
    classes = np.zeros(scores.shape) if label is None else np.rint(finite(outputs[label])).reshape(scores.shape)
    counts = [len(boxes[0])] * len(boxes) if count is None else finite(outputs[count]).clip(0, boxes.shape[1]).ravel()
    for image, rows in enumerate(map(round, counts)):
        valid = np.where(classes[image, :rows] < 0, 0, scores[image, :rows])
        yield Boxes(boxes[image, :rows, :4], classes[image, :rows], valid)


def _by_class(name: str, boxes: Array, others: Tensors) -> Head | None:
    """A score for each box and class, as SSD and DETR give."""
    if boxes.shape[-1] != 4 or boxes.ndim > 3:
        return None
    for other, values in others.items():
        if (
            values.ndim == boxes.ndim
            and values.size
            and values.dtype.kind in "fV"
            and boxes.shape[-2] in values.shape[-2:]
        ):
            transposed = values.shape[-2] != boxes.shape[-2]
            table = _table(values, transposed)
            background = _background(table)
            squash = np.asarray if in_unit_range(table) else sigmoid if background is None else softmax
            rows = partial(_by_class_rows, name, other, transposed, squash, background)
            return Head((name, other), rows, is_set=not in_unit_range(table))
    return None


def _background(scores: Array) -> int | None:
    """The column for "no object" of a softmax: the last or the first, where it is confident on many rows."""
    confident = scores.max(axis=-1) > (0.5 if in_unit_range(scores) else 0)
    if scores.shape[-1] < 2 or (in_unit_range(scores) and not np.allclose(scores.sum(axis=-1), 1, atol=0.05)):
        return None
    shares = {column: (confident & (scores.argmax(axis=-1) == column)).mean() for column in (scores.shape[-1] - 1, 0)}
    column = max(shares, key=shares.__getitem__)
    return column if shares[column] > 1 / 3 else None


def _by_class_rows(
    name: str, scores: str, transposed: bool, squash: Callable[[Array], Array], background: int | None, outputs: Tensors
) -> Iterator[Boxes]:
    for boxes, table in zip(_table(outputs[name]), squash(_table(outputs[scores], transposed)), strict=True):
        if background is not None:
            table[:, background] = 0
        yield Boxes(boxes, table.argmax(axis=1), table.max(axis=1))


def _are_whole(values: Array) -> bool:
    return not (finite(values) % 1).any()


def _is_descending(scores: Array) -> bool:
    return bool((np.diff(scores) <= 0).all())
