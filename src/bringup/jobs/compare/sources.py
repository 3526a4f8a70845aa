"""Open the two sides of a comparison. A live model and a dump both give a graph and named tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, TypeAlias

import numpy as np

from bringup.accuracy.precision import Precision, of_dtype
from bringup.core.graph import Graph
from bringup.core.model import Dump, Model
from bringup.core.tensor import Array, Feeds, Tensor
from bringup.formats.dumps import is_dump, open_dump
from bringup.formats.models import build_model, can_build, open_model, signatures
from bringup.formats.name_maps import NameMap, read_map
from bringup.formats.registry import model_format
from bringup.graph.branching import branching_node
from bringup.graph.edit import prune
from bringup.graph.ops import WEIGHTED
from bringup.jobs.compare.request import CompareRequest, SideRequest
from bringup.jobs.compare.shared_noise import with_shared_noise
from bringup.runtimes.base import (
    CPU,
    Arithmetic,
    StatesThreadSafety,
    expected_arithmetic,
    expected_weight_bytes,
    keeps_declared_types,
)
from bringup.runtimes.options import RunOptions
from bringup.targets import Target, open_target

if TYPE_CHECKING:
    from bringup.runtimes.base import Runtime, Session, Setup

Reader: TypeAlias = Callable[[str], Tensor | None]  # a tensor by its name. None if the runtime does not expose it

_MAX_COPIED_BYTES = 16 << 20


class Source(Protocol):
    """One side: a `LiveSource`, which runs a model, or a `DumpSource`, which reads what an earlier run left."""

    path: Path
    graph: Graph
    format: str
    channels_last: bool  # in tensors that declare no layout
    can_cut: bool  # its graph can be edited and run, as own errors and all experiments need
    has_structure: bool  # its graph is a whole model's, so it can be paired by more than names
    damage: Sequence[str]  # what is wrong with its files, whether or not their tensors are paired
    arithmetic: Arithmetic  # what its runtime computes in, whatever the file declares

    @property
    def lowered_to(self) -> Precision | None:
        """The type that its runtime computes in, if that is narrower than float32."""

    @property
    def hides_arithmetic(self) -> bool:
        """Whether it may come from a device that sums in float16 or approximates functions."""

    @property
    def model(self) -> Model | None:
        """None for a dump."""

    def has(self, tensor: str) -> bool: ...

    def notes(self) -> Sequence[str]: ...

    def versions(self) -> Mapping[str, str]: ...

    def reader(self, sample: int, feeds: Feeds) -> Reader:
        """The tensors of one sample."""


class DumpSource:
    model = None
    channels_last = False
    can_cut = False
    arithmetic = Arithmetic()
    lowered_to: Precision | None = None
    hides_arithmetic = True

    def __init__(self, path: Path, dump: Dump) -> None:
        self.path, self.dump, self.graph, self.format = path, dump, dump.graph, dump.format
        self.damage, self.has_structure = dump.damage, dump.has_structure

    def has(self, tensor: str) -> bool:
        return tensor in self.dump.names

    def notes(self) -> Sequence[str]:
        return self.dump.notes

    def versions(self) -> Mapping[str, str]:
        return {}

    def reader(self, sample: int, feeds: Feeds) -> Reader:
        return partial(self.dump.read, sample=sample)


class LiveSource:
    damage: Sequence[str] = ()

    def __init__(self, model: Model, runtime: Runtime, setup: Setup) -> None:
        self.model, self.runtime, self.setup = model, runtime, setup
        self.path, self.graph, self.format = model.path, model.graph, model.format
        self.can_cut, self.has_structure = can_build(model), bool(model.graph.nodes)
        model_record = model_format(model.format)
        self.channels_last = bool(model_record and model_record.channels_last)
        self.arithmetic = expected_arithmetic(runtime, setup.device)
        self._session: Session | None = None

    @property
    def lowered_to(self) -> Precision | None:
        return None if self.arithmetic.dtype in (None, "float32", "float64") else of_dtype(self.arithmetic.dtype)

    @cached_property
    def hides_arithmetic(self) -> bool:
        """An x86 processor sums in float32, whatever the type of the operands."""
        architecture = (self.setup.target.facts().architecture or "").lower()
        return self.arithmetic.dtype == "float16" or architecture not in ("x86_64", "amd64")

    def has(self, tensor: str) -> bool:
        return True

    def notes(self) -> Sequence[str]:
        notes = list(self._session.notes if self._session else ())
        if self.arithmetic.guessed:
            notes.append(
                f"{self.runtime.name} does not say what {self.setup.device} computes in, so float16 is assumed. "
                "If it has fewer bits, use --precision."
            )
        return notes

    def versions(self) -> Mapping[str, str]:
        return self._session.versions if self._session else {}

    @property
    def weight_bytes(self) -> int:
        """The memory that one session takes on this machine, beside its tensors."""
        return expected_weight_bytes(self.runtime, self.model) if self.setup.target.is_local else 0

    @cached_property
    def can_split(self) -> bool:
        """Whether it gives the same values in parts. Around rounded activations, kernels depend on their neighbours."""
        on_this_cpu = self.setup.target.is_local and self.setup.device in (None, self.runtime.devices.get(CPU))
        keeps_types = self.setup.full_precision or keeps_declared_types(self.runtime)
        infos = map(self.graph.info, self.graph.activations)
        rounds = any(info.quantization or info.rounding or info.dtype in ("float16", "bfloat16") for info in infos)
        only_tensors = not any("Sequence" in node.op or "Optional" in node.op for node in self.graph.nodes)
        return self.can_cut and on_this_cpu and keeps_types and only_tensors and not rounds

    @property
    def is_thread_safe(self) -> bool:
        return isinstance(self.runtime, StatesThreadSafety) and self.runtime.is_thread_safe(self.setup)

    def use(self, session: Session) -> None:
        """Have `reader` give the tensors that this session exposes."""
        self.arithmetic = getattr(session, "arithmetic", None) or self.arithmetic  # which loads it, and may fail
        self._session = session

    def reader(self, sample: int, feeds: Feeds) -> Reader:
        assert self._session
        return self.named({**feeds, **self._session.run(feeds)})

    def named(self, stored: Feeds) -> Reader:
        return lambda name: self.tensor(name, stored[name]) if name in stored else None

    def tensor(self, name: str, stored: Array) -> Tensor:
        return Tensor(stored, self.graph.info(name).quantization if stored.dtype.kind != "f" else None)

    def node_times(self, feeds: Feeds) -> Mapping[str, float]:
        from bringup.runtimes.base import TimesNodes

        return self._session.node_times(feeds) if isinstance(self._session, TimesNodes) else {}

    def open_edited(self, graph: Graph, stack: ExitStack, *, exact: bool = False) -> Session:
        setup = replace(self.setup, exact=True) if exact else self.setup
        fed = self._large_new_constants(graph)
        model = build_model(self.model, replace(graph, inputs=(*graph.inputs, *fed)) if fed else graph)
        session = stack.enter_context(self.runtime.open(model, setup))
        return _WithFeeds(session, fed) if fed else session

    def _large_new_constants(self, graph: Graph) -> Feeds:
        """ONNX takes weights as inputs too. They are then read in place, and not copied five times on their way in."""
        if self.format != "onnx" or not self.setup.target.is_local:
            return {}
        new = [name for name in graph.consumers if name in graph.constants and name not in self.graph.constants]
        constants = {name: graph.constants[name] for name in new if graph.info(name).dtype == "float32"}
        return {name: values for name, values in constants.items() if values.nbytes > _MAX_COPIED_BYTES}


@dataclass(frozen=True)
class _WithFeeds:
    session: Session
    feeds: Feeds

    @property
    def notes(self) -> Sequence[str]:
        return self.session.notes

    @property
    def versions(self) -> Mapping[str, str]:
        return self.session.versions

    def run(self, feeds: Feeds) -> Mapping[str, Array]:
        return self.session.run({**feeds, **self.feeds})


@dataclass(frozen=True)
class Sides:
    reference: Source
    candidate: Source
    name_map: NameMap  # from `--map`
    target: Target  # where the candidate runs. The reference always runs on this machine
    notes: Sequence[str] = ()
    stack: ExitStack = field(default_factory=ExitStack)  # what is put on it is closed before the targets are

    def open_unobserved(self, stack: ExitStack) -> list[Session]:
        """The sides that are models, as they normally run."""
        sources = [side for side in (self.reference, self.candidate) if isinstance(side, LiveSource)]
        return [stack.enter_context(side.runtime.open(side.model, side.setup)) for side in sources]


@contextmanager
def open_sides(request: CompareRequest) -> Iterator[Sides]:
    name_map, options = read_map(request.maps), request.run_options
    reference_model, candidate_model, notes = with_shared_noise(
        _open_model(request.reference), _open_model(request.candidate)
    )
    with ExitStack() as stack:
        host = target = stack.enter_context(open_target())
        if candidate_model and options.target != "local":
            target = stack.enter_context(options.open_target())

        if candidate_model:
            candidate = _live_source(request.candidate, candidate_model, options, target)
        else:
            candidate = _dump_source(request.candidate, name_map, reference_model.graph if reference_model else None)
        if reference_model:  # `--option` is for the candidate's runtime alone
            reference = _live_source(
                request.reference, reference_model, replace(options, options={}), host, full_precision=True
            )
            if (
                isinstance(reference, LiveSource)
                and is_quantized(reference.graph)
                and not _shares_kernels(reference, candidate)
            ):
                reference.setup = replace(reference.setup, exact=True)  # this machine's kernels may saturate
        else:
            reference = _dump_source(request.reference, name_map, candidate.graph)
        yield Sides(reference, candidate, name_map, target, notes, stack)


def is_quantized(graph: Graph) -> bool:
    multiplies_integers = any(node.kind in WEIGHTED and node.op.endswith("Integer") for node in graph.nodes)
    return multiplies_integers or any(info.quantization or info.rounding for info in graph.tensors.values())


def _shares_kernels(reference: LiveSource, candidate: Source) -> bool:
    """Two quantised models on one runtime of this machine saturate alike."""
    if not isinstance(candidate, LiveSource) or not is_quantized(candidate.graph):
        return False
    same_device = (candidate.runtime.name, candidate.setup.device) == (reference.runtime.name, reference.setup.device)
    return same_device and candidate.setup.target.is_local


def _open_model(side: SideRequest) -> Model | None:
    if is_dump(side.path):
        return None
    model = open_model(side.path, weights=side.weights)
    if side.branch is not None:
        return open_branch(model, side.branch)
    return model if side.signature is None else signatures(model)[side.signature]()


def open_branch(merged: Model, condition: bool) -> Model:
    """One branch of a merged decoder, as far as its scores, with only the inputs that it reads."""
    from bringup.formats.inputs.tokens import scores_output

    format, node = model_format(merged.format), branching_node(merged.graph)
    assert format and format.inline_branch and node
    model = format.inline_branch(merged, node, condition)
    return build_model(model, prune(model.graph, [scores_output(model.graph)]))


def _live_source(
    side: SideRequest, model: Model, options: RunOptions, target: Target, *, full_precision: bool = False
) -> Source:
    from bringup.runtimes.registry import find_runtime

    runtime, device = find_runtime(side.runtime, model)
    return LiveSource(
        model, runtime, replace(options.setup(target, device, simulate=True), full_precision=full_precision)
    )


def _dump_source(side: SideRequest, name_map: NameMap, other_side: Graph | None) -> Source:
    return DumpSource(side.path, open_dump(side.path, name_map=name_map, peer=other_side))


def stored_like(value: Tensor, pattern: Tensor) -> Array:
    """The value in the type and quantisation of another tensor, ready to be fed in its place."""
    with np.errstate(all="ignore"):
        if pattern.quantization:
            return pattern.quantization.encode(value.real(), pattern.data.dtype.name)
        return np.asarray(value.real(), pattern.data.dtype, order="C")
