"""Weigh each layer of a model by how much of its own error reaches the outputs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import count
from typing import NamedTuple, TypeAlias

import numpy as np

from bringup.accuracy.effects import weigh_layers
from bringup.core.graph import Graph, TensorInfo
from bringup.core.model import Model
from bringup.core.progress import Step
from bringup.core.tensor import Array, Feeds, Tensor
from bringup.formats.models import build_model
from bringup.graph.edit import error_input, inject_errors
from bringup.graph.ops import SHAPE_READERS
from bringup.jobs.fix.builder import Builder
from bringup.jobs.fix.inferences import Inference, real_values
from bringup.jobs.fix.own_errors import OwnErrors, energy, finite
from bringup.runtimes.base import Session
from bringup.runtimes.stages import StagedModel

_MOST_SAMPLES = 8
# Each run of the reference reads all the weights, so a large model gets fewer.
_MAX_RUNS, _MIN_RUNS, _MAX_BYTES_READ = 1024, 48, 16 << 30
_EXACT = 1e-10  # of a layer's energy: a smaller error is only that of float32
_SIZED_BY_VALUES = frozenset({"NonMaxSuppression", "NonZero", "Compress", "Unique", "Range"})


class LayerEffect(NamedTuple):
    """On one sample."""

    layer: str
    loss: float  # from its own error alone
    rounding: float  # the share of that error that comes from storing its output. The rest comes from its weights


class _KeptError(NamedTuple):
    values: Array
    rounding: float
    is_exact: bool


_Errors: TypeAlias = Mapping[str, _KeptError]  # of one sample, by layer


def layer_effects(builder: Builder, model: Model) -> list[LayerEffect]:
    examples = builder.evaluator.examples
    runs = min(max(_MAX_BYTES_READ // builder.reference.size_bytes, _MIN_RUNS), _MAX_RUNS)
    with ExitStack() as stack:
        errors_of = partial(_kept_errors, builder, model, OwnErrors(builder, model, stack))
        first = errors_of(examples[0])
        layers = _of_steady_size(builder.reference.graph, [name for name in first if not first[name].is_exact])
        if not layers:
            return []
        samples = min(_MOST_SAMPLES, max(1, runs // len(layers)))
        errors = [first, *map(errors_of, examples[1:samples])]
    return list(_effects(builder, layers, errors, runs // len(errors)))


def _kept_errors(builder: Builder, model: Model, own: OwnErrors, example: Inference) -> _Errors:
    return {
        layer: _KeptError(
            builder.evaluator.memory.keeper.keep(error),
            _rounding_share(model.graph.info(own.tensors[layer]), ideal, error),
            is_exact=energy(error) <= _EXACT * (energy(ideal) or 1),
        )
        for layer, ideal, error in own.against_reference(example)
    }


def _rounding_share(stored: TensorInfo, ideal: Array, error: Array) -> float:
    with np.errstate(all="ignore"):
        if stored.quantization and stored.dtype:
            rounded = Tensor(stored.quantization.encode(ideal, stored.dtype), stored.quantization).real()
        else:
            rounded = ideal.astype("float16" if stored.dtype == "float16" else ideal.dtype)
        return min(1.0, energy(finite(rounded - ideal)) / (energy(error) or 1))


def _of_steady_size(graph: Graph, layers: Sequence[str]) -> list[str]:
    """Without the layers whose size an error in another can change, as after NMS. No error can be added to those."""
    disturbed, resized = set(layers), set[str]()
    for node in graph.nodes:
        reads_errors = node.kind not in SHAPE_READERS and not disturbed.isdisjoint(node.inputs)
        if reads_errors:
            disturbed.update(filter(None, node.outputs))
        if (reads_errors and node.kind in _SIZED_BY_VALUES) or not resized.isdisjoint(node.inputs):
            resized.update(filter(None, node.outputs))
    return [name for name in layers if name not in resized]


def _effects(
    builder: Builder, layers: Sequence[str], errors_by_sample: Sequence[_Errors], runs_each: int
) -> Iterator[LayerEffect]:
    """Add the errors to the reference, and run it from each layer on."""
    evaluator, graph = builder.evaluator, builder.reference.graph
    no_errors = {error_input(name): np.zeros((), graph.info(name).dtype or "float32") for name in layers}
    done, total = count(), len(errors_by_sample) * min(runs_each, len(layers))

    def loss(example: Inference, clean: Feeds, errors: _Errors, names: Sequence[str]) -> float:
        evaluator.progress(Step("weighing each layer's loss", next(done), total))
        moved = outputs(example, {error_input(name): errors[name].values for name in names})
        return evaluator.scorer.loss.measure(clean, moved, example.sample)

    def outputs(example: Inference, errors: Feeds) -> Feeds:
        found = real_values(graph, staged.run({**example.sample.feeds, **no_errors, **errors}))
        return {name: finite(values) for name, values in found.items()}

    def load(part: Graph) -> Session:
        return stack.enter_context(evaluator.on_host(build_model(builder.reference, part)))

    with ExitStack() as stack:
        cuts = {name: error.values for name, error in errors_by_sample[0].items()}  # only for their types and shapes
        staged = StagedModel(inject_errors(graph, layers), cuts, load)
        for example, errors in zip(evaluator.examples, errors_by_sample, strict=False):
            loss_of = partial(loss, example, outputs(example, {}), errors)
            losses = weigh_layers([name for name in layers if name in errors], loss_of, runs_each)
            yield from (LayerEffect(name, size, errors[name].rounding) for name, size in losses.items())
