"""Repair broken layers: for each suspect the smallest repair not yet tried, then compare again."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bringup.accuracy.precision import FLOAT16_MAX
from bringup.core.model import Model
from bringup.core.results.compare import CompareResult, Suspect
from bringup.jobs.fix import ranges
from bringup.jobs.fix.builder import Builder
from bringup.jobs.fix.recipe import Recipe, changed_attributes, has_integer_weights, weights_and_site
from bringup.jobs.fix.weights import stored_values

MAX_ROUNDS = 6
_SAME_RANGE = 0.1  # of its width

Repair = Callable[[Builder, Recipe, str], Recipe]  # one that does not apply returns the recipe as it was


class Repaired(NamedTuple):
    recipe: Recipe
    model: Model


def broken(comparison: CompareResult) -> list[Suspect]:
    """The suspects that are faults. The others are only the largest of many sound losses."""
    return [
        suspect
        for suspect in comparison.suspects
        if suspect.layer is None or comparison.layers[suspect.layer].reason or suspect.cause == "kernel"
    ]


def repair_faults(builder: Builder, start: Repaired, diagnosis: CompareResult) -> Repaired:
    """`diagnosis` is of the model of `start`, which is left on disk."""
    evaluator = builder.evaluator
    best = latest = start
    best_db, comparison = -np.inf, diagnosis
    for _ in range(MAX_ROUNDS):
        recipe = _next_repairs(builder, latest.recipe, comparison)
        if recipe == latest.recipe:
            break
        if latest is not best:
            evaluator.discard(latest.model)
        latest = Repaired(recipe, builder.build(recipe))
        outcome = evaluator.find_faults(latest.model)
        if outcome.failure and not outcome.suspects:
            continue  # the same suspects get their next repair
        comparison, sqnr_db = outcome, _output_db(outcome)
        if not broken(outcome) or sqnr_db >= best_db:
            if best is not start:
                evaluator.discard(best.model)
            best, best_db = latest, sqnr_db
    return best


def _next_repairs(builder: Builder, recipe: Recipe, comparison: CompareResult) -> Recipe:
    """Add, for each broken layer, the first repair that the recipe does not have yet."""
    for suspect in broken(comparison):
        for layer in builder.pairs.blamed(suspect, comparison):
            attempts = (repair(builder, recipe, layer) for repair in _repairs(suspect.cause))
            recipe = next((attempt for attempt in attempts if attempt != recipe), recipe)
    return recipe


def _output_db(comparison: CompareResult) -> float:
    figures = [output.metrics for output in comparison.outputs if output.checked]
    return min((np.inf if m.max_abs == 0 else -np.inf if m.sqnr_db is None else m.sqnr_db for m in figures), default=0)


def _repairs(cause: str) -> Iterator[Repair]:
    """From the smallest change to the largest."""
    match cause:
        case "clipping" | "resolution":
            yield from (_recalibrate, _keep_readers_float)
        case "overflow":
            yield from (_restore_weights, _keep_readers_float)
        case "weights":
            yield from (_restore_weights, _restore_operators)
        case "kernel":
            yield _use_seven_bits
        case "attribute" | "shape" | "layout":
            yield from (_restore_attributes, _restore_operators)
        case _:
            yield _restore_operators
    yield from (_keep_float, _keep_readers_float, _keep_sources_float)


def _restore_attributes(builder: Builder, recipe: Recipe, layer: str) -> Recipe:
    differs = any(changed_attributes(builder.pairs, layer))
    return replace(recipe, attributes=recipe.attributes | {layer}) if differs else recipe


def _restore_weights(builder: Builder, recipe: Recipe, layer: str) -> Recipe:
    if block_site := builder.block_sites.get(layer):
        return replace(recipe, blocks={layer: block_site.bits, **recipe.blocks})
    found = None if layer in recipe.weights else weights_and_site(builder.pairs, layer)
    if found is None:
        return recipe
    weights, site = found
    if not has_integer_weights(builder.pairs, layer):
        operands = [(weights.values, site.weights), (weights.bias, site.bias)]
        if all(_same(builder, values, stored) for values, stored in operands):
            return recipe
    return replace(recipe, weights={**recipe.weights, layer: 8})


def _same(builder: Builder, values: np.ndarray | None, stored: str | None) -> bool:
    if values is None or stored is None:
        return values is None and stored is None
    found = stored_values(builder.pairs.candidate, stored)
    with np.errstate(over="ignore"):
        rounded = values.astype(builder.pairs.candidate.info(stored).dtype)
    return found.shape == values.shape and bool(np.allclose(found, rounded, rtol=1e-5, atol=1e-7))


def _use_seven_bits(builder: Builder, recipe: Recipe, layer: str) -> Recipe:
    can = layer in recipe.operators or weights_and_site(builder.pairs, layer)
    if can and has_integer_weights(builder.pairs, layer):
        return replace(recipe, weights={**recipe.weights, layer: 7})
    return recipe


def _recalibrate(builder: Builder, recipe: Recipe, layer: str) -> Recipe:
    before = ranges.quantised_range(builder.pairs.candidate, builder.pairs.layers[layer].candidate.output)
    if before is None or layer not in builder.statistics.ranges:
        return recipe
    moved = np.abs(np.subtract(before, builder.statistics.ranges[layer])).max() > _SAME_RANGE * (before[1] - before[0])
    return replace(recipe, ranges=recipe.ranges | {layer}) if moved else recipe


def _restore_operators(builder: Builder, recipe: Recipe, layer: str) -> Recipe:
    return replace(recipe, operators=recipe.operators | {layer})


def _keep_float(builder: Builder, recipe: Recipe, layer: str) -> Recipe:
    return replace(recipe, keep_float=recipe.keep_float | {layer})


def _keep_readers_float(builder: Builder, recipe: Recipe, layer: str) -> Recipe:
    """A tensor escapes its rounding only if its readers take it unrounded too; and theirs, while values are huge."""
    layers, waiting = {layer}, [layer]
    while waiting:
        for reader in set(builder.pairs.readers[waiting.pop()]) - layers:
            layers.add(reader)
            if max(map(abs, builder.statistics.ranges.get(reader, (0, 0)))) > FLOAT16_MAX or _only_moves(
                builder, reader
            ):
                waiting.append(reader)
    return replace(recipe, keep_float=recipe.keep_float | layers)


def _only_moves(builder: Builder, layer: str) -> bool:
    return all(
        node.kind in ("Reshape", "Transpose", "Flatten", "Concat") for node in builder.pairs.data_nodes(layer)[0]
    )


def _keep_sources_float(builder: Builder, recipe: Recipe, layer: str) -> Recipe:
    sources = builder.pairs.layers.keys() & set(builder.pairs.layers[layer].reference.inputs)
    return replace(recipe, keep_float=recipe.keep_float | sources)
