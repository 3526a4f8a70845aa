"""A model as a runtime takes it, and a dump as a comparison takes it."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from bringup.core.graph import Graph

if TYPE_CHECKING:
    from bringup.core.tensor import Tensor


@dataclass(frozen=True, eq=False)
class Model:
    format: str
    path: Path
    graph: Graph  # of an opaque file, at most its inputs and outputs
    companions: tuple[Path, ...] = ()  # files that it needs to run: external data, weights
    content: bytes | None = None  # of a model built in memory: stands in for `path`, whose folder it still refers to
    weights: bytes | None = None  # likewise, stands in for the weights file of a two-file format
    native: Any = None  # the format's own record, from which it can write the model again

    @property
    def files(self) -> tuple[Path, ...]:
        return (self.path, *self.companions)

    @property
    def size_bytes(self) -> int:
        """Of its files on disk."""
        return sum(file.stat().st_size for file in self.files)


class Dump(Protocol):
    """Tensors that an earlier run left on disk. A plug-in's dump need have only `graph` and `read`."""

    format: str
    path: Path  # the folder that holds the files, which may lie below the one that the user named
    graph: Graph  # a node for each operator; without a model, the nodes have no inputs
    names: Collection[str]  # the tensors of the graph that have a file, readable or not
    sample_count: int = 1
    notes: Sequence[str] = ()  # what the user should know about how the folder was read
    has_structure: bool = False  # the graph is a whole model's, so it can be paired by more than names
    damage: Sequence[str] = ()  # what is wrong with its files, whether or not their tensors are compared

    def read(self, name: str, sample: int) -> Tensor:
        """Map one tensor; safe from several threads. A damaged file raises `InputError` for its own tensors only."""
