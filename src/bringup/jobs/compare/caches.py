"""If an input is empty in every sample, as a decoder's KV cache is at the first step, add a sample that fills it.

Whatever reads an empty input is not checked: past keys and values can be swapped, and the first step is still right.
"""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from bringup.core.errors import BringupError
from bringup.core.graph import Graph
from bringup.core.tensor import Array, Feeds, is_text
from bringup.formats.inputs import Sample, Samples, feeds_for
from bringup.formats.inputs.samples import Column, Group
from bringup.formats.inputs.specs import CACHE_LENGTH
from bringup.formats.inputs.tokens import successors
from bringup.jobs.compare.sources import LiveSource, Sides

_IS_CACHE = re.compile("past|cache", re.IGNORECASE)


@dataclass(frozen=True)
class _OneSample(Group):
    """One of `samples`, which is read when it is asked for."""

    columns: Mapping[str, Column] = field(default_factory=dict)
    samples: Sequence[Sample] = ()
    index: int = 0

    def read(self, index: int) -> Sample:
        return self.samples[self.index]


def with_filled_inputs(samples: Samples, sides: Sides) -> Samples:
    """The samples as they are, unless an input is empty in every one. Both sides are models."""
    reference, candidate = sides.reference, sides.candidate
    assert isinstance(reference, LiveSource)
    empty = [
        name for name, values in samples[0].items() if not values.size and _can_grow(reference.graph, name, values)
    ]
    for sample in samples if empty else ():
        empty = [name for name in empty if not sample[name].size]
    if not empty:
        return samples
    listed = empty[0] if len(empty) == 1 else f"{empty[0]} and {len(empty) - 1} more"
    filled = _filled_sample(reference, candidate.graph, samples, empty)
    if filled is None:
        note = f"Every sample leaves {listed} empty, and they could not be filled. Give --inputs that fill them."
        return replace(samples, notes=(*samples.notes, note))
    groups = [_OneSample(name, samples=samples, index=index) for index, name in enumerate(samples.names)]
    groups.append(_OneSample(f"{samples.names[-1]} with {listed} filled", samples=[filled]))
    note = f"Every sample leaves {listed} empty, so a sample was added in which it is filled."
    return replace(samples, groups=groups, chosen=range(len(groups)), notes=(*samples.notes, note))


def _can_grow(graph: Graph, name: str, values: Array) -> bool:
    return 0 not in (graph.info(name).shape or ()) and not is_text(values.dtype)


def _filled_sample(reference: LiveSource, candidate: Graph, samples: Samples, empty: list[str]) -> Sample | None:
    """The last sample as the step after the first. None if either model does not take that."""
    graph = reference.graph
    try:
        with reference.runtime.open(reference.model, reference.setup) as session:
            outputs = {
                name: reference.tensor(name, v).real() for name, v in session.run(feeds_for(graph, samples[0])).items()
            }
            caches = {name: _cache(graph, name, samples[0][name], outputs) for name in empty}
            for sample in _next_steps(graph, samples[len(samples) - 1], caches):
                with suppress(BringupError):
                    feeds_for(candidate, sample, source=graph)
                    session.run(feeds_for(graph, sample))
                    return sample
    except BringupError:  # the comparison itself reports that
        return None
    return None


def _cache(graph: Graph, name: str, empty: Array, outputs: Feeds) -> Array:
    """Values for an empty input: the start of the matching output, which is in the calibrated range; or else noise."""
    sizes = [size or CACHE_LENGTH for size in empty.shape]
    for output in successors(graph, name):
        values = outputs[output]
        if values.size and values.ndim == empty.ndim and all(map(_is_kept_or_new, empty.shape, values.shape)):
            return np.array(values[tuple(map(slice, sizes))], empty.dtype, order="C")
    noise = np.random.default_rng(zlib.crc32(ascii(name).encode())).standard_normal(sizes)
    return np.asarray(noise if empty.dtype.kind in "fV" else noise > 0).astype(empty.dtype)


def _is_kept_or_new(before: int, after: int) -> bool:
    return before in (0, after)


def _next_steps(graph: Graph, sample: Sample, caches: Mapping[str, Array]) -> Iterator[Sample]:
    """Samples to try: first with the mask and positions extended past the cache, then with only the inputs filled."""
    lengths = [
        values.shape[sample[name].shape.index(0)]
        for name, values in caches.items()
        if _IS_CACHE.search(f"{name} {graph.info(name).shape}")
    ]
    if lengths:
        yield {name: caches.get(name, _continued(name, values, lengths[0])) for name, values in sample.items()}
    yield {**sample, **caches}


def _continued(name: str, values: Array, length: int) -> Array:
    """An input of a step that follows `length` cached tokens, none of which is masked."""
    name = name.lower()
    if not values.size or "encoder" in name:
        return values
    if "mask" in name and values.ndim:
        visible = values.min() if "padding" in name else values.max()
        return np.concatenate([np.full((*values.shape[:-1], length), visible, values.dtype), values], axis=-1)
    if values.dtype.kind in "iu" and re.search("position|(past|total).*len|seqlens", name):
        return np.asarray(values + length, values.dtype)
    return np.ones_like(values) if values.dtype == bool and "cache" in name else values
