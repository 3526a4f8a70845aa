"""A model that computes each layer from inputs of the caller's choice, a window of layers at a time."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from itertools import accumulate, groupby

from bringup.core.model import Model
from bringup.core.tensor import Array, Feeds
from bringup.formats.models import build_model
from bringup.graph.edit import cut, cut_input, prune
from bringup.runtimes.base import Session

_MOST_WINDOWS = 8
_LEAST_WINDOW_VALUES = 1 << 20  # a smaller window does not pay for its session


class CutModel:
    def __init__(self, model: Model, examples: Mapping[str, Array], load: Callable[[Model], Session]) -> None:
        """`examples` holds a value of each tensor at which to cut."""
        whole = cut(model.graph, list(examples), examples)
        self._fed = {cut_input(name): name for name in whole.outputs}
        parts = (prune(whole, names) for names in _windows({name: examples[name].size for name in whole.outputs}))
        self._windows = [(part.inputs, load(build_model(model, part))) for part in parts]

    def run(self, inputs: Feeds, tensors: Feeds) -> Iterator[tuple[str, Array]]:
        """Each cut tensor, as computed from the model's inputs and from `tensors`."""
        for names, session in self._windows:
            feeds = {name: tensors[self._fed[name]] if name in self._fed else inputs[name] for name in names}
            yield from session.run(feeds).items()


def _windows(counts: Mapping[str, int]) -> list[list[str]]:
    """In order, with about as many values in each."""
    each = max(_LEAST_WINDOW_VALUES, sum(counts.values()) / _MOST_WINDOWS)
    starts = dict(zip(counts, accumulate(counts.values(), initial=0), strict=False))
    return [list(names) for _, names in groupby(counts, key=lambda name: starts[name] // each)]
