"""What the terminal and the page both say about a comparison."""

from __future__ import annotations

import math
import shlex
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePath

from bringup.core.location import SourceLocation
from bringup.core.results.compare import (
    CASE_SCRIPT,
    LOSSES_ADD_UP,
    NOT_CHOSEN,
    CompareResult,
    Export,
    Layer,
    Side,
    Suspect,
)
from bringup.report.commands import follow_up
from bringup.report.compare import task_text
from bringup.report.text import counted, located, stored_precision

LOW_COVERAGE = 0.9

TONES = {"ok": "good", "suspect": "bad", "error": "bad", "inherited": "warn", "skipped": "quiet"}

_CAUSES = {
    "attribute": "an attribute differs",
    "shape": "the shapes first differ here",
    "weights": "the weights differ",
    "layout": "the axes or channels are in another order",
    "operator": "it computes a different operation",
    "clipping": "its quantisation range clips its values",
    "resolution": "it is rounded too coarsely",
    "overflow": "values overflow their type",
    "input": "the inputs differ",
    "kernel": "the runtime is at fault",
    "unknown": "the cause is not known",
}

_EXCUSES = {
    "preprocessing": "the device does its own preprocessing",
    "nonfinite_input": "NaN or Inf came from earlier layers",
    "driven_from_upstream": "the reference fails too on the same damaged input",
    "compensates": "the difference undoes an earlier one",
    "bias_correction": "the quantiser corrected the bias on purpose",
    "uncalibrated_input": "a range cannot be judged on random or already damaged inputs",
    "device_arithmetic": "the error is within a device's own rounding",
    "dead_channels": "only unused channels differ",
    "host_saturation": "only this CPU saturates",
    "survived_overflow": "the outputs survive the overflow",
    "minor_loss": "the effect on the outputs is small",
    "moved_work": "the converter moved work to a neighbour",
    "overwritten": "the reference's dump was overwritten there",
    "reused_buffer": "the device's dump was overwritten there",
}


def file_names(result: CompareResult) -> tuple[str, str]:
    """The reference's and the candidate's, as short as still tells them apart."""
    sides = (result.reference, result.candidate)
    if result.reference.path == result.candidate.path and result.reference.runtime != result.candidate.runtime:
        reference, candidate = (f"{PurePath(side.path).name} on {side.runtime}" for side in sides)
    else:
        reference, candidate = map(_short_name, sides)
    return (reference, candidate) if reference != candidate else (result.reference.path, result.candidate.path)


def _short_name(side: Side) -> str:
    """A device dump lies in folders such as 0/resnet/1/0, whose names say nothing alone."""
    name = PurePath(side.path).name
    return name if name.strip("0123456789.") else side.path


def verdict(result: CompareResult) -> tuple[str, str]:
    """One word, and its tone. A run that stopped early has passed nothing."""
    if not result.complete and not result.suspects and len(result.reasons) < 2:
        return "UNFINISHED", "warn"
    if result.verdict == "fail":
        return "FAIL", "bad"
    return "PASS", "warn" if coverage_warning(result) or _caveats(result) or export_caveats(result.export) else "good"


def headline(result: CompareResult) -> str:
    return " ".join([_finding(result), *export_caveats(result.export)])


def export_caveats(export: Export | None) -> list[str]:
    if export is None:
        return []
    outputs_only = f"Only {export.framework}'s outputs were used, and no layers, since {export.outputs_only}."
    return [outputs_only, *export.caveats] if export.outputs_only else export.caveats


def export_check(export: Export | None) -> str:
    if export is None or export.outputs_only:
        return ""
    closeness = "are equal to" if export.sqnr_db is None else f"have an SQNR of {export.sqnr_db:.0f} dB or more against"
    origin = "a cached" if export.cached else "a new"
    return (
        f"The layers are those of {origin} ONNX export, whose outputs {closeness} {export.framework}'s own "
        f"on {counted(export.samples, 'sample')}."
    )


def _finding(result: CompareResult) -> str:
    """With the first reason, where no suspect takes its place."""
    reference, candidate = file_names(result)
    if result.failure:
        return f"{candidate} could not be compared with {reference}."
    if result.export and result.export.at_fault:
        return f"{reference} is itself at fault, at {suspect_name(result, result.suspects[0])}."
    task = task_text.finding(result)
    subject = f"{candidate} {task}, and" if task else candidate
    if result.suspects:
        place = suspect_name(result, result.suspects[0])
        if LOSSES_ADD_UP in result.reasons:
            return f"{subject} loses too much accuracy to rounding, most of all at {place}."
        return f"{subject} departs from {reference} at {place}{_and_others(result)}."
    if result.verdict == "fail":
        finding = "was not shown to match" if _lacks_only_checks(result) else "does not match"
        return " ".join([f"{subject} {finding} {reference}.", *task_text.reasons(result)[:1]])
    if not result.complete:
        return f"{candidate} matches {reference} so far."
    caveats = _caveats(result)
    match = f"{candidate} matches {reference} {_how_closely(result)}{', but ' * bool(caveats)}{', and '.join(caveats)}."
    return f"{match} It {task}." if task else match


