"""The answer is the verdict and the first suspect. The details are the other suspects and the rows that matter."""

from __future__ import annotations

import heapq
import math
from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from bringup.core.results.compare import LAYER_TIMES_NOTE, CompareResult, Layer, Suspect
from bringup.report.compare import next_steps, table_text, task_text, text
from bringup.report.terminal import say, say_verdict, styled, table, whole
from bringup.report.text import counted, duration

SUSPECTS = 3
REASONS = 2  # in the answer
OUTPUTS = 8
LAYERS = 10
LOG_LINES = 8

_USUAL_METRICS = ("sqnr_db", "cosine", "max_abs")
_OPTIONAL_COLUMNS = (
    "ref. time",
    "rough\nref. time",
    "max abs",
    "in top-5",
    "time",
    "rough\ntime",
    "worst sample",
    "cosine",
    "samples",
)


def show(result: CompareResult, console: Console) -> None:
    say_verdict(console, styled(*text.verdict(result)), "  ", styled(text.headline(result), "bold"))
    if warning := text.coverage_warning(result):
        say(console, styled(warning, "warn"))
    for reason in text.further_reasons(result)[:REASONS]:
        say(console, reason)
    if advice := text.advice(result):
        say(console, advice)
    _show_failure(result, console)
    if result.suspects:
        _show_suspect(result, 1, result.suspects[0], console, remedy=True)
    else:
        _show_evidence(result, console)
    _show_commands(result, console)


def show_details(result: CompareResult, console: Console) -> None:
    _say_first(console, text.further_reasons(result)[REASONS:], "more reason")
    show_suspects(result, console, skipped=1)
    _show_differences(result, console)
    if result.suspects:
        _show_tasks(result, console)
    if result.suspects or task_text.figure_rows(result):
        _show_outputs(result, console)
    _show_layers(result, console)
    _show_examined(result, console)
    _show_facts(result, console)


def show_suspects(result: CompareResult, console: Console, *, skipped: int = 0, remedies: bool = True) -> None:
    for rank, suspect in enumerate(result.suspects[skipped:SUSPECTS], skipped + 1):
        is_new = all(earlier.remedy != suspect.remedy for earlier in result.suspects[: rank - 1])
        _show_suspect(result, rank, suspect, console, remedy=remedies and is_new)
    if ranking := text.ranking(result):
        console.print()
        say(console, styled(ranking, "quiet"))
    if rest := result.suspects[SUSPECTS:]:
        console.print()
        names = text.listed([text.suspect_name(result, suspect) for suspect in rest], 3)
        say(console, styled(f"The report has {counted(len(rest), 'more suspect')}: {names}.", "quiet"))


def _show_suspect(result: CompareResult, rank: int, suspect: Suspect, console: Console, *, remedy: bool) -> None:
    console.print()
    cause = f": {text.cause(suspect)} ({suspect.cause})"
    name, nodes = text.suspect_name(result, suspect), text.other_nodes(result, suspect)
    say(console, f"{rank}. ", styled(name, "bad"), styled(nodes and f", {nodes}", "quiet"), cause)
    say(console, "   ", " ".join(filter(None, [suspect.evidence, text.effect(suspect)])))
    if remedy and suspect.remedy:
        say(console, "   ", styled("Try: ", "bold"), suspect.remedy)


def _show_evidence(result: CompareResult, console: Console) -> None:
    """For a verdict that blames no layer: the figures by which the outputs were judged."""
    if task_text.figure_rows(result):
        _show_tasks(result, console)
    else:
        _show_outputs(result, console)


def _show_outputs(result: CompareResult, console: Console) -> None:
    if not result.outputs or result.failure:
        return
    headers, rows = table_text.output_table(result, _metrics_shown(result))
    kinds = [whole if header == "worst sample" else styled for header in headers]
    _print_table(
        console, headers, [[kind(cell) for kind, cell in zip(kinds, row, strict=True)] for row in rows[:OUTPUTS]]
    )
    if len(rows) > OUTPUTS:
        say(console, styled(f"The report has {counted(len(rows) - OUTPUTS, 'more output')}.", "quiet"))


def _show_commands(result: CompareResult, console: Console) -> None:
    if commands := next_steps.commands(result):
        console.print()
        for purpose, command in commands.items():
            say(console, styled(f"{purpose}: ", "bold"), whole(command))


def _show_tasks(result: CompareResult, console: Console) -> None:
    if rows := task_text.figure_rows(result):
        _print_table(console, task_text.FIGURE_HEADERS, [[styled(cell) for cell in row] for row in rows])


def _say_first(console: Console, lines: Sequence[str], more: str) -> None:
    for line in lines[:OUTPUTS]:
        say(console, line)
    if len(lines) > OUTPUTS:
        say(console, styled(f"The report has {counted(len(lines) - OUTPUTS, more)}.", "quiet"))


def _show_differences(result: CompareResult, console: Console) -> None:
    if lines := text.difference_lines(result):
        console.print()
        say(console, styled("The files differ:", "bold"))
        _say_first(console, [f"   {line}" for line in lines], "more difference")


def _show_failure(result: CompareResult, console: Console) -> None:
    if failure := result.failure:
        if not result.reasons:
            say(console, failure.sentence)
        if failure.remedy:
            say(console, styled("Try: ", "bold"), failure.remedy)
        for line in failure.log.splitlines()[-LOG_LINES:]:
            say(console, whole(f"  | {line[:400]}", "quiet"))


