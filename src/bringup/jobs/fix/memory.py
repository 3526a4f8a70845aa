"""Keep a repair under a limit on its memory.

Its steps come one after another, and each frees what it loaded, so the largest step decides. What is cached between
them waits on disk.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from bringup.core.keeper import Keeper
from bringup.core.memory import MEGABYTE, TooLittleMemory, free_bytes, release_freed
from bringup.core.model import Model
from bringup.formats.inputs import Samples
from bringup.jobs.compare import estimate_memory
from bringup.jobs.fix.request import FREE_BYTES, USUAL_GROWTH, FixRequest
from bringup.runtimes.base import expected_weight_bytes
from bringup.runtimes.registry import find_runtime

# Measured, and rounded up. `memory` in benchmarks/fix/run.py checks them.
_HELD_BYTES = 20 * MEGABYTE  # that the allocator cannot give back
_HELD_BYTES_PER_NODE = 20_000  # in the search's own graphs and results
_WORKER_BYTES = 60 * MEGABYTE
_COPIES_LOADED = 2  # of a trial's weights, in a runtime
_COPIES_WRITTEN = 5  # of them, while the trial is built and saved
_COPIES_OF_RUN = 2  # of one sample's tensors, while the layers' own errors are measured


@dataclass(frozen=True)
class Memory:
    keeper: Keeper  # for the tensors that are cached between steps
    limit_bytes: int | None = None
    held_bytes: int = 0  # by the search, while a comparison runs
    can_profile: bool = True  # there is room to time the layers

    def make_room(self) -> None:
        """Before a step, give back what the last one freed."""
        if self.limit_bytes:
            release_freed()

    @contextmanager
    def for_comparison(self) -> Iterator[int | None]:
        """Its limit. It may still refuse that, if the repair of a broken layer has outgrown the plan."""
        self.make_room()
        try:
            yield self.limit_bytes and self.limit_bytes - self.held_bytes
        except TooLittleMemory as error:
            parts = f"{error.parts} The search for a repair holds {self.held_bytes // MEGABYTE:,} MB more."
            raise TooLittleMemory(self.limit_bytes or 0, error.least_bytes + self.held_bytes, parts) from None


def plan_memory(request: FixRequest, reference: Model, candidate: Model, samples: Samples) -> Memory:
    """A limit that the largest trial could not keep is refused before any work is done."""
    limit = request.max_memory
    if limit is None:
        return Memory(Keeper(free_bytes() // 2))
    estimate = estimate_memory(request.comparison(candidate.path, samples))
    held = _HELD_BYTES + _HELD_BYTES_PER_NODE * (len(reference.graph.nodes) + len(candidate.graph.nodes))
    trial = _largest_trial(request, reference.size_bytes, candidate.size_bytes)
    weights = max(expected_weight_bytes(find_runtime(None, reference)[0], reference), _COPIES_LOADED * trial)
    models = 2 if request.generate is None else 4  # a comparison keeps both decoders open besides
    worker = _WORKER_BYTES + _COPIES_LOADED * trial + estimate.run
    steps = {
        "comparing the models": models * weights + max(estimate.experiment, _COPIES_OF_RUN * estimate.run),
        "writing a repaired model": _COPIES_WRITTEN * trial,
        "timing the models": 2 * worker,
    }
    program = estimate.program + 2 * held  # the second is for the nodes that a repair adds
    largest = max(steps, key=steps.__getitem__)
    if limit < (least := program + steps[largest]):
        parts = {"bringup and the graphs": program, largest: steps[largest]}
        listed = ", ".join(f"{size / MEGABYTE:,.0f} MB for {what}" for what, size in parts.items())
        raise TooLittleMemory(limit, least, f"It takes {listed}.")
    return Memory(Keeper(0), limit, held, can_profile=limit >= program + worker + estimate.profiling)


def _largest_trial(request: FixRequest, reference_bytes: int, candidate_bytes: int) -> int:
    """With every layer in the reference's precision, it is no larger than the reference."""
    allowed = max(USUAL_GROWTH * candidate_bytes, candidate_bytes + FREE_BYTES)
    if request.max_size:
        allowed = request.max_size.in_bytes(candidate_bytes)
    return int(max(candidate_bytes, min(allowed, reference_bytes)))