def lead(source: SourceLocation | None, nodes: Sequence[str]) -> str:
    """The module and line that go before the nodes' names. Nothing where those already spell the module."""
    return "" if source and not source.file and any("/" in name for name in nodes) else located(source)


def layer_lead(layer: Layer) -> str:
    return lead(layer.source, [*layer.nodes, *layer.candidate_nodes])


def suspect_name(result: CompareResult, suspect: Suspect) -> str:
    return suspect_lead(result, suspect) or listed(suspect.nodes[:1])


def suspect_lead(result: CompareResult, suspect: Suspect) -> str:
    """What says more than its nodes' names. Those of a faulty input are its readers, which belong to another layer."""
    if suspect.layer is not None and suspect.layer < len(result.layers) and result.layers[suspect.layer].op == "input":
        return f"the input {result.layers[suspect.layer].reference!r}"
    return lead(suspect.source, suspect.nodes)


def other_nodes(result: CompareResult, suspect: Suspect, shown: int = 4) -> str:
    """Those that its name does not give."""
    if suspect_lead(result, suspect):
        return f"at {listed(suspect.nodes, shown)}"
    return f"with {listed(suspect.nodes[1:], shown - 1)}" if suspect.nodes[1:] else ""


def cause(suspect: Suspect) -> str:
    return "its weights are rounded too coarsely" if suspect.weight_scales else _CAUSES[suspect.cause]


def layer_names(result: CompareResult) -> list[str]:
    """For every table. A suspect keeps the name that the verdict gives it."""
    names = [layer_lead(layer) or next(iter(layer.nodes), layer.reference) for layer in result.layers]
    for suspect in reversed(result.suspects):
        if suspect.layer in range(len(names)) and suspect.layer is not None and suspect.nodes:
            names[suspect.layer] = suspect_name(result, suspect)
    return names


def further_reasons(result: CompareResult) -> list[str]:
    """Those that the headline does not give."""
    return task_text.reasons(result)[0 if result.failure or result.suspects else 1 :]


def advice(result: CompareResult) -> str:
    """On how to take the verdict."""
    return task_text.fitting_task(result) or task_text.limits_of_a_pass(result) or _partial_advice(result)


def _partial_advice(result: CompareResult) -> str:
    lacking = any(
        not output.checked and not output.candidate for output in result.outputs if output.reason != NOT_CHOSEN
    )
    if result.verdict == "pass" or result.failure or not lacking or "min_coverage" in result.limits:
        return ""
    present = [word for output in result.outputs if output.checked for word in ("--outputs", output.name)]
    if present and (command := follow_up(result, *present, without=["--outputs"])):
        return f"If the candidate is partial on purpose, judge only the outputs that it has: {command}"
    if any(output.reason == NOT_CHOSEN for output in result.outputs):
        return "If it is partial on purpose, name in --outputs only what the candidate has."
    covered = math.floor(result.coverage * 100) / 100
    return f"If it is partial on purpose, choose what to judge with --outputs, or add --min-coverage {covered:g}."


def _lacks_only_checks(result: CompareResult) -> bool:
    at_fault = any(output.checked and output.reason for output in result.outputs)
    all_checked = all(output.checked for output in result.outputs) and not any(task.unmeasured for task in result.tasks)
    return not at_fault and not (result.complete and all_checked)


def _how_closely(result: CompareResult) -> str:
    compared = [layer for layer in result.layers if layer.status != "skipped"]
    changed_labels = any(output.top1_agreement not in (None, 1) for output in result.outputs)
    export_differs = result.export is not None and result.export.sqnr_db is not None
    if changed_labels or export_differs or any(layer.outcome != "identical" for layer in compared):
        return "as closely as its precision allows"
    return "in all that was compared" if result.coverage < 1 or _caveats(result) else "exactly"


def _caveats(result: CompareResult) -> list[str]:
    """What a pass leaves open."""
    unchecked = [output.name for output in result.outputs if not output.checked]
    untried = sum(difference.exercised is False for difference in result.differences)
    caveats = [
        unchecked and f"{counted(len(unchecked), 'output')} went unchecked ({listed(unchecked, 3)})",
        untried and f"the samples did not exercise {counted(untried, 'difference')} between the files",
        *task_text.unchecked(result),
    ]
    return [caveat for caveat in caveats if isinstance(caveat, str)]


