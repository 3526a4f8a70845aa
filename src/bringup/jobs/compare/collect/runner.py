"""Keep the models loaded, and run one sample through the reference, the candidate and the cut reference."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from bringup.accuracy.layout import align
from bringup.core.errors import InputError
from bringup.core.graph import TensorInfo
from bringup.core.keeper import Keeper
from bringup.core.progress import Progress, Step
from bringup.core.tensor import Feeds, Tensor
from bringup.jobs.compare.collect.cut_reference import CutReference, Fed, OwnOutputs
from bringup.jobs.compare.comparison import Comparison
from bringup.jobs.compare.memory.budget import tensor_bytes
from bringup.jobs.compare.memory.windows import Loader, Part
from bringup.jobs.compare.plan import PlannedLayer
from bringup.jobs.compare.sources import LiveSource, Reader


@dataclass(frozen=True)
class TensorPair:
    """One layer on one sample."""

    reference: Tensor
    candidate: Tensor
    aligned: Tensor | None  # the candidate in the reference's shape, if it fits
    read_own: Callable[[], Tensor | None]

    @cached_property
    def own(self) -> Tensor | None:
        """What the reference's nodes compute from the candidate's inputs. The own error is measured against this."""
        return self.read_own()


@dataclass
class SampleRun:
    """The tensors of all three runs on one sample."""

    sample: int
    feeds: Feeds  # the reference's inputs
    candidate_feeds: Feeds
    reference: Reader
    candidate: Reader
    keeper: Keeper  # for tensors that are derived from these, and held for every layer at once
    fed: Feeds = field(default_factory=dict)  # what the cut reference is fed, by the reference's names
    own: Mapping[int, Tensor] = field(default_factory=dict)  # what it gives, by layer

    @property
    def is_cut(self) -> bool:
        return isinstance(self.own, OwnOutputs)

    @property
    def note(self) -> str | None:
        """Why the cut reference did not run."""
        return self.own.note if isinstance(self.own, OwnOutputs) else None

    def tensor_pair(self, layer: PlannedLayer) -> TensorPair | None:
        """None where a runtime does not expose one of the two tensors."""
        reference, candidate = self.reference(layer.pair.reference), self.candidate(layer.pair.candidate)
        if reference is None or candidate is None:
            return None
        if layer.has_dump:
            reference = _with_scales(reference, layer.qparams)
            candidate = _with_scales(candidate, layer.reference_qparams)
        aligned = align(reference, candidate, layer.layout_options)
        return TensorPair(reference, candidate, aligned, partial(self.own.get, layer.index))

    def in_window(self, window: int) -> SampleRun:
        """With the own outputs of these layers made, and held for as long as the answer is."""
        return replace(self, own=self.own.load(window)) if isinstance(self.own, OwnOutputs) else self

    def only_outputs(self, names: Iterable[str]) -> SampleRun:
        """With these tensors of the reference, so that all others can be freed."""
        outputs = {name: self.reference(name) for name in names}
        return replace(self, reference=outputs.get, candidate=lambda _: None, fed={}, own={})

    def aligned_candidate(self, layer: PlannedLayer) -> Tensor | None:
        try:
            tensors = self.tensor_pair(layer)
        except InputError:  # a damaged file, which is reported when the layer is measured
            return None
        return tensors.aligned if tensors else None


class Runner:
    """Entering the block loads the models, and leaving it frees them."""

    def __init__(self, comparison: Comparison, progress: Progress) -> None:
        self._comparison, self._plan, self._progress = comparison, comparison.plan, progress
        self._stack = ExitStack()
        self._loader = Loader(comparison.budget, self._stack)
        self._cut_reference: CutReference | None = None
        self._unobserved: Part | None = None
        self.windows = comparison.budget.windows(layer.index for layer in self._plan.comparable_layers())
        self.budget = comparison.budget
        self.done = 0  # how far the whole work has come, for `report`
        self.total: int | None = None

    def __enter__(self) -> Runner:
        reference, candidate = self._plan.reference, self._plan.candidate
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            if isinstance(reference, LiveSource):
                self.report("loading the reference")
                self._load(reference)
            if isinstance(candidate, LiveSource):
                self.report("loading the candidate")
                self._unobserved = Part(self._loader, candidate, candidate.model)
                self._unobserved.load()
                self._load(candidate)
            on_failure.pop_all()
        self._plan.apply_arithmetic()
        if isinstance(reference, LiveSource) and reference.can_cut:
            self._cut_reference = CutReference(self._plan, reference, self._loader, self.windows)
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._stack.close()
        self._cut_reference = self._unobserved = None

    def close_unobserved(self) -> None:
        """Once the outputs are judged, nothing runs the candidate without its tensors exposed."""
        if self._unobserved:
            self._unobserved.close()
        self._unobserved = None

    def run_sample(self, sample: int) -> SampleRun:
        feeds, candidate_feeds = self._comparison.feeds(sample)
        self.report("running the reference")
        reference = self._plan.reference.reader(sample, feeds)
        self.report("running the candidate")
        candidate = self._plan.candidate.reader(sample, candidate_feeds)
        run = SampleRun(sample, feeds, candidate_feeds, reference, candidate, self._loader.keeper)
        if self._cut_reference is None:
            return replace(run, own=self._inherited_caches(run))
        fed = Fed(self._plan, run)
        inputs = {  # which inherit nothing
            self._plan.by_reference[name]: expected
            for name, expected in fed.expected.items()
            if name not in self._plan.reference.graph.producers
        }
        return replace(run, fed=fed, own=OwnOutputs(self._cut_reference, fed, inputs | self._inherited_caches(run)))

    @property
    def loaded_candidate(self) -> Part | None:
        """The candidate as it normally runs, if the budget lets it stay loaded."""
        return self._unobserved if self._comparison.budget.stay_loaded else None

    def run_unobserved(self, run: SampleRun) -> dict[str, Tensor]:
        """The candidate's outputs as it normally runs: exposing a tensor stops a runtime from fusing across it."""
        candidate = self._plan.candidate
        if self._unobserved is None or not isinstance(candidate, LiveSource):
            return {}
        self.report("running the candidate")
        outputs = self._unobserved.run(run.candidate_feeds)
        return {name: candidate.tensor(name, stored) for name, stored in outputs.items()}

    def report(self, activity: str) -> None:
        self._progress(Step(activity, self.done, self.total))

    def _load(self, side: LiveSource) -> None:
        side.use(self._loader.observed(side, tensor_bytes(self._plan, side, self._comparison.budget.counts)))

    def _inherited_caches(self, run: SampleRun) -> dict[int, Tensor]:
        """Give the cache inputs no own error: theirs was made, and is judged, in the layers of earlier steps."""
        names = self._comparison.steps.caches if self._comparison.steps else ()
        layers = [self._plan.layers[self._plan.by_reference[name]] for name in names if name in self._plan.by_reference]
        return {layer.index: inherited for layer in layers if (inherited := run.aligned_candidate(layer))}


def _with_scales(tensor: Tensor, other_side: TensorInfo | None) -> Tensor:
    """A dump may hold a quantised model's integers as they are. Their scales are those of the model itself."""
    known = other_side.quantization if other_side else None
    if other_side is None or known is None or tensor.quantization or not known.fits(tensor.shape):
        return tensor
    stored, declared = tensor.data.dtype.name, other_side.dtype or ""
    if "int" not in stored or stored.removeprefix("u") != declared.removeprefix("u"):
        return tensor
    shift = int(np.iinfo(stored).min) - int(np.iinfo(declared).min)  # a runtime may prefer the other sign
    return replace(tensor, quantization=replace(known, zero_point=known.zero_point.astype(np.int64) + shift))
