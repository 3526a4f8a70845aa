"""Faults that the two tensors alone can confirm, with no model to run."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from itertools import islice, permutations
from typing import NamedTuple

import numpy as np

from bringup.core.tensor import Array, Tensor
from bringup.graph.ops import WEIGHTED
from bringup.jobs.compare.diagnose.causes.experiment import Experiment
from bringup.jobs.compare.diagnose.causes.explanation import Explanation
from bringup.jobs.compare.verdict.findings import format_channels
from bringup.measure.tensors import compare_tensors

_MAX_PERMUTED_RANK = 5
_MAX_MATCHED_CHANNELS = 4096
_LEAST_VALUES_PER_CHANNEL = 16  # a scale and an offset would fit fewer by chance
# When these are wrong, their values may be distributed as the right ones are, without being those.
_KEEPS_DISTRIBUTION = WEIGHTED | {"MaxPool", "Resize", "Pad"}
_HAS_CHANNEL_PARAMETERS = WEIGHTED | {"BatchNormalization", "LayerNormalization"}
_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "a ReLU": lambda values: np.maximum(values, 0),
    "a clamp at 6": lambda values: np.minimum(values, 6),
    "a ReLU6": lambda values: np.clip(values, 0, 6),
    "a sigmoid": lambda values: 0.5 + np.tanh(values / 2) / 2,
    "a tanh": np.tanh,
}


class AffineFit(NamedTuple):
    fitted: Array  # the source, with the scales and offsets applied
    scales: Array
    offsets: Array


def permuted_axes(experiment: Experiment) -> Iterator[Explanation]:
    """The right values in the wrong order, which shows in that the tensors agree once both are sorted."""
    expected, actual = experiment.expected, experiment.actual
    if expected.size != actual.size or expected.size < 4 or not _is_finite(experiment):
        return
    layer_db = experiment.layer.precision.layer_db
    when_sorted = compare_tensors(Tensor(np.sort(expected, axis=None)), Tensor(np.sort(actual, axis=None)))
    as_given = compare_tensors(Tensor(expected.ravel()), Tensor(actual.ravel()))
    if when_sorted.sqnr_db < min(layer_db, 40) or 10 * when_sorted.error > as_given.error:
        return
    for shape in _shapes_to_permute(experiment):
        yield from _try_permutations(experiment, shape)
    if (
        when_sorted.sqnr_db >= max(layer_db, chance_agreement_db(expected.size))
        and not experiment.layer.kinds & _KEEPS_DISTRIBUTION
    ):
        yield experiment.explanation("layout", "The values are the right ones, in another order.")


def chance_agreement_db(count: int) -> float:
    """Sorted values must agree better than this to be the same values: any two large draws of one kind come close."""
    return 10 * math.log10(count) + 10


def added_activation(experiment: Experiment) -> Iterator[Explanation]:
    if not _is_finite(experiment):
        return
    for name, activation in _ACTIVATIONS.items():
        if fit := experiment.fit(activation(experiment.expected)):
            yield experiment.explanation("operator", f"Adding {name} reproduces the output {fit}.")


def changed_channels(experiment: Experiment) -> Iterator[Explanation]:
    """Channels that are out of order, scaled or offset, as they are when a layer's parameters are."""
    expected = experiment.expected
    if not _is_finite(experiment) or expected.shape != experiment.actual.shape or expected.ndim < 2:
        return
    channels = expected.shape[experiment.channel_axis]
    if expected.size < _LEAST_VALUES_PER_CHANNEL * channels:
        return
    has_parameters = bool(experiment.layer.kinds & _HAS_CHANNEL_PARAMETERS)
    if channels <= _MAX_MATCHED_CHANNELS:
        yield from _reordered_channels(experiment, has_parameters=has_parameters)
    if has_parameters:
        yield from _rescaled_channels(experiment)


@np.errstate(all="ignore")
def fit_affine(source: Array, target: Array, axis: int | None, *, after_relu: bool = False) -> AffineFit:
    """The least-squares scale and offset of each channel along `axis`, or of the whole tensor.

    `after_relu` leaves out the elements that are zero on either side, whose true values are not known.
    """
    other_axes = tuple(other for other in range(source.ndim) if axis is None or other != axis % source.ndim)
    used = ((source > 0) & (target > 0)) if after_relu else np.ones(source.shape, bool)
    count = np.maximum(used.sum(other_axes, keepdims=True), 1)

    def mean(values: Array) -> Array:
        return np.asarray((values * used).sum(other_axes, keepdims=True, dtype=float) / count)

    centred = source - mean(source)
    scales = np.nan_to_num(mean(centred * target) / mean(centred * centred), nan=1, posinf=1, neginf=1)
    offsets = mean(target) - scales * mean(source)
    if after_relu:
        silenced = source.any(other_axes, keepdims=True) & ~used.any(other_axes, keepdims=True)
        scales = np.where(silenced, 0, scales)
    return AffineFit(source * scales + offsets, scales.ravel(), offsets.ravel())


