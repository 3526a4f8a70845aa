"""What each model is fed. One `--shape` or `--inputs` serves a whole folder, so it applies where it fits."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from bringup.core.errors import BringupError, InputError
from bringup.core.graph import Graph
from bringup.core.results.matrix import Settings
from bringup.core.tensor import Array
from bringup.formats.inputs import feeds_for, open_inputs
from bringup.formats.inputs.opening import without_image_flags
from bringup.formats.inputs.specs import format_shape, input_specs, shape_argument
from bringup.formats.models import open_model
from bringup.jobs.matrix.discovery import FoundModel


class ModelInputs(NamedTuple):
    feeds: dict[str, Array]
    shapes: dict[str, list[int]]  # those of the user's that fit
    paths: list[str]  # of --inputs, likewise
    notes: list[str]


def require_shapes_to_fit(models: Sequence[FoundModel], settings: Settings) -> None:
    """A shape that no model takes is a slip, and the table would be of other shapes than the user thinks."""
    for name, shape in settings.shapes.items():
        refusals = []
        for found in models:
            if (refusal := found.problem or _refusal(open_model(found.path).graph, name, shape)) is None:
                break
            refusals.append(f"{found.name}: {refusal.cause}")
        else:
            given = shape_argument(name, shape)
            remedy = "`bringup inspect MODEL` shows a model's inputs and their shapes"
            raise InputError(f"{given} fits no model", subject="--shape", details=refusals[:5], remedy=remedy)


def _refusal(graph: Graph, name: str, shape: list[int]) -> BringupError | None:
    try:
        input_specs(graph, {name: shape})
    except InputError as error:
        return error
    return None


def inputs_for(graph: Graph, settings: Settings) -> ModelInputs:
    shapes = {name: shape for name, shape in settings.shapes.items() if not _refusal(graph, name, shape)}
    notes = []
    if settings.inputs:
        try:
            given = open_inputs(settings.inputs, graph, shapes=shapes, samples=1)
            assumed = list(map(without_image_flags, given.notes))
            return ModelInputs(feeds_for(graph, given[0]), shapes, settings.inputs, assumed)
        except InputError as error:
            notes.append(f"It got random inputs, since the given ones do not fit: {error.cause}.")
    try:
        feeds = feeds_for(graph, open_inputs(None, graph, shapes=shapes, samples=1, seed=settings.seed)[0])
    except MemoryError:
        raise InputError("its inputs do not fit in memory", remedy="check its shapes with bringup inspect") from None
    return ModelInputs(feeds, shapes, [], [*notes, *_free_dimension_notes(graph, shapes, feeds)])


def _free_dimension_notes(graph: Graph, shapes: dict[str, list[int]], feeds: dict[str, Array]) -> list[str]:
    free = [spec for spec in input_specs(graph, shapes) if spec.shape != feeds[spec.name].shape]
    if not free:
        return []
    if all(spec.batch and feeds[spec.name].shape == (1, *(spec.shape or ())[1:]) for spec in free):
        return ["The dynamic batch size was set to 1. To change it, use --shape."]
    sizes = [f"{spec.name} {format_shape(spec.shape)} as {format_shape(feeds[spec.name].shape)}" for spec in free[:4]]
    return [f"Dynamic dimensions got default sizes: {', '.join(sizes)}. To change them, use --shape."]
