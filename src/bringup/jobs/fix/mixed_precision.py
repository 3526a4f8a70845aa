"""Where no layer is broken but the goal is missed: take back the largest losses, the cheapest way first."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from bringup.core.errors import RunError
from bringup.core.model import Model
from bringup.core.results.fix import Goal
from bringup.jobs.fix import ranges
from bringup.jobs.fix.block_weights import WIDE_BITS
from bringup.jobs.fix.builder import Builder
from bringup.jobs.fix.own_errors import kernel_energies, own_energies
from bringup.jobs.fix.promotions import Cost, LayerLoss, Promotion, promotion_steps
from bringup.jobs.fix.recipe import Recipe, has_integer_weights, rounded_output, weights_and_site
from bringup.jobs.fix.request import FREE_BYTES, USUAL_GROWTH
from bringup.jobs.fix.score import Score
from bringup.jobs.fix.sensitivity import layer_effects
from bringup.runtimes.onnxruntime import prefers_unsigned

# Unless the user sets a size, most of the arithmetic stays quantised, except in a small model.
USUAL_FLOAT_SHARE, FREE_WORK = 0.5, 50e6

_WEIGHT_SAMPLES = 3
# Each trial writes all the weights, so a large model gets fewer.
_MIN_STEPS, _MAX_BYTES_WRITTEN = 16, 4 << 30
_WORTHWHILE = 10 ** (0.5 / 10)  # the ratio of two losses that are half a decibel apart
_RUINED = 0.5  # from this loss on, the outputs are mostly noise, and taking one cause away does not show in them
_SATURATED_SHARE = 0.1  # of a layer's own error. A sound kernel differs from exact arithmetic only on near-ties
_FIRST_SHARE = 1 / 3  # of the allowance, for a ruined model


class Trial(NamedTuple):
    recipe: Recipe
    model: Model
    score: Score


def reduce_losses(builder: Builder, recipe: Recipe, model: Model, goal: Goal, *, needs_margin: bool) -> Trial:
    evaluator = builder.evaluator
    best = Trial(recipe, model, evaluator.score(model, evaluator.calibration_samples, "scoring the model"))
    if best.score.meets(goal) and not needs_margin:
        return best
    for improve in (_refitted, _requantised, _promoted_if_ruined, _recalibrated, _promoted, _promoted_beyond_8_bits):
        if _is_enough(builder, best, goal) or not best.score.usable:
            break
        try:
            trial = improve(builder, best, goal)
        except RunError as error:
            evaluator.notes.append(f"One kind of repair was skipped, since its model did not run: {error.cause}")
            continue
        better = _is_better(builder, trial, best, goal)
        if trial is not best:
            evaluator.discard((best if better else trial).model)
            best = trial if better else best
    return best


def _is_enough(builder: Builder, trial: Trial, goal: Goal) -> bool:
    return trial.score.meets_with_margin(goal, builder.evaluator.ideal)


def _is_better(builder: Builder, trial: Trial, best: Trial, goal: Goal) -> bool:
    if trial.model.size_bytes > max(goal.max_size_bytes or math.inf, best.model.size_bytes) or not trial.score.usable:
        return False
    gains = trial.score.loss * _WORTHWHILE < best.score.loss
    return gains or best.score.loss > _RUINED or _is_enough(builder, trial, goal)


def _try(builder: Builder, recipe: Recipe, activity: str) -> Trial:
    model = builder.build(recipe)
    return Trial(recipe, model, builder.evaluator.score(model, builder.evaluator.calibration_samples, activity))


def _refitted(builder: Builder, start: Trial, goal: Goal) -> Trial:
    """Better scales for weights in narrow blocks, which cost no size."""
    sites = builder.block_sites
    bits = {name: site.bits for name, site in sites.items() if site.is_rounded_original and site.bits < WIDE_BITS}
    if not bits:
        return start
    return _try(builder, replace(start.recipe, blocks=bits | dict(start.recipe.blocks)), "trying better scales")


def _requantised(builder: Builder, start: Trial, goal: Goal) -> Trial:
    """A scale for each channel of the weights; and seven bits in the layers where the target's kernels saturate."""
    pairs, evaluator = builder.pairs, builder.evaluator
    layers = [name for name in pairs.layers if has_integer_weights(pairs, name) and weights_and_site(pairs, name)]
    layers = [name for name in layers if name not in builder.block_sites]
    if not layers:
        return start
    base = replace(start.recipe, unsigned=_gains_from_unsigned(builder))

    def with_bits(bits: Mapping[str, int]) -> Recipe:
        return replace(base, weights={**dict.fromkeys(layers, 8), **bits, **base.weights})

    model = builder.build(with_bits({}))
    if saturating := _saturating_layers(builder, model, [name for name in layers if name not in base.weights]):
        narrow = builder.build(with_bits(dict.fromkeys(saturating, 7)))
        errors = own_energies(builder, narrow, evaluator.examples[:_WEIGHT_SAMPLES])
        for unused in (model, narrow):
            evaluator.discard(unused)
        gaining = [name for name, error in saturating.items() if errors[name] < error]
        return _try(builder, with_bits(dict.fromkeys(gaining, 7)), "trying finer weights")
    return Trial(with_bits({}), model, evaluator.score(model, evaluator.calibration_samples, "trying finer weights"))


