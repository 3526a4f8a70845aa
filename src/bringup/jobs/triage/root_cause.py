"""Find the fault that the others followed from."""

from __future__ import annotations

from msgspec.structs import replace

from bringup.core.results.triage import Fault
from bringup.formats.logs.catalogue import catalogue
from bringup.jobs.triage.occurrence import WAIT_RANK, Occurrence, far_apart


def root_cause(occurrences: list[Occurrence]) -> int | None:
    """Crashes come before time-outs, which they cause. Among equals, the earliest is taken."""
    if not occurrences:
        return None
    ranks = [_rank(found) for found in occurrences]
    equals = [index for index, rank in enumerate(ranks) if rank == min(ranks)]
    timed = [(time, index) for index in equals if (time := occurrences[index].time)]
    return min(timed)[1] if len(timed) == len(equals) else equals[0]


def _rank(occurrence: Occurrence) -> float:
    """A runtime's message that names no cause comes after every one that does, but before a wait."""
    rank = max(catalogue().families[occurrence.family].rank, occurrence.timed_out)
    return WAIT_RANK - 1 / (1 + rank) if occurrence.tells == "failure" and 0 < rank < WAIT_RANK else rank


def with_consequences(faults: list[Fault], occurrences: list[Occurrence], root: int | None) -> list[Fault]:
    if root is None:
        return faults
    origin = occurrences[root]
    linked = list(faults)
    for index, (fault, occurrence) in enumerate(zip(faults, occurrences, strict=True)):
        if index != root and _follows_from(occurrence, origin):
            step = "Fix the root cause first: this fault most likely followed from it."
            linked[index] = replace(fault, caused_by=root, next_steps=[step])
    return linked


def _follows_from(effect: Occurrence, origin: Occurrence) -> bool:
    if far_apart(effect.time, origin.time):
        return False
    family = catalogue().families[origin.family]
    if effect.family in family.leads_to.get(origin.kind, ()):
        return True
    waited = effect.is_wait or (effect.timed_out and not origin.timed_out)
    return waited and family.stalls_others
