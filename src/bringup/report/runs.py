"""Stored results in the terminal: the list, the table across machines, and the difference between two."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from bringup.core.results.replay import (
    Agreement,
    Answer,
    AnswerPair,
    Difference,
    LayerChange,
    ReplayResult,
    SetupChange,
)
from bringup.report.terminal import say, styled, table, whole
from bringup.report.text import counted, duration, listing

if TYPE_CHECKING:
    from rich.console import Console

    from bringup.jobs.runs.overview import Listed, Row

TONES = {"agrees": "good", "differs": "bad", "undecided": "warn"}
_AGREEMENTS: dict[Agreement, str] = {
    "differs": "changed",
    "undecided": "could not be decided",
    "agrees": "stayed the same",
}
MOST_AGREEING = 30
LAYERS_SHOWN = 10


def format_answer(answer: Answer | None) -> str:
    if answer is None:
        return "-"
    figure = ""
    if answer.figure is not None:
        forms = {"x": "{:.3f}x", "dB": "{:.1f} dB", "": "{:g}"}
        figure = duration(answer.figure) if answer.unit == "us" else forms[answer.unit].format(answer.figure)
    return " ".join(filter(None, [answer.verdict, figure])) or "-"


def remark(pair: AnswerPair) -> str:
    return pair.agreement + (f", and {pair.timing}" if pair.timing in ("faster", "slower") else "")


def tone(pair: AnswerPair) -> str:
    return "warn" if pair.agreement == "agrees" and remark(pair) != "agrees" else TONES[pair.agreement]


def layer_row(layer: LayerChange) -> list[str]:
    """Its name, operator, two costs, and the loss."""
    cost = duration if layer.unit == "us" else "{:,.0f} cycles".format
    before = "not there" if layer.before is None else cost(layer.before)
    return [layer.name, layer.op, before, cost(layer.after), f"+{cost(layer.after - (layer.before or 0))}"]


def show_listing(listed: Sequence[Listed], console: Console) -> None:
    drawn = table("Run", "About", "Target", "Machine", "Latency>", "Outcome", optional=("Machine", "Target", "Latency"))
    for one in listed:
        where = one.machine if one.own else f"{one.machine} (shared)".strip()
        latency = " to ".join(dict.fromkeys(map(duration, (one.latency_us, one.slowest_latency_us))))
        cells = map(styled, (one.subject, one.target, where, latency))
        drawn.add_row(whole(one.id), *cells, styled(one.outcome, "bad" * one.has_finding))
    console.print(drawn)


def table_rows(rows: Sequence[Row]) -> list[list[str]]:
    """With a header. A cell has the machine's latest answer, and how many of its results agree."""
    machines = sorted({machine for row in rows for machine in row.answers})
    return [
        ["Kind", "About", "Question", *(machine or "Any machine" for machine in machines)],
        *([row.kind, _about(row), row.question, *(_cell(row.answers.get(one)) for one in machines)] for row in rows),
    ]


def _about(row: Row) -> str:
    return f"{row.subject} ({row.distinction})" if row.distinction else row.subject


def _cell(answers: Sequence[Answer] | None) -> str:
    if not answers:
        return "-"
    agreeing = sum(answer.verdict == answers[-1].verdict for answer in answers)
    return format_answer(answers[-1]) + (f" ({agreeing} of {len(answers)})" if len(answers) > 1 else "")


def show_table(rows: Sequence[Row], console: Console) -> None:
    header, *body = table_rows(rows)
    drawn = table(*header, optional=("Kind",), keys=3)
    for cells in body:
        drawn.add_row(*map(styled, cells))
    console.print(drawn)


def show_diff(difference: Difference, console: Console) -> None:
    show_difference(difference, ("Before", "After"), console)
    console.print()
    say(console, styled(_diff_headline(difference), TONES[difference.agreement]))
    if difference.unlike:
        say(
            console,
            styled(f"These are different experiments: they differ in their {listing(difference.unlike)}.", "warn"),
        )
    for reason in difference.unchecked:
        say(console, styled(f"They may be different experiments: {reason}.", "warn"))


def _diff_headline(difference: Difference) -> str:
    counts = Counter(pair.agreement for pair in difference.answers)
    timings = Counter(pair.timing for pair in difference.answers)
    clauses = [
        *(f"{counts[agreement]} {words}" for agreement, words in _AGREEMENTS.items() if counts[agreement]),
        *(f"{timings[timing]} got {timing}" for timing in ("slower", "faster") if timings[timing]),
    ]
    return (
        f"Of {counted(len(difference.answers), 'verdict')}, {listing(clauses)}."
        if clauses
        else "There is no verdict to compare."
    )


def show_difference(difference: Difference | ReplayResult, sides: tuple[str, str], console: Console) -> None:
    _show_answers(difference.answers, sides, console)
    _show_layers(difference.slower_layers, sides, console)
    _show_setup(difference.setup, sides, console)


def _show_answers(answers: Sequence[AnswerPair], sides: tuple[str, str], console: Console) -> None:
    shown = answers if len(answers) <= MOST_AGREEING else [pair for pair in answers if remark(pair) != "agrees"]
    if shown:
        drawn = table("", *sides, "")
        for pair in shown:
            cells = map(styled, (pair.question, format_answer(pair.before), format_answer(pair.after)))
            drawn.add_row(*cells, styled(remark(pair), tone(pair)))
        console.print(drawn)
    if len(shown) < len(answers):
        say(console, styled(f"{counted(len(answers) - len(shown), 'answer')} agree, and are not shown.", "quiet"))
    console.print()


def _show_layers(layers: Sequence[LayerChange], sides: tuple[str, str], console: Console) -> None:
    for question in dict.fromkeys(layer.question for layer in layers):
        slower = [layer for layer in layers if layer.question == question]
        drawn = table(f"Slower layers of {question}", "Operator", *(f"{side}>" for side in sides), "Slower by>")
        for layer in slower[:LAYERS_SHOWN]:
            drawn.add_row(*map(styled, layer_row(layer)))
        console.print(drawn)
        if slower[LAYERS_SHOWN:]:
            say(console, styled(f"and {len(slower) - LAYERS_SHOWN} more, which --json lists", "quiet"))
        console.print()


def _show_setup(setup: Sequence[SetupChange], sides: tuple[str, str], console: Console) -> None:
    if not setup:
        say(console, "The recorded set-up is the same.")
        return
    drawn = table("Set-up", *sides)
    for change in setup:
        drawn.add_row(styled(change.what), styled(change.before or "-"), styled(change.after or "-"))
    console.print(drawn)
