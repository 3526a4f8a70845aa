"""The reference with every layer reading the candidate's tensors in place of its own.

It gives what each layer should have made of the inputs that it really had. No layer depends on another there, so it
runs one *window* at a time: as many consecutive layers as the memory budget allows. It holds only their tensors.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from bringup.core.errors import InputError, NoRoomError, RunError
from bringup.core.graph import Graph
from bringup.core.tensor import Array, Feeds, Tensor
from bringup.formats.models import build_model
from bringup.graph.edit import cut, cut_input, prune
from bringup.jobs.compare.memory.windows import Loader, Part
from bringup.jobs.compare.plan import LayerPlan, PlannedLayer
from bringup.jobs.compare.sources import LiveSource, stored_like

if TYPE_CHECKING:
    from bringup.jobs.compare.collect.runner import SampleRun


class Fed(Mapping[str, Array]):
    """What the layers are fed, by the reference's names: the candidate's tensors, stored as the reference's are.

    Where the candidate has no usable tensor, the reference's own keeps the run going. Each is made when it is read.
    """

    def __init__(self, plan: LayerPlan, run: SampleRun) -> None:
        self._run = run
        self.expected = {
            layer.pair.reference: expected
            for layer in plan.layers
            if layer.cut and (expected := run.reference(layer.pair.reference))
        }
        self._layers = {name: plan.layers[plan.by_reference[name]] for name in self.expected}

    def __getitem__(self, name: str) -> Array:
        if name not in self.expected:
            return self._run.feeds[name]
        expected = self.expected[name]
        return stored_like(self._run.aligned_candidate(self._layers[name]) or expected, expected)

    def __contains__(self, name: object) -> bool:
        return name in self.expected or name in self._run.feeds

    def __iter__(self) -> Iterator[str]:
        return iter({**self._run.feeds, **self.expected})

    def __len__(self) -> int:
        return len({*self._run.feeds, *self.expected})

    def is_substituted(self, layer: PlannedLayer) -> bool:
        return layer.cut and layer.pair.reference in self.expected and self._run.aligned_candidate(layer) is None


class CutReference:
    """A window is loaded when it is first run, since only a run tells the types of the tensors at the cuts."""

    def __init__(self, plan: LayerPlan, reference: LiveSource, loader: Loader, windows: list[list[int]]) -> None:
        self.windows = windows
        self.window_of = {index: position for position, window in enumerate(windows) for index in window}
        self._plan, self._reference, self._loader = plan, reference, loader
        self._graph: Graph | None = None
        self._uncut_names: dict[str, str] = {}
        self._parts: dict[int, Part] = {}

    def run(self, window: int, fed: Fed) -> dict[int, Tensor]:
        """By layer. One that was fed a tensor of the reference, for lack of the candidate's, has no own error."""
        layers = [layer for index in self.windows[window] if (layer := self._plan.layers[index]).cut]
        outputs = set(self._cut(fed).outputs)
        names = [name for layer in layers if (name := layer.pair.reference) in outputs]
        if not names:
            return {}
        if window not in self._parts:
            model = build_model(self._reference.model, prune(self._cut(fed), names))
            self._parts[window] = Part(self._loader, self._reference, model)
        part = self._parts[window]
        read = self._reference.named(part.run({name: fed[self._uncut_names.get(name, name)] for name in part.inputs}))
        return {
            layer.index: own
            for layer in layers
            if (own := read(layer.pair.reference))
            and not any(fed.is_substituted(self._plan.layers[source]) for source in layer.upstream)
        }

    def _cut(self, fed: Fed) -> Graph:
        if self._graph is None:
            examples: Feeds = {name: tensor.data for name, tensor in fed.expected.items()}
            self._uncut_names = {cut_input(name): name for name in examples}
            self._graph = cut(self._reference.graph, list(examples), examples)
        return self._graph


class OwnOutputs(Mapping[int, Tensor]):
    """What the cut reference gives on one sample, by layer. To read them in order takes one run of each window."""

    def __init__(self, cut_reference: CutReference, fed: Fed, given: Mapping[int, Tensor]) -> None:
        """`given` are the layers that need no run: the model's inputs, and caches that are fed back."""
        self._cut_reference, self._fed, self._given = cut_reference, fed, given
        self._latest: dict[int, Mapping[int, Tensor]] = {}  # at most one window
        self.note: str | None = None  # why a window did not run

    def __getitem__(self, index: int) -> Tensor:
        return self._given[index] if index in self._given else self.load(self._cut_reference.window_of[index])[index]

    def __iter__(self) -> Iterator[int]:
        yield from self._given
        for window in range(len(self._cut_reference.windows)):
            yield from [index for index in self.load(window) if index not in self._given]

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def load(self, window: int) -> Mapping[int, Tensor]:
        """Several threads may each load a window of their own."""
        if (tensors := self._latest.get(window)) is None:
            self._latest = {}  # free one window's tensors before the next are made
            tensors = {**self._try_to_run(window), **self._given}
            self._latest = {window: tensors}
        return tensors

    def _try_to_run(self, window: int) -> dict[int, Tensor]:
        try:
            return self._cut_reference.run(window, self._fed)
        except NoRoomError:
            raise
        except (RunError, InputError, ValueError) as error:
            cause = str(error).splitlines()[0]
            note = f"The reference's layers would not run alone ({cause}), so each is judged against its inputs' SQNR."
            self.note = self.note or note
            return {}