def _saturating_layers(builder: Builder, model: Model, layers: Collection[str]) -> dict[str, float]:
    """Those whose kernels on the target make a real part of their own error, each with that error."""
    examples = builder.evaluator.examples[:_WEIGHT_SAMPLES]
    of_kernels = kernel_energies(builder, model, examples)
    own = own_energies(builder, model, examples)
    return {name: own[name] for name in layers if of_kernels[name] > _SATURATED_SHARE * own[name]}


def _gains_from_unsigned(builder: Builder) -> bool:
    on_cpu = (builder.evaluator.request.runtime or "onnxruntime").lower() in ("onnxruntime", "onnxruntime:cpu")
    return on_cpu and prefers_unsigned(builder.evaluator.target) and bool(ranges.signed_pairs(builder.pairs.candidate))


def _recalibrated(builder: Builder, start: Trial, goal: Goal) -> Trial:
    """The ranges that are far from what the samples need."""
    pairs, misfitting = builder.pairs, set()
    for name, pair in pairs.layers.items():
        before = ranges.quantised_range(pairs.candidate, pair.candidate.output)
        if before and name in builder.statistics.ranges:
            low, high = builder.statistics.ranges[name]
            if not 1 / 1.5 < (high - low) / (before[1] - before[0] or 1) < 1.5:
                misfitting.add(name)
    if misfitting <= start.recipe.ranges or builder.evaluator.calibration_samples.random:
        return start
    return _try(builder, replace(start.recipe, ranges=start.recipe.ranges | misfitting), "trying new ranges")


def _promoted_if_ruined(builder: Builder, start: Trial, goal: Goal) -> Trial:
    """The later layers of a ruined model read nonsense, so their errors mislead. The worst go first, on their own."""
    return _promoted(builder, start, goal, _FIRST_SHARE) if start.score.loss > _RUINED else start


def _promoted(builder: Builder, start: Trial, goal: Goal, share: float = 1) -> Trial:
    """The fewest layers in higher precision that meet the goal, or else all that the limits allow."""
    pairs = builder.pairs
    outputs = frozenset(
        name for name in pairs.reference.outputs if name in pairs.layers and rounded_output(pairs, name)
    )
    free = _try(builder, replace(start.recipe, float_outputs=outputs), "trying float outputs") if outputs else start
    if _is_enough(builder, free, goal):
        return free
    start = free if free.score.usable and free.score.loss < start.score.loss * _WORTHWHILE else start
    allowance = Cost(*(share * amount for amount in _allowance(builder, start, goal)))
    steps = list(promotion_steps(builder, _losses(builder, start), start.recipe, allowance))
    if not steps:
        return start
    stride = math.ceil(len(steps) / max(_MIN_STEPS, _MAX_BYTES_WRITTEN // start.model.size_bytes))
    steps = steps[::-stride][::-1]
    trials: dict[int, Trial] = {}

    def is_enough(step: int) -> bool:
        recipe = _with_promotions(start.recipe, steps[step])
        trials[step] = _try(builder, recipe, f"trying {len(steps[step])} layers in higher precision")
        return _is_enough(builder, trials[step], goal)

    last = len(steps) - 1
    chosen = bisect_left(range(last), True, key=is_enough) if is_enough(last) else last
    for step in trials.keys() - {chosen}:
        builder.evaluator.discard(trials[step].model)
    return trials[chosen]


def _promoted_beyond_8_bits(builder: Builder, start: Trial, goal: Goal) -> Trial:
    """Once all narrow weights have 8 bits, floats are the next step for them too."""
    widened = WIDE_BITS in start.recipe.blocks.values()
    return _promoted(builder, start, goal) if widened and not _narrow_layers(builder, start.recipe) else start


def _narrow_layers(builder: Builder, recipe: Recipe) -> set[str]:
    narrow = {name for name, site in builder.block_sites.items() if site.can_widen}
    return {name for name in narrow - recipe.replaced if recipe.blocks.get(name) != WIDE_BITS}


def _with_promotions(recipe: Recipe, promotions: Collection[Promotion]) -> Recipe:
    floats = {layer for layer, to_float in promotions if to_float}
    widened = {layer: WIDE_BITS for layer, to_float in sorted(promotions) if not to_float}
    return replace(recipe, keep_float=recipe.keep_float | floats, blocks={**recipe.blocks, **widened})


def _allowance(builder: Builder, start: Trial, goal: Goal) -> Cost:
    """The bytes that may be added, and the work that may be done in higher precision."""
    size, work = builder.original.size_bytes, sum(map(builder.pairs.work, builder.pairs.layers))
    if goal.max_size_bytes is not None:
        return Cost(goal.max_size_bytes - start.model.size_bytes, work)
    most = max(USUAL_GROWTH * size, size + FREE_BYTES * any(start.score.misses(goal)))
    return Cost(most - start.model.size_bytes, max(USUAL_FLOAT_SHARE * work, FREE_WORK))


def _losses(builder: Builder, start: Trial) -> list[LayerLoss]:
    narrow, readers = _narrow_layers(builder, start.recipe), builder.pairs.readers
    effects: dict[frozenset[Promotion], float] = defaultdict(float)
    for name, loss, rounding in layer_effects(builder, start.model):
        effects[frozenset([Promotion(name, to_float=name not in narrow)])] += loss * (1 - rounding)
        effects[frozenset(map(Promotion, [name, *readers[name]]))] += loss * rounding
    return [LayerLoss(*entry) for entry in effects.items() if entry[1] > 0]