def _shapes_to_permute(experiment: Experiment) -> list[tuple[int, ...]]:
    """The output's shape, and those of the inputs that it may be a reshape of; without their axes of size 1."""
    expected = experiment.expected
    shapes = [expected.shape, *(values.shape for values in experiment.feeds.values() if values.size == expected.size)]
    squeezed = dict.fromkeys(tuple(size for size in shape if size > 1) for shape in shapes)
    return [shape for shape in squeezed if len(shape) <= _MAX_PERMUTED_RANK]


def _try_permutations(experiment: Experiment, shape: tuple[int, ...]) -> Iterator[Explanation]:
    expected, actual = experiment.expected, experiment.actual
    for order in islice(permutations(range(len(shape))), 1, None):  # the first changes nothing
        transpose_added = expected.reshape(shape).transpose(order)
        transpose_lost = expected.reshape([shape[axis] for axis in order]).transpose(np.argsort(order))
        for predicted in (transpose_added, transpose_lost):
            if fit := experiment.fit(predicted.reshape(actual.shape)):
                difference = (
                    f"The values are right, but seen as {list(shape)} their axes are in the order {list(order)}"
                )
                yield experiment.explanation("layout", f"{difference}, which reproduces the output {fit}.")


def _reordered_channels(experiment: Experiment, *, has_parameters: bool) -> Iterator[Explanation]:
    axis = experiment.channel_axis
    expected, actual = _channel_rows(experiment.expected, axis), _channel_rows(experiment.actual, axis)
    # The squared distance between each actual and each expected channel, less a term that is the same along a row.
    distances = np.square(expected).sum(axis=1) - 2 * actual @ expected.T
    nearest = distances.argmin(axis=1)
    mostly_distinct = len(set(nearest.tolist())) > len(expected) / 2
    if mostly_distinct and (fit := experiment.fit(np.take(experiment.expected, nearest, axis))):
        moved = np.flatnonzero(nearest != np.arange(len(expected)))
        is_reordered = len(set(nearest.tolist())) == len(expected)
        finding = "Its channels are out of order" if is_reordered else "Some channels hold the values of others"
        proof = f"{finding}: rearranging {format_channels(moved)} reproduces the output {fit}."
        if has_parameters:
            yield experiment.explanation("weights", proof)
        else:
            yield experiment.explanation("layout", proof, remedy="Check how it splits, joins or shuffles channels.")


def _rescaled_channels(experiment: Experiment) -> Iterator[Explanation]:
    expected, actual, axis = experiment.expected, experiment.actual, experiment.channel_axis
    after_relu = expected.min() == 0 <= actual.min()
    predicted, scales, offsets = fit_affine(expected, actual, axis, after_relu=after_relu)
    if after_relu:  # nothing can be predicted from a zero
        predicted = np.where(expected > 0, np.maximum(predicted, 0), actual)
    fit = experiment.fit(predicted)
    if not fit:
        return
    rms = np.sqrt(np.square(expected).mean())
    wrong = np.flatnonzero((np.abs(scales - 1) > 0.02) | (np.abs(offsets) > 0.02 * rms))
    where = format_channels(wrong) if 0 < wrong.size <= len(scales) / 2 else "each channel"
    scales_are_right = np.median(np.abs(scales - 1)) < 0.01 and np.ptp(scales) < 0.2
    how = "offset, as by a wrong bias" if scales_are_right and np.abs(offsets).max() / rms > 0.01 else "scaled"
    proof = f"The output is the right one with {where} {how}, which reproduces it {fit}."
    yield experiment.explanation("weights", proof)


def _channel_rows(values: Array, axis: int) -> Array:
    return np.moveaxis(values, axis, 0).reshape(values.shape[axis], -1)


def _is_finite(experiment: Experiment) -> bool:
    return bool(np.isfinite(experiment.expected).all() and np.isfinite(experiment.actual).all())
