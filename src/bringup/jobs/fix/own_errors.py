"""Measure each layer's own error: what it adds to the errors of its inputs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from bringup.core.graph import LazyConstants, TensorInfo
from bringup.core.model import Model
from bringup.core.progress import Step
from bringup.core.tensor import Array, Feeds, Tensor, is_text
from bringup.jobs.fix.builder import Builder
from bringup.jobs.fix.cut_model import CutModel
from bringup.jobs.fix.evaluator import without_chance
from bringup.jobs.fix.inferences import Inference
from bringup.runtimes.base import Session


class OwnError(NamedTuple):
    layer: str
    ideal: Array  # what the layer should make of the inputs that it got
    error: Array


class OwnErrors:
    """Of a model on the target. What it loads stays loaded until `stack` closes."""

    def __init__(self, builder: Builder, model: Model, stack: ExitStack) -> None:
        self._evaluator, self._reference = builder.evaluator, builder.reference
        self._model, self._stack = model, stack
        tensors = {layer: pair.candidate.output for layer, pair in builder.pairs.layers.items()}
        # A layer whose output stays a float has lost its quantised tensor.
        self.tensors = {layer: name for layer, name in tensors.items() if name in model.graph.activations}
        inner = [name for name in self.tensors.values() if name not in model.graph.inputs]
        self._session = stack.enter_context(self._evaluator.on_target(model, inner))
        self._cut: dict[Model, CutModel] = {}  # made on the first run, since only a run tells the types of the tensors

    def against_reference(self, example: Inference) -> Iterator[OwnError]:
        """For each layer that gives floats of the reference's shape."""
        stored, reference = self._run(example, "measuring each layer's own error"), self._reference.graph

        def read(layer: str) -> Array:
            name = self.tensors[layer]
            return _typed(self._real(name, stored[name]), reference.info(layer))

        layers = [layer for layer, name in self.tensors.items() if name in stored and not is_text(stored[name].dtype)]
        actual = LazyConstants({layer: partial(read, layer) for layer in layers})  # decoded one at a time
        inputs = {name: actual[name] for name in reference.inputs if name in actual}
        computed = self._cut_at(self._reference, actual).run({**example.inputs, **inputs}, actual)
        for name, ideal in chain(((name, example.inputs[name]) for name in inputs), computed):
            yield from _own_error(name, ideal, actual[name])

    def against_exact_arithmetic(self, example: Inference) -> Iterator[OwnError]:
        """How far the target's kernels are from exact arithmetic on the same weights and inputs."""
        stored = self._run(example, "looking for saturated sums")
        layers = defaultdict(list)
        for layer, name in self.tensors.items():
            layers[name].append(layer)
        for name, ideal in self._cut_at(self._model, stored, exact=True).run(stored, stored):
            for layer in layers[name]:
                yield from _own_error(layer, self._real(name, ideal), self._real(name, stored[name]))

    def _run(self, example: Inference, activity: str) -> Feeds:
        self._evaluator.progress(Step(activity))
        return self._evaluator.run(self._session, self._model, example)

    def _cut_at(self, model: Model, tensors: Feeds, *, exact: bool = False) -> CutModel:
        def load(part: Model) -> Session:
            return self._stack.enter_context(self._evaluator.on_host(part, exact=exact))

        if model not in self._cut:
            self._cut[model] = CutModel(without_chance(model), tensors, load)
        return self._cut[model]

    def _real(self, name: str, stored: Array) -> Array:
        return Tensor(stored, self._model.graph.info(name).quantization).real()


def own_energies(builder: Builder, model: Model, examples: Sequence[Inference]) -> Mapping[str, float]:
    with ExitStack() as stack:
        return _energies(OwnErrors(builder, model, stack).against_reference, examples)


def kernel_energies(builder: Builder, model: Model, examples: Sequence[Inference]) -> Mapping[str, float]:
    with ExitStack() as stack:
        return _energies(OwnErrors(builder, model, stack).against_exact_arithmetic, examples)


def _energies(
    errors_of: Callable[[Inference], Iterator[OwnError]], examples: Sequence[Inference]
) -> Mapping[str, float]:
    totals: dict[str, float] = defaultdict(float)
    for example in examples:
        for layer, _, error in errors_of(example):
            totals[layer] += energy(error)
    return totals


def energy(values: Array) -> float:
    flat = values.ravel()
    return float(np.einsum("i,i", flat, flat, dtype=np.float64))


def finite(values: Array) -> Array:
    return values if np.isfinite(values).all() else np.nan_to_num(values, posinf=0, neginf=0)


def _own_error(layer: str, ideal: Array, actual: Array) -> Iterator[OwnError]:
    if ideal.dtype.kind == "f" and ideal.shape == actual.shape:
        yield OwnError(layer, ideal, finite(actual - ideal))


def _typed(values: Array, like: TensorInfo) -> Array:
    return values.astype(like.dtype or ("float32" if values.dtype.kind == "f" else values.dtype), copy=False)
