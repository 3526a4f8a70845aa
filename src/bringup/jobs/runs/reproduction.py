"""Was a record reproduced? Only by the same experiment, with the same verdicts and no clearly different time."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from bringup.core.results.base import Result
from bringup.core.results.replay import Agreement, Difference
from bringup.core.results.speedup import SpeedupResult
from bringup.jobs.runs.answers import MeasuredAnswer, answers, machine
from bringup.jobs.runs.identity import likeness
from bringup.measure.unpaired import judge_unpaired, margin_at

TIME_MARGIN = 0.25  # one machine differs from day to day by less


class Reproduction(NamedTuple):
    reproduced: bool | None
    reasons: list[str]


def judge_reproduction(record: Result, again: Result, difference: Difference) -> Reproduction:
    findings = list(_findings(record, again, difference))
    for agreement, reproduced in (("differs", False), ("undecided", None), ("agrees", True)):
        if reasons := [reason for found, reason in findings if found == agreement]:
            return Reproduction(reproduced, reasons)
    return Reproduction(True, [])


def _findings(record: Result, again: Result, difference: Difference) -> Iterator[tuple[Agreement, str]]:
    alike = likeness(record, again)
    if alike.unlike:
        yield "differs", f"it is not the same experiment: it differs in its {', '.join(alike.unlike)}"
    if difference.agreement == "differs":
        yield "differs", "a verdict differs"
    elif difference.agreement == "undecided":
        yield "undecided", "one of the runs left some verdicts undecided"
    yield from (("undecided", reason) for reason in [*alike.unchecked, *_doubts(record, again)])
    yield from (
        ("agrees", f"the {role} agreed in size and date, with no hash to compare") for role in alike.by_size_and_time
    )
    old, new = answers(record), answers(again)
    for question in filter(new.__contains__, old):
        one, other = old[question], new[question]
        same_machine = machine(one.target or record.target) == machine(other.target or again.target)
        if moved := _moved(one, other):
            clear, how = moved
            why = (
                " on another machine"
                if not same_machine
                else ""
                if clear
                else ", but the runs are too few or too noisy to be sure"
            )
            yield "undecided" if why else "differs", f"{one.question} {how}{why}"


def _doubts(record: Result, again: Result) -> Iterator[str]:
    if not record.complete:
        yield "the original run is unfinished"
    if all(one.answer.verdict in ("unavailable", "") for one in answers(again).values()):
        yield "nothing ran"
    if isinstance(record, SpeedupResult) and isinstance(again, SpeedupResult):
        codes = [[variant.code_sha256 for variant in result.variants] for result in (record, again)]
        tools = [(result.versions.get("compiler"), machine(result.target)) for result in (record, again)]
        if codes[0] != codes[1] and tools[0] == tools[1]:
            yield "the same compiler built different code, so a header or a library may have changed"


def _moved(one: MeasuredAnswer, other: MeasuredAnswer) -> tuple[bool, str] | None:
    """If a time or a speedup is beyond the margin: whether that is clear, and by how much."""
    if one.time_us and other.time_us:
        margin = margin_at(min(one.time_us, other.time_us), TIME_MARGIN)
        if _apart(one.time_us, other.time_us, margin):
            clear = judge_unpaired(one.samples_us, other.samples_us, margin=margin).verdict in ("faster", "slower")
            return clear, f"took {other.time_us / one.time_us:.3g} times as long"
    if one.interval and other.interval:
        (_, high), (low, _) = sorted([one.interval, other.interval])
        if low > high * (1 + TIME_MARGIN):
            return True, f"has a speedup of {other.answer.figure:.3g}, but had {one.answer.figure:.3g}"
    return None


def _apart(one: float, other: float, margin: float) -> bool:
    return max(one, other) > min(one, other) * (1 + margin)
