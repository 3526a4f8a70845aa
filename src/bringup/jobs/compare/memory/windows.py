"""A model that runs a window of its layers at a time, and is loaded no longer than the budget allows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING

from bringup.core.keeper import Keeper
from bringup.core.memory import release_freed
from bringup.core.model import Model
from bringup.core.tensor import Array, Feeds
from bringup.formats.models import build_model
from bringup.graph.edit import part_of
from bringup.jobs.compare.memory.budget import Budget, in_windows
from bringup.jobs.compare.sources import LiveSource
from bringup.runtimes.base import Arithmetic, TimesNodes

if TYPE_CHECKING:
    from bringup.runtimes.base import Session


class Loader:
    """Opens the sessions of one comparison, within its budget. They close with `stack`."""

    def __init__(self, budget: Budget, stack: ExitStack) -> None:
        self.budget, self.stack, self.keeper = budget, stack, Keeper(budget.kept_bytes)
        stack.callback(self.keeper.close)

    def observed(self, source: LiveSource, sizes: Mapping[str, int]) -> Session:
        """The model with these tensors exposed, whose sizes are in bytes."""
        graph = source.graph
        if sum(sizes.values()) <= self.budget.run_bytes or not source.can_split:
            exposed = [name for name in sizes if name not in graph.inputs and name not in graph.outputs]
            return Part(self, source, source.model, exposed, kept=True)
        names = [name for name in graph.producers if name in sizes]
        in_order = {name: sizes.get(name, 0) for name in (*names, *graph.outputs) if name not in graph.inputs}
        return _InWindows(self, source, in_windows(in_order, self.budget.window_bytes))


class Part:
    """A `Session` of a model, or of a part of one. Under the tightest budgets it is loaded anew for each run."""

    def __init__(
        self, loader: Loader, source: LiveSource, model: Model, observe: Sequence[str] = (), *, kept: bool = False
    ) -> None:
        """`kept` says that its tensors outlast the window."""
        self.inputs = model.graph.inputs
        self._loader, self._kept = loader, kept
        self._stays_loaded = loader.budget.stay_loaded or not source.setup.target.is_local
        self._open = lambda: source.runtime.open(model, source.setup, observe)
        self._session: Session | None = None
        self._stack = loader.stack.enter_context(ExitStack())

    @property
    def notes(self) -> Sequence[str]:
        return self.load().notes

    @property
    def versions(self) -> Mapping[str, str]:
        return self.load().versions

    @property
    def arithmetic(self) -> Arithmetic | None:
        return getattr(self.load(), "arithmetic", None)

    def node_times(self, feeds: Feeds) -> Mapping[str, float]:
        session = self.load()
        return session.node_times(feeds) if isinstance(session, TimesNodes) else {}

    def run(self, feeds: Feeds) -> Mapping[str, Array]:
        budget = self._loader.budget
        if budget.is_tight:
            release_freed()
        if self._stays_loaded:
            results = self.load().run(feeds)
        else:
            with self._open() as self._session:
                results = self._session.run(feeds)
        if self._kept and budget.is_tight:
            results = {name: self._loader.keeper.keep(values) for name, values in results.items()}
            release_freed()
        return results

    def load(self) -> Session:
        """Unless models stay loaded, the session is closed again, and only tells about itself."""
        if self._session is None:
            with ExitStack() as stack:
                owner = self._stack if self._stays_loaded else stack
                self._session = owner.enter_context(self._open())
        return self._session

    def close(self) -> None:
        """Before the loader's other sessions."""
        self._stack.close()


class _InWindows:
    """Each window is a model of its own, which reads the tensors of the windows before it.

    A runtime fuses nothing across an exposed tensor, so to cut there changes no value.
    """

    arithmetic = None

    def __init__(self, loader: Loader, source: LiveSource, windows: Sequence[Sequence[str]]) -> None:
        self._loader, self._source, self._windows = loader, source, windows
        self._parts: list[Part] = []  # made on the first run, since only a run tells the types of the tensors

    @property
    def notes(self) -> Sequence[str]:
        return list(dict.fromkeys(note for part in self._parts for note in part.notes))

    @property
    def versions(self) -> Mapping[str, str]:
        return self._parts[0].versions if self._parts else {}

    def node_times(self, feeds: Feeds) -> Mapping[str, float]:
        with ExitStack() as stack:
            return Part(Loader(self._loader.budget, stack), self._source, self._source.model).node_times(feeds)

    def run(self, feeds: Feeds) -> Mapping[str, Array]:
        known = dict(feeds)
        for position, names in enumerate(self._windows):
            if position == len(self._parts):
                self._parts.append(self._part(names, known))
            part = self._parts[position]
            known |= part.run({name: known[name] for name in part.inputs})
        return known

    def _part(self, names: Sequence[str], known: Feeds) -> Part:
        model = self._source.model
        return Part(self._loader, self._source, build_model(model, part_of(model.graph, names, known)), kept=True)
