"""Share a limit out among the models' weights, the tensors of a sample, and the experiments on one layer.

Memory is given up in this order, and each step costs time: tensors wait on disk; a model is loaded only while it runs;
a model runs in windows of its layers.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from bringup.core.memory import MEGABYTE, TooLittleMemory, free_bytes
from bringup.core.tensor import Feeds
from bringup.formats.models import bytes_in_memory
from bringup.graph.partition import Subgraph
from bringup.jobs.compare.memory.sizes import declared_counts, guessed_counts, guessed_length, measured_counts
from bringup.jobs.compare.plan import MAX_SLICES, LayerPlan, PlannedLayer
from bringup.jobs.compare.sources import LiveSource, Source

if TYPE_CHECKING:
    from bringup.jobs.compare.comparison import Comparison

Item = TypeVar("Item")

# Measured, and rounded up. `least_limit` in benchmarks/compare/large.py checks them.
PROGRAM_BYTES = 160 * MEGABYTE  # Python, the runtimes and the report, in both processes
PROFILER_BYTES = 90 * MEGABYTE  # a third process, with the profiler's records
BYTES_PER_NODE = 28_000  # in the graphs, the sessions and the result
BYTES_PER_CHANNEL = 80  # four float64 sums, for one sample and for all, and a figure in the result
BYTES_PER_VALUE = 140  # a floor holds many float64 copies of a layer's tensor
BYTES_PER_INNER_VALUE = 12  # with the tensors inside the layer, and their errors
BYTES_PER_WEIGHT = 14  # and a few of its weights
BYTES_PER_EXPLAINED_WEIGHT = 32  # to say how weights differ takes more
MAX_EXPLAINED_WEIGHTS = 1 << 26  # so larger matrices go without

MAX_WINDOW_BYTES = 64 * MEGABYTE  # larger windows are no faster
MIN_WINDOW_BYTES = 4 * MEGABYTE  # smaller ones do not pay for their sessions
LEAST_WINDOWS = 8  # in a model that is large enough, so that one can run while another is measured
MAX_OVERLAPPED_BYTES = 256 * MEGABYTE  # larger experiments run alone
SHARE_OF_FREE = 0.8
_BYTES_IN_FLIGHT = 32  # in a run that exposes nothing, for each value of the largest tensor
_BYTES_PER_GUESSED_VALUE = 100  # three float32 copies, with a guess that is eight times too low
_ITEM_BYTES = {"bool": 1, "int8": 1, "uint8": 1, "int16": 2, "uint16": 2, "float16": 2, "int64": 8, "float64": 8}


@dataclass(frozen=True)
class Budget:
    limit_bytes: int
    counts: Mapping[int, int]  # of the values of each layer
    weights: Mapping[int, int]  # likewise, of its constants
    window_bytes: int  # for the tensors of the layers that are worked on together
    run_bytes: int  # a model whose tensors take more is run in windows
    kept_bytes: int  # for the tensors that wait in memory
    stay_loaded: bool
    is_tight: bool  # not everything fits at once
    can_profile: bool  # there is room to time the layers
    windows_at_once: int = 1
    floors_at_once: int = 1

    def windows(self, layers: Iterable[int]) -> list[list[int]]:
        """Of the reference's tensors, as float32. The weights are shared out too, since loading copies them."""
        by_tensors = in_windows(_as_bytes(self.counts, layers), self.window_bytes)
        weight_bytes = _share(self.weights)
        return [part for window in by_tensors for part in in_windows(_as_bytes(self.weights, window), weight_bytes)]


@dataclass(frozen=True)
class _Needs:
    """In bytes."""

    program: int
    decoders: int  # the weights of the sessions that are open throughout
    weights_once: int  # with only the sessions open that one step needs
    weights_loaded: int  # with all of them open
    experiment: int  # on the largest layer
    layer_run: int  # the tensors of the largest layer, while they are measured
    whole_run: int  # the tensors of a side that cannot run in windows
    largest_run: int  # those of either side
    tensors: int  # of both sides, and the layers' own errors
    profiling: int  # a process that times the layers, once all else is closed

    @property
    def run(self) -> int:
        return max(self.layer_run, self.whole_run)

    @property
    def step(self) -> int:
        return max(self.experiment, self.run)

    @property
    def least(self) -> int:
        """A model that is loaded only while it runs is closed during an experiment."""
        return self.program + max(self.weights_once + self.run, self.decoders + self.experiment)

    @property
    def most(self) -> int:
        experiments = self.experiment + min(self.experiment, MAX_OVERLAPPED_BYTES)
        return self.program + self.weights_loaded + experiments + self.tensors + 4 * MAX_WINDOW_BYTES

    def __str__(self) -> str:
        run = "one run of a model that cannot be split" if self.whole_run > self.layer_run else "the largest layer"
        running = {"weights": self.weights_once, run: self.run}
        experimenting = {"weights": self.decoders, "experiments on the largest layer": self.experiment}
        larger = max(running, experimenting, key=lambda parts: sum(parts.values()))
        parts = {"bringup and the graphs": self.program, **larger}
        listed = (
            f"{megabytes:,} MB for {what}" for what, size in parts.items() if (megabytes := round(size / MEGABYTE))
        )
        return f"It takes {', '.join(listed)}."


