"""The sentences and rows that the terminal and the page share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import PurePath

from bringup.core.location import SourceLocation
from bringup.core.results.fix import FixResult, Standing
from bringup.report.commands import follow_up
from bringup.report.compare import text as compare_text
from bringup.report.compare.task_text import FEW_SAMPLES
from bringup.report.fix import task_text
from bringup.report.text import byte_size, counted, duration, duration_range, stored_precision

_LARGER = 1.5  # the size limit to suggest, as a multiple of one that was not enough
_NOISY = 1.25  # the upper end of a latency's interval over the lower
_SPEEDS = {"same": "as fast as the candidate", "inconclusive": "not clearly faster or slower"}


def verdict(result: FixResult) -> tuple[str, str]:
    """A word, and its tone."""
    if not result.complete:
        return "UNFINISHED", "warn"
    if result.goal_met:
        return "FIXED" if result.changes else "SOUND", "good"
    return "IMPROVED" if result.changes and result.improved is not False else "NOT FIXED", "bad"


def headline(result: FixResult) -> str:
    name, changes = PurePath(result.candidate).name, counted(len(result.changes), "change")
    if not result.complete or result.failure:
        return f"The repair of {name} did not finish."
    if result.goal_met:
        outcome = (
            f"A copy of {name} with {changes} meets the goal" if result.changes else f"{name} meets the goal as it is"
        )
    elif result.model is None:
        outcome = f"{name} misses the goal, and fix can edit a model only if both files are ONNX"
    else:
        outcome = f"Even with {changes}, {name} misses the goal" if result.changes else f"No repair of {name} helped"
    finding = task_text.finding(result)
    verified = len(result.verifying_samples)
    caveat = f", measured on only {counted(verified, 'sample')}" if 0 < verified <= FEW_SAMPLES else ""
    return f"{outcome}: {finding}{caveat}." if finding else f"{outcome}{caveat}."


def goal(result: FixResult) -> str:
    wanted = result.goal
    parts = [
        *task_text.limits(result),
        wanted.min_top1 is not None and f"top-1 agreement at least {wanted.min_top1:.1%}",
        wanted.min_sqnr_db is not None and f"SQNR at least {wanted.min_sqnr_db:g} dB",
        wanted.max_size_bytes is not None and f"size at most {byte_size(wanted.max_size_bytes)}",
    ]
    limits = ", ".join(part for part in parts if part)
    return f"{limits}{limits and ', and '}bringup compare must pass"


def doubt(result: FixResult) -> str:
    """Where the goal is met on these samples, but they are too few to show that it holds on others."""
    side, least = result.after or result.before, result.goal.min_top1
    if not (result.goal_met and least and side and side.top1_interval) or side.identical:
        return ""
    low, verified = side.top1_interval[0], len(result.verifying_samples)
    if low >= least or verified <= FEW_SAMPLES:
        return ""
    return f"On other inputs, the agreement could be as low as {low:.0%}. More samples in --inputs would tell."


def next_step(result: FixResult) -> str:
    if result.goal_met or not result.after or result.after.variant == "unquantized":
        return ""
    if not (result.goal.max_size_bytes and result.before):
        return "With more samples in --inputs, the repair is chosen and measured more reliably."
    larger = f"{_LARGER * result.goal.max_size_bytes / result.before.size_bytes:.2f}x"
    command = follow_up(result, "--max-size", larger, without=["--max-size"]) or f"--max-size {larger}"
    return f"Allow a larger model, so that more layers can keep a higher precision: {command}"


def basis(result: FixResult) -> str:
    chosen, verified = len(result.choosing_samples), len(result.verifying_samples)
    samples = f"The repair was chosen on {counted(chosen, 'sample')}, and measured on {counted(verified, 'other')}."
    if result.choosing_samples == result.verifying_samples or not result.changes:
        samples = f"Measured on {counted(verified, 'sample')}."
    brackets = ["Brackets hold 95% intervals."] if verified > FEW_SAMPLES else []
    return " ".join([samples, *brackets, *task_text.counts(result)])


def speed(result: FixResult) -> str:
    if result.speed is None or result.speed.speedup is None:
        return ""
    bounds = " ({:.2f} to {:.2f})".format(*result.speed.interval) if result.speed.interval else ""
    outcome = _SPEEDS.get(result.speed.verdict, result.speed.verdict)
    finding = f"{outcome}: {result.speed.speedup:.2f} times the speed{bounds}."
    if any(map(_was_disturbed, task_text.sides(result).values())):
        return (
            f"In a noisy timing, the repaired model is {finding} Do not rely on these latencies: "
            "stop other work, and time both files with `bringup speedup`."
        )
    return f"The repaired model is {finding}"


def _was_disturbed(side: Standing) -> bool:
    bounds = side.latency_us.interval if side.latency_us else None
    return bounds is not None and bounds[1] > _NOISY * bounds[0]


def figures_table(result: FixResult) -> tuple[list[str], list[list[str]]]:
    known = task_text.sides(result)
    rows = list(task_text.figure_rows(result))
    taken = {row[0] for row in rows}  # an embedding's task has a cosine of its own
    rows += [[title, *map(cell, known.values())] for title, cell in _ROWS.items() if title not in taken]
    return ["", *(f"{title}>" for title in known)], [row for row in rows if set(row[1:]) - {"-"}]


def _top1(side: Standing) -> str:
    if side.top1_agreement is None or side.top1_interval is None:
        return "-"
    if any(0 < task.samples <= FEW_SAMPLES for task in side.tasks):
        return f"{side.top1_agreement:.1%}"
    return f"{side.top1_agreement:.1%} ({side.top1_interval[0]:.0%} to {side.top1_interval[1]:.0%})"


def _latency_interval(side: Standing) -> str:
    return duration_range(*side.latency_us.interval) if side.latency_us and side.latency_us.interval else "-"


_ROWS: dict[str, Callable[[Standing], str]] = {
    "top-1 agreement": _top1,
    "signal to noise (SQNR)": lambda side: (
        "identical" if side.identical else "-" if side.sqnr_db is None else f"{side.sqnr_db:.1f} dB"
    ),
    "cosine": lambda side: "-" if side.cosine is None else f"{side.cosine:.6f}",
    "latency": lambda side: duration(side.latency_us.median if side.latency_us else None),
    "latency, 95% interval": _latency_interval,
    "size": lambda side: byte_size(side.size_bytes),
    "precision": lambda side: stored_precision(side.variant, side.weight_bits),
}


def place(result: FixResult, nodes: Sequence[str], source: SourceLocation | None) -> tuple[str, str]:
    """Where a change is, by the names that `compare` gives the layers; and its nodes, where that name hides them."""
    if not nodes:
        return "The whole model", ""
    layers = _layers_holding(result, set(nodes))
    if len(layers) > 1:
        return compare_text.listed(layers, 3), ""
    lead, names = compare_text.lead(source, nodes), compare_text.listed(nodes, 3)
    return (lead, names) if lead else (names, "")


def _layers_holding(result: FixResult, nodes: set[str]) -> list[str]:
    if result.diagnosis is None:
        return []
    named = zip(result.diagnosis.layers, compare_text.layer_names(result.diagnosis), strict=True)
    return [name for layer, name in named if not nodes.isdisjoint(layer.nodes or [layer.reference])]


def changes_or_advice(result: FixResult) -> list[tuple[list[str], str, str, SourceLocation | None]]:
    """A result has changes or advice, never both."""
    if result.advice:
        return [(advice.nodes, advice.cause, advice.setting, advice.source) for advice in result.advice]
    return [(change.nodes, change.kind, change.description, change.source) for change in result.changes]
