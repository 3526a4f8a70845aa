"""The reports of `runs replay`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from bringup.core.results.replay import Answer, AnswerPair, ReplayResult
from bringup.report import runs
from bringup.report.terminal import say, say_verdict, styled, whole
from bringup.report.text import Rows

if TYPE_CHECKING:
    from rich.console import Console

_HEADLINES = {
    True: ("Reproduced", "every verdict is the same", "good"),
    False: ("Not reproduced", "a verdict differs", "bad"),
    None: ("Undecided", "no verdict differs, but one of the runs left some undecided", "warn"),
}
REASONS_SHOWN = 3


def headline(result: ReplayResult) -> tuple[str, str]:
    """And its tone."""
    word, usual, tone = _HEADLINES[result.reproduced]
    reasons = [usual, *result.reasons] if result.reproduced or not result.reasons else result.reasons
    more = [f"and {len(reasons) - REASONS_SHOWN} more"] if reasons[REASONS_SHOWN:] else []
    return f"{word}: {'; '.join([*reasons[:REASONS_SHOWN], *more])}", tone


def show(result: ReplayResult, console: Console) -> None:
    say_verdict(console, styled(*headline(result)))
    say(console, styled("The new result: ", "quiet"), whole(result.rerun))


def show_details(result: ReplayResult, console: Console) -> None:
    runs.show_difference(result, ("Original", "Replay"), console)


def page(result: ReplayResult) -> str:
    from bringup.report.html import render_page

    return render_page("replay/page.html", result, headline=headline(result), runs=runs)


def files(result: ReplayResult) -> dict[str, Rows]:
    header = ("question", "record", "replay", "agreement", "record_figure", "replay_figure", "unit")
    return {"replay.csv": [header, *map(_row, result.answers)]}


def _row(pair: AnswerPair) -> list[object]:
    before, after = pair.before or Answer(), pair.after or Answer()
    in_words = map(runs.format_answer, (before, after))
    return [pair.question, *in_words, pair.agreement, before.figure, after.figure, before.unit or after.unit]