def plan_memory(comparison: Comparison) -> Budget:
    """A limit that the user gave, and that cannot be kept, is refused. The default one is kept as nearly as can be."""
    plan, given = comparison.plan, comparison.request.max_memory
    limit = given or int(SHARE_OF_FREE * free_bytes())
    by_tensor = _counts(comparison, limit)
    counts = _layer_counts(plan, by_tensor)
    weights = {layer.index: sum(_weight_counts(plan, layer, by_tensor)) for layer in plan.comparable_layers()}
    needs = _needs(comparison, counts, by_tensor)
    to_profile = needs.program + needs.profiling
    if given and comparison.request.layer_times and given < to_profile > needs.least:
        raise TooLittleMemory(given, to_profile, "--layer-times loads each model whole.")
    if given and given < needs.least:
        raise TooLittleMemory(given, needs.least, str(needs))
    budget = partial(Budget, limit, counts, weights, can_profile=limit >= to_profile)
    if limit >= needs.most:
        roomy = budget(MAX_WINDOW_BYTES, limit, limit, stay_loaded=True, is_tight=False)
        return _overlapping(roomy, needs) if _can_overlap(comparison) else roomy

    stay_loaded = limit >= needs.program + needs.weights_loaded + needs.step
    for_runs = max(needs.run, limit - needs.program - (needs.weights_loaded if stay_loaded else needs.weights_once))
    spare = max(0, limit - (needs.program + needs.weights_loaded + needs.step if stay_loaded else needs.least))
    # While a window runs, it takes its inputs and its outputs out of the largest layer's share. Then its outputs stay.
    window = min(MAX_WINDOW_BYTES, spare // 2 + (for_runs - spare) // 16)
    beside_a_run = for_runs - needs.largest_run if needs.largest_run <= for_runs else for_runs
    kept = max(0, min(spare - window, beside_a_run))
    return budget(window, for_runs, kept, stay_loaded, is_tight=True)


def _can_overlap(comparison: Comparison) -> bool:
    reference = comparison.plan.reference
    return isinstance(reference, LiveSource) and reference.is_thread_safe and comparison.cores > 1


def _overlapping(budget: Budget, needs: _Needs) -> Budget:
    """Two are enough to keep the cores busy, since an inference has threads of its own."""
    return replace(
        budget,
        window_bytes=min(budget.window_bytes, _share(budget.counts)),
        windows_at_once=2,
        floors_at_once=2 if needs.experiment <= MAX_OVERLAPPED_BYTES else 1,
    )


def _share(counts: Mapping[int, int]) -> int:
    """The bytes of one window, if the values are spread over several."""
    return max(MIN_WINDOW_BYTES, 4 * sum(counts.values()) // LEAST_WINDOWS)


def _as_bytes(counts: Mapping[int, int], layers: Iterable[int]) -> dict[int, int]:
    return {index: 4 * counts.get(index, 0) for index in layers}


def in_windows(sizes: Mapping[Item, int], window_bytes: int) -> list[list[Item]]:
    """In order, as many together as fit. One that is too large has a window to itself."""
    windows: list[list[Item]] = []
    room = 0
    for item, size in sizes.items():
        if size > room or not windows:
            windows.append([])
            room = window_bytes
        windows[-1].append(item)
        room -= size
    return windows


def tensor_bytes(plan: LayerPlan, side: Source, counts: Mapping[int, int]) -> dict[str, int]:
    """Of each tensor that a side gives, by its name there. A dump's stay in their files."""
    if not side.model:
        return {}
    is_reference = side is plan.reference
    names = {
        layer.pair.reference if is_reference else layer.pair.candidate: counts.get(layer.index, 0)
        for layer in plan.comparable_layers()
    }
    return {name: count * _ITEM_BYTES.get(side.graph.info(name).dtype or "", 4) for name, count in names.items()}


def exact_needs(comparison: Comparison) -> _Needs:
    """With no size guessed that can be measured."""
    by_tensor = _counts(comparison, limit=0)
    return _needs(comparison, _layer_counts(comparison.plan, by_tensor), by_tensor)


def _layer_counts(plan: LayerPlan, by_tensor: Mapping[str, int]) -> dict[int, int]:
    return {layer.index: by_tensor.get(_subgraph(plan, layer).output, 0) for layer in plan.comparable_layers()}


def _needs(comparison: Comparison, counts: Mapping[int, int], by_tensor: Mapping[str, int]) -> _Needs:
    plan = comparison.plan
    sides = plan.reference, plan.candidate
    reference, candidate = (side.weight_bytes if isinstance(side, LiveSource) else 0 for side in sides)
    runs = {side: sum(tensor_bytes(plan, side, counts).values()) for side in sides if isinstance(side, LiveSource)}
    layers = [_layer_needs(plan, layer, by_tensor) for layer in plan.comparable_layers()]
    held = sum(bytes_in_memory(side.model) for side in (*sides, plan.reference) if side.model)  # the reference also cut
    statistics = BYTES_PER_CHANNEL * sum(_channels(plan, layer, counts) for layer in plan.comparable_layers())
    decoders = reference + candidate if comparison.steps else 0  # which are open throughout
    return _Needs(
        program=PROGRAM_BYTES + BYTES_PER_NODE * sum(len(side.graph.nodes) for side in sides) + held + statistics,
        decoders=decoders,
        # The reference with errors added stays open while the next sample runs.
        weights_once=reference + max(reference, candidate) + decoders,
        # The reference is also loaded cut, and with errors added; the candidate also unobserved.
        weights_loaded=3 * reference + 2 * candidate + decoders,
        experiment=max((layer.weights + layer.tensors for layer in layers), default=0),
        layer_run=max((layer.tensors for layer in layers), default=0),
        whole_run=max((size for side, size in runs.items() if not side.can_split), default=0),
        largest_run=max(runs.values(), default=0),
        tensors=sum(runs.values()) + 4 * sum(counts.values()),
        profiling=PROFILER_BYTES
        + 3 * max((model.size_bytes for model in plan.models), default=0)
        + _BYTES_IN_FLIGHT * max(by_tensor.values(), default=0),
    )


def _channels(plan: LayerPlan, layer: PlannedLayer, counts: Mapping[int, int]) -> int:
    """For how many of them sums are kept. A tensor of unknown rank is taken for a matrix."""
    shape = _sized_side(plan).graph.info(_subgraph(plan, layer).output).shape
    shape = (None, None) if shape is None else shape
    if len(shape) < 2:
        return 0
    channels = guessed_length(shape, plan.channel_axis(layer, len(shape)), counts.get(layer.index, 0))
    return channels if channels <= MAX_SLICES else 0


class _LayerNeeds(NamedTuple):
    """The bytes that an experiment takes for each."""

    weights: int
    tensors: int


def _layer_needs(plan: LayerPlan, layer: PlannedLayer, counts: Mapping[str, int]) -> _LayerNeeds:
    subgraph, constants = _subgraph(plan, layer), _sized_side(plan).graph.constants
    read = {name for node in subgraph.nodes for name in node.inputs}
    weights = _weight_counts(plan, layer, counts)
    tensors = [counts.get(name, 0) for name in (*read, subgraph.output) if name not in constants]
    explained = min(max(weights, default=0), MAX_EXPLAINED_WEIGHTS)
    for_weights = max(BYTES_PER_WEIGHT * sum(weights), BYTES_PER_EXPLAINED_WEIGHT * explained)
    return _LayerNeeds(for_weights, BYTES_PER_VALUE * max(tensors, default=0) + BYTES_PER_INNER_VALUE * sum(tensors))


def _weight_counts(plan: LayerPlan, layer: PlannedLayer, counts: Mapping[str, int]) -> list[int]:
    read = {name for node in _subgraph(plan, layer).nodes for name in node.inputs}
    return [counts.get(name, 0) for name in read if name in _sized_side(plan).graph.constants]


def _sized_side(plan: LayerPlan) -> Source:
    """A pair's tensors have as many values on one side as on the other."""
    return plan.reference if plan.reference.model else plan.candidate


def _subgraph(plan: LayerPlan, layer: PlannedLayer) -> Subgraph:
    return layer.subgraph if plan.reference.model else layer.candidate_subgraph


def _counts(comparison: Comparison, limit: int) -> dict[str, int]:
    """Of each tensor's values. Those that no file declares take a run to measure, unless they plainly fit."""
    side = _sized_side(comparison.plan)
    if not isinstance(side, LiveSource):
        return {}
    feeds, activations = _largest_feeds(comparison, side), side.graph.activations
    known = declared_counts(side.graph, feeds)
    guess = guessed_counts(side.graph, known)
    plainly_fits = _BYTES_PER_GUESSED_VALUE * sum(guess.get(name, 0) for name in activations) < limit
    if plainly_fits and not comparison.request.max_memory:
        return guess
    return guessed_counts(side.graph, known | measured_counts(side, sorted(activations - known.keys()), feeds))


def _largest_feeds(comparison: Comparison, side: LiveSource) -> Feeds:
    """It is worth reading every sample only for a limit that the user gave, and inputs whose size may vary."""
    varies = not declared_counts(side.graph, {}).keys() >= set(side.graph.inputs)
    samples = comparison.telling_samples() if varies and comparison.request.max_memory else [0]
    position = 0 if side is comparison.plan.reference else 1
    return max((comparison.feeds(sample)[position] for sample in samples), key=_size)


def _size(feeds: Feeds) -> int:
    return sum(values.size for values in feeds.values())