def difference_lines(result: CompareResult) -> list[str]:
    """Those that the samples did not exercise first, since nothing else reports them."""
    remarks = {False: " The samples did not exercise it.", True: "", None: ""}
    return [
        f"{listed(one.nodes) + ': ' if one.nodes else ''}{one.what.rstrip('.')}.{remarks[one.exercised]}"
        for one in sorted(result.differences, key=lambda difference: difference.exercised is not False)
    ]


def excused(result: CompareResult) -> str:
    """The layers whose findings a rule overruled, by rule."""
    by_rule: dict[str, list[str]] = {}
    for layer, name in zip(result.layers, layer_names(result), strict=True):
        if layer.excused_by:
            by_rule.setdefault(layer.excused_by, []).append(name)
    return "; ".join(f"{listed(names, 2)}, since {_EXCUSES.get(rule, rule)}" for rule, names in by_rule.items())


def _and_others(result: CompareResult) -> str:
    return f" and {counted(len(result.suspects) - 1, 'other layer')}" if len(result.suspects) > 1 else ""


def coverage_warning(result: CompareResult) -> str:
    if not result.layers or result.coverage >= LOW_COVERAGE:
        return ""
    mapped = any(source.role == "map" for source in result.sources)
    advice = (
        ""
        if mapped or not all(output.checked for output in result.outputs)
        else " To pair the rest, give a CSV of name pairs with --map."
    )
    return f"Only {share(result.coverage)} of the reference's nodes were checked.{advice}"


def scope(result: CompareResult) -> str:
    """What was compared."""
    if not result.layers:
        return ""
    statuses = Counter[str](layer.status for layer in result.layers)
    totals = ", ".join(f"{statuses[status]:,} {status}" for status in TONES if statuses[status])
    return (
        f"{counted(len(result.layers), 'layer')} ({totals}) on {counted(result.samples, 'sample')}, "
        f"covering {share(result.coverage)} of the reference's nodes."
    )


def described(side: Side) -> str:
    precision = stored_precision(side.variant, side.weight_bits)
    details = ", ".join(filter(None, [side.format, precision, side.runtime and f"on {side.runtime}"]))
    return f"{side.path} ({details})" if details else side.path


def limits(result: CompareResult) -> str:
    return " ".join(f"--{name.replace('_', '-')} {value}" for name, value in result.limits.items())


def legend(result: CompareResult) -> str:
    sqnr = "SQNR is signal-to-quantisation-noise ratio in dB; higher is better."
    if result.method == "own-error":
        return f"{sqnr} Layer: this layer alone; expected: from rounding alone; total: with all layers before it."
    return f"{sqnr} Layers could not be run alone, so each must reach the least that its inputs' SQNR explains."


def effect(suspect: Suspect) -> str:
    if suspect.output_error_share is None:
        return ""
    if suspect.output_error_share <= 0:
        return "Putting only this layer right would not reduce the output's error."
    return f"Putting it right would remove {share(suspect.output_error_share)} of the output's error."


def ranking(result: CompareResult) -> str:
    """Explains an order of suspects that their shares of the output error do not."""
    shares = [round(one.output_error_share, 2) for one in result.suspects if one.output_error_share is not None]
    has_sound_layer = any(one.layer is not None and not result.layers[one.layer].reason for one in result.suspects)
    if not has_sound_layer or shares == sorted(shares, reverse=True):
        return ""
    return "The order is by the harm that each layer does alone. What a repair removes depends on the others too."


def extraction(result: CompareResult) -> str:
    case = result.extracted
    if case is None or case.folder is None:
        return case.summary if case else ""
    return f"{case.summary} Run it with: python {shlex.quote(str(PurePath(case.folder, CASE_SCRIPT)))}"


def share_legend(result: CompareResult) -> list[str]:
    """What the shares of a module mean, for those that were measured."""
    sentences = []
    if any(layer.error_share is not None for layer in result.layers):
        sentences.append(
            "own error: its share of the error that all layers add, each measured against its own output. "
            "That is not its effect on the model's outputs, since later layers can magnify or damp an error."
        )
    if any(layer.time_share is not None for layer in result.layers):
        return [*sentences, "time: its share of the layers' times in the candidate, from the runtime's profiler."]
    return [*sentences, "For shares of the time, use --layer-times."] if result.candidate.runtime else sentences


def listed(names: Sequence[str], shown: int = 4) -> str:
    more = f" and {len(names) - shown:,} more" if len(names) > shown else ""
    return ", ".join(names[:shown]) + more or "an unnamed node"


def share(fraction: float) -> str:
    """Never 100% for a part, nor 0% for something."""
    return "over 99%" if 0.995 <= fraction < 1 else "under 1%" if 0 < fraction <= 0.005 else f"{fraction:.0%}"
