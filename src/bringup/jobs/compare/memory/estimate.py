"""What a comparison would need, for a job that must plan its own memory around several."""

from __future__ import annotations

from typing import NamedTuple

from bringup.jobs.compare.request import CompareRequest


class MemoryEstimate(NamedTuple):
    """In bytes, on the largest sample."""

    program: int  # bringup and the graphs
    experiment: int  # on the largest layer
    run: int  # the tensors of all layers, on the side that has more
    profiling: int  # a process that times the layers


def estimate_memory(request: CompareRequest) -> MemoryEstimate:
    """It may run a model to learn its sizes, so call it in a child process."""
    from bringup.jobs.compare.comparison import Comparison
    from bringup.jobs.compare.memory.budget import exact_needs
    from bringup.jobs.compare.pairing import pair_tensors
    from bringup.jobs.compare.sources import open_sides

    with open_sides(request) as sides:
        needs = exact_needs(Comparison.of(request, sides, pair_tensors(sides)))
    return MemoryEstimate(needs.program, needs.experiment, needs.largest_run, needs.profiling)
