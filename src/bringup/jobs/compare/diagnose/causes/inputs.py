"""Preprocessing that differs: channel order, scale and mean."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from bringup.accuracy.layout import LayoutOptions, align
from bringup.core.graph import Node
from bringup.core.tensor import Array, Tensor
from bringup.graph.attributes import format_value
from bringup.graph.ops import MOVES, WEIGHTED
from bringup.jobs.compare.diagnose.causes.experiment import Experiment
from bringup.jobs.compare.diagnose.causes.explanation import Explanation
from bringup.jobs.compare.diagnose.causes.node_diff import unpaired_nodes
from bringup.jobs.compare.diagnose.causes.values import fit_affine
from bringup.measure.tensors import compare_tensors

_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406])
_IMAGENET_DEVIATION = np.array([0.229, 0.224, 0.225])
_REVERSED = " with its channels reversed (RGB for BGR)"
_LEAST_FIT_DB = 25
_NEGLIGIBLE = 5e-3  # a relative change of scale or offset that is not worth a mention


def different_input(experiment: Experiment) -> Iterator[Explanation]:
    """The layer is a model's input, so nothing has been computed yet."""
    pair = experiment.layer.pair
    is_candidate_input = pair.candidate in experiment.candidate_graph.inputs and not experiment.can_run_trials
    if pair.reference in experiment.reference_graph.inputs or is_candidate_input:
        change = _describe_change(experiment.expected, experiment.actual)
        proof = (
            f"The candidate's input is the reference's{change}." if change else "The two sides had different inputs."
        )
        yield experiment.explanation("input", proof)


def added_preprocessing(experiment: Experiment) -> Iterator[Explanation]:
    """The candidate works on its input before the first operator that both models have."""
    names = _model_inputs(experiment)
    found = _added_prefix(experiment)
    if found is None or len(names) != 1:
        return
    prefix, prefix_output = found
    name, original = names[0], experiment.feeds[names[0]]
    results = experiment.run_candidate_exactly([prefix_output])
    aligned = results and align(Tensor(original), results[prefix_output], LayoutOptions(transposed=True))
    if not aligned:
        return
    preprocessed = np.asarray(aligned.real(), original.dtype, order="C")
    if fit := experiment.fit(experiment.run_with_input(name, preprocessed)):
        change = _describe_change(original, preprocessed) or f" after {', '.join(node.kind for node in prefix)}"
        proof = f"The candidate takes {name!r}{change}, which reproduces the output {fit}."
        yield experiment.explanation("input", proof)


def folded_preprocessing(experiment: Experiment) -> Iterator[Explanation]:
    """A converter may fold preprocessing into the first layer's weights."""
    if not experiment.layer.kinds & WEIGHTED:
        return
    for name in _model_inputs(experiment):
        image = experiment.feeds[name]
        for change, changed in _usual_preprocessing(image):
            if fit := experiment.fit(experiment.run_with_input(name, np.ascontiguousarray(changed, image.dtype))):
                yield experiment.explanation("input", f"The input {name!r}{change} reproduces the output {fit}.")


def _model_inputs(experiment: Experiment) -> list[str]:
    """Those that the layer reads."""
    return [name for name in experiment.feeds if name in experiment.reference_graph.inputs]


def _added_prefix(experiment: Experiment) -> tuple[list[Node], str] | None:
    """The candidate's own nodes before the first shared one, if they compute anything; and the tensor they give it."""
    lost, added = unpaired_nodes(experiment)
    nodes = experiment.candidate_nodes
    first_shared = next((position for position, node in enumerate(nodes) if node not in added), 0)
    prefix = nodes[:first_shared]
    if all(node.kind in MOVES for node in prefix) or experiment.reference_nodes[0] in lost:
        return None
    return prefix, nodes[first_shared].inputs[0]


def _usual_preprocessing(image: Array) -> Iterator[tuple[str, Array]]:
    axis = _colour_axis(image)
    if image.dtype.kind != "f" or axis is None:
        return
    yield _REVERSED, np.flip(image, axis)
    yield " times 255", image * 255
    yield " divided by 255", image / 255
    yield " moved from [0, 1] to [-1, 1]", 2 * image - 1
    if image.shape[axis] == 3:
        later_axes = tuple(range(1, image.ndim - axis))
        mean, deviation = np.expand_dims(_IMAGENET_MEAN, later_axes), np.expand_dims(_IMAGENET_DEVIATION, later_axes)
        yield " with ImageNet's normalisation applied", (image - mean) / deviation
        yield " with ImageNet's normalisation undone", image * deviation + mean


def _describe_change(before: Array, after: Array) -> str | None:
    """How the second follows from the first, as the end of a sentence: " times 255, plus -128"."""
    if before.shape != after.shape or not np.isfinite(after).all():
        return None
    axis = _colour_axis(before)
    channel_orders = {"": before}
    if axis is not None:
        channel_orders[_REVERSED] = np.flip(before, axis)
    fits = []
    for order, source in channel_orders.items():
        affine = fit_affine(source, after, axis)
        steps = [order] if order else []
        if np.abs(affine.scales - 1).max() > _NEGLIGIBLE:
            steps.append(f" times {_format_per_channel(affine.scales)}")
        if np.abs(affine.offsets).max() > _NEGLIGIBLE * np.abs(after).max():
            steps.append(f" plus {_format_per_channel(affine.offsets)}")
        fits.append((compare_tensors(Tensor(after), Tensor(affine.fitted)).sqnr_db, ",".join(steps)))
    sqnr_db, description = max(fits, key=lambda fit: fit[0])
    return description if sqnr_db >= _LEAST_FIT_DB else None


def _colour_axis(values: Array) -> int | None:
    """The second or the last axis, if its size is that of a grey, RGB or RGBA image."""
    if values.ndim < 3:
        return None
    return next((axis for axis in (1, values.ndim - 1) if values.shape[axis] in (1, 3, 4)), None)


def _format_per_channel(values: Array) -> str:
    """One number, if all channels have the same."""
    rounded = [float(f"{value:.4g}") for value in values]
    return format_value(rounded[0] if np.allclose(rounded, rounded[0], rtol=2e-3) else rounded)