def _show_layers(result: CompareResult, console: Console) -> None:
    if not result.layers:
        return
    chosen = _layers_that_matter(result)
    layers = [result.layers[index] for index in chosen]
    columns = _without_empty(_layer_columns(result, chosen))
    rows = [
        [styled(cells[row], _style(header, layer)) for header, cells in columns.items()]
        for row, layer in enumerate(layers)
    ]
    _print_table(console, list(columns), rows, keys=2)
    if len(chosen) < len(result.layers):
        which = "the suspects and the next worst" if result.suspects else "the worst for their precision"
        say(console, styled(f"{len(chosen)} of {len(result.layers):,} layers: {which}. The report has all.", "quiet"))
    say(console, styled(text.legend(result), "quiet"))


def _layer_columns(result: CompareResult, chosen: Sequence[int]) -> dict[str, list[str]]:
    """The cells under each header."""
    layers, names = [result.layers[index] for index in chosen], text.layer_names(result)
    limit = "expected" if result.method == "own-error" else "least"
    rough = "rough\n" if any(note.startswith(LAYER_TIMES_NOTE) for note in result.notes) else ""
    return {
        "#>": [str(index) for index in chosen],
        "layer": [names[index] for index in chosen],
        "op": [layer.op.replace("BatchNormalization", "BN") or "-" for layer in layers],
        "status": [layer.status for layer in layers],
        "layer\nSQNR>": [table_text.own_figure(layer) for layer in layers],
        f"{limit}\nSQNR>": [table_text.decibels(layer.expected_sqnr_db) for layer in layers],
        **{
            table_text.METRIC_TITLES[name].replace(" SQNR", "\nSQNR") + ">": [
                table_text.layer_figure(layer, name) for layer in layers
            ]
            for name in _metrics_shown(result)
        },
        f"{rough}time>": [duration(layer.candidate_time_us) for layer in layers],
        f"{rough}ref. time>": [duration(layer.reference_time_us) for layer in layers],
    }


def _without_empty(columns: dict[str, list[str]]) -> dict[str, list[str]]:
    return {header: cells for header, cells in columns.items() if header == "layer" or set(cells) != {"-"}}


def _style(header: str, layer: Layer) -> str:
    at_fault = layer.status in ("suspect", "error")
    return text.TONES[layer.status] if header == "status" or (at_fault and header == "layer") else ""


def _layers_that_matter(result: CompareResult) -> list[int]:
    """In the network's order: those at fault, those around the first of them, and those nearest to failing."""
    layers = result.layers
    suspects = [suspect.layer for suspect in result.suspects if suspect.layer is not None]
    errors = [index for index, layer in enumerate(layers) if layer.status == "error"]
    around = []
    for first in suspects[:1]:
        around = [*layers[first].upstream[:2], *[i for i, layer in enumerate(layers) if first in layer.upstream][:2]]
    tightest = heapq.nsmallest(LAYERS, range(len(layers)), key=lambda index: _margin(layers[index]))
    ranked = dict.fromkeys([*suspects[:SUSPECTS], *errors[:3], *around, *suspects, *errors, *tightest])
    return sorted(list(ranked)[: LAYERS if len(layers) <= LAYERS or suspects or errors else LAYERS // 2])


def _margin(layer: Layer) -> float:
    level = layer.metrics.sqnr_db if layer.own_sqnr_db is None else layer.own_sqnr_db
    return math.inf if level is None or layer.own_exact else level - (layer.expected_sqnr_db or 0)


def _metrics_shown(result: CompareResult) -> list[str]:
    """The usual three, unless the user chose a few, or added some to the defaults."""
    names = table_text.selected(result)
    if len(names) <= 6:
        return names
    return [name for name in names if name in (*_USUAL_METRICS, "kl", "std_reference", "std_candidate")]


def _show_examined(result: CompareResult, console: Console) -> None:
    for examined in result.examined:
        where = f"{result.layers[examined.layer].reference}, on {table_text.sample_name(result, examined.sample)}"
        for kind, elements in (("absolute", examined.by_abs_error), ("relative", examined.by_rel_error)):
            console.print()
            say(console, styled(f"The largest {kind} errors of {where}", "bold"))
            drawn = table(*table_text.ELEMENT_HEADERS)
            for row in table_text.element_rows(elements):
                drawn.add_row(*map(styled, row))
            console.print(drawn)


def _show_facts(result: CompareResult, console: Console) -> None:
    unpaired = [
        f"{len(names):,} in the {side} ({text.listed(names, 2)})"
        for side, names in (("reference", result.unpaired.reference), ("candidate", result.unpaired.candidate))
        if names
    ]
    facts = {
        "Compared": text.scope(result),
        "Export": text.export_check(result.export),
        "Task": "" if task_text.fitting_task(result) else task_text.guesses(result),
        "Inputs": result.inputs,
        "Limits": text.limits(result),
        "Not blamed": text.excused(result),
        "Unpaired": "; ".join(unpaired),
        "Extracted": text.extraction(result),
    }
    console.print()
    for title, fact in facts.items():
        if fact:
            say(console, styled(f"{title}: ", "quiet"), fact)


def _print_table(console: Console, headers: Sequence[str], rows: Sequence[list[Text]], *, keys: int = 1) -> None:
    drawn = table(*headers, optional=_OPTIONAL_COLUMNS, keys=keys)
    for row in rows:
        drawn.add_row(*row)
    console.print()
    console.print(drawn)
