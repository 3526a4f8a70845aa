"""A merged decoder is one `If`, with a model for the prompt in one branch and a model for the steps in the other.

Its outputs and its task are judged on the file as it is. Its layers are judged in each branch, as a model of its own.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from msgspec import structs

from bringup.accuracy import precision as precisions
from bringup.core.results.compare import LOSSES_ADD_UP, CompareResult
from bringup.core.tensor import Feeds
from bringup.formats.registry import model_format
from bringup.graph.branching import branching_node
from bringup.jobs.compare.comparison import Comparison
from bringup.jobs.compare.request import CompareRequest
from bringup.jobs.compare.signatures import appended
from bringup.jobs.compare.sources import Source, open_branch

MOST_RUNS = 4  # of each branch

_SWITCH = "use_cache_branch"
_TITLES = {False: "prompt", True: "step"}


def is_merged(comparison: Comparison) -> bool:
    return _is_merged(comparison.sides.reference) and _is_merged(comparison.sides.candidate)


def _is_merged(side: Source) -> bool:
    format, node = side.model and model_format(side.format), branching_node(side.graph)
    return bool(format and format.inline_branch and node and node.inputs[0] == _SWITCH)


def compare_merged(
    comparison: Comparison,
    compare_whole: Callable[[Comparison], CompareResult],
    compare: Callable[[CompareRequest], CompareResult],
) -> CompareResult:
    request = comparison.request
    branches = {
        _TITLES[condition]: compare(_branch_request(comparison, condition, runs))
        for condition, runs in _runs_by_branch(comparison).items()
    }
    # The types inside the `If` do not show from outside it.
    inside = {layer.precision for branch in branches.values() for layer in branch.layers}
    coarsest = precisions.coarsest([precisions.FLOAT32, *(one for one in precisions.NAMED if one.name in inside)])
    whole = compare_whole(replace(comparison, request=replace(request, precision=request.precision or coarsest)))
    return whole if whole.failure else _joined(whole, branches)


def _runs_by_branch(comparison: Comparison) -> dict[bool, list[Feeds]]:
    """The reference's inputs in the first few runs that take each."""
    runs: dict[bool, list[Feeds]] = {}
    for index in range(comparison.sample_count):
        feeds, _ = comparison.feeds(index)
        kept = runs.setdefault(bool(feeds[_SWITCH].any()), [])
        kept += [feeds] if len(kept) < MOST_RUNS else []
        if sum(map(len, runs.values())) == 2 * MOST_RUNS:
            break
    return runs


def _branch_request(comparison: Comparison, condition: bool, runs: Sequence[Feeds]) -> CompareRequest:
    request, model = comparison.request, comparison.sides.reference.model
    assert model
    taken = open_branch(model, condition).graph.inputs
    return CompareRequest(
        replace(request.reference, branch=condition),
        replace(request.candidate, branch=condition),
        inputs=[{name: feeds[name] for name in taken} for feeds in runs],
        run_options=request.run_options,
        precision=request.precision,
        metrics=request.metrics,
        task="generation",
        layer_times=False,
        max_memory=request.max_memory,
        staging=request.staging,
    )


def _joined(whole: CompareResult, branches: Mapping[str, CompareResult]) -> CompareResult:
    """Losses that add up in one branch's few runs count only if the whole fails."""
    blaming = [
        title for title, one in branches.items() if one.suspects and (whole.reasons or LOSSES_ADD_UP not in one.reasons)
    ]
    result = whole if whole.reasons and not blaming else _without_own_errors(whole)
    for title, branch in branches.items():
        part = branch if title in blaming else _without_suspects(branch)
        suspects = [structs.replace(one, evidence=f"In the {title} branch: {one.evidence}") for one in part.suspects]
        note = f"The layers of the {title} branch were judged on its first {branch.samples} run(s)."
        result = appended(
            result, structs.replace(part, suspects=suspects, reasons=[], tasks=[], outputs=[], notes=[note])
        )
    reasons = [
        reason
        for reason in whole.reasons
        if reason != LOSSES_ADD_UP or all(LOSSES_ADD_UP in branches[title].reasons for title in blaming)
    ]
    verdict = "fail" if reasons or result.suspects or result.failure else "pass"
    return structs.replace(
        result, verdict=verdict, reasons=reasons, inputs=whole.inputs, sample_names=whole.sample_names
    )


def _without_own_errors(whole: CompareResult) -> CompareResult:
    """The `If` node's own error is a whole model's, so it is dropped: the layers inside it are judged instead."""
    cleared = _without_suspects(whole)
    layers = [structs.replace(one, own_sqnr_db=None, expected_sqnr_db=None) for one in cleared.layers]
    return structs.replace(cleared, layers=layers)


def _without_suspects(result: CompareResult) -> CompareResult:
    layers = [
        structs.replace(one, status="ok", reason=None) if one.status == "suspect" else one for one in result.layers
    ]
    return structs.replace(result, suspects=[], layers=layers)
