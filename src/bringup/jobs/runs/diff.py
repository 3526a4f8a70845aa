"""How two results differ: in what they say, and in how they were made."""

from __future__ import annotations

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec.structs import asdict

from bringup.core.errors import InputError
from bringup.core.results.base import Result
from bringup.core.results.bench import LayerTime
from bringup.core.results.replay import Agreement, AnswerPair, Difference, LayerChange, SetupChange
from bringup.core.results.speedup import SpeedupResult
from bringup.jobs.runs.answers import MeasuredAnswer, answers
from bringup.jobs.runs.identity import identity, likeness
from bringup.measure.unpaired import MARGIN, judge_unpaired
from bringup.results.provenance import without_options

LEAST_LAYER_SHARE = 0.01  # of all layers' time: a smaller loss is noise, whatever it is to its own layer


def diff(before: Result, after: Result) -> Difference:
    if before.kind != after.kind:
        raise InputError(f"a {before.kind} result and a {after.kind} result cannot be compared", remedy=_ONE_KIND)
    old, new = answers(before), answers(after)
    finished = before.complete and after.complete
    pairs = [_pair(question, old.get(question), new.get(question), finished) for question in old | new]
    agreements = {pair.agreement for pair in pairs}
    old_setup, new_setup = _setup(before), _setup(after)
    alike = likeness(before, after)
    return Difference(
        agreement="differs" if "differs" in agreements else "undecided" if "undecided" in agreements else "agrees",
        answers=pairs,
        setup=[
            SetupChange(what=what, before=old_setup.get(what), after=new_setup.get(what))
            for what in old_setup | new_setup
            if old_setup.get(what) != new_setup.get(what)
        ],
        unlike=alike.unlike,
        unchecked=alike.unchecked,
        slower_layers=_slower_layers(old, new),
    )


_ONE_KIND = "name two results of one command"


def _pair(question: str, old: MeasuredAnswer | None, new: MeasuredAnswer | None, finished: bool) -> AnswerPair:
    agreement: Agreement = "differs" if finished else "undecided"
    timing = None
    if old and new:
        verdicts = {old.answer.verdict, new.answer.verdict}
        if "inconclusive" in verdicts and not verdicts & {"failed", "wrong-output"}:
            agreement = "undecided"  # no claim was made, so none can be confirmed or refuted
        else:
            agreement = "agrees" if len(verdicts) == 1 else "differs"
        if old.samples_us and new.samples_us:
            timing = judge_unpaired(old.samples_us, new.samples_us).verdict
    before, after = (measured.answer if measured else None for measured in (old, new))
    return AnswerPair(question=question, before=before, after=after, agreement=agreement, timing=timing)


def _slower_layers(old: dict[str, MeasuredAnswer], new: dict[str, MeasuredAnswer]) -> list[LayerChange]:
    pairs = [(old[question], new[question]) for question in new if question in old]
    if len(old) == len(new) == 1:  # the same model on two runtimes
        pairs = list(zip(old.values(), new.values(), strict=True))
    changes = [
        change for before, after in pairs for change in _layer_changes(after.question, before.layers, after.layers)
    ]
    return sorted(changes, key=lambda change: (change.unit, (change.before or 0) - change.after))


def _layer_changes(question: str, before: Sequence[LayerTime], after: Sequence[LayerTime]) -> Iterator[LayerChange]:
    ops = {layer.name: layer.op for layer in after}
    for unit in ("us", "cycles"):
        old, new = _costs(before, unit), _costs(after, unit)
        least = LEAST_LAYER_SHARE * sum(new.values())
        for name, cost in new.items() if old else ():
            if cost - old.get(name, 0) > max(least, MARGIN * old.get(name, 0)):
                yield LayerChange(
                    question=question, name=name, op=ops[name], before=old.get(name), after=cost, unit=unit
                )


def _costs(layers: Sequence[LayerTime], unit: str) -> dict[str, float]:
    costs: dict[str, float] = {}
    for layer in layers:
        if (cost := layer.time_us if unit == "us" else layer.cycles) is not None:
            costs[layer.name] = costs.get(layer.name, 0) + cost
    return costs


def _setup(result: Result) -> dict[str, str]:
    facts: dict[str, object] = {f"version of {name}": version for name, version in result.versions.items()}
    facts |= {f"target {name}": value for name, value in (asdict(result.target) if result.target else {}).items()}
    seen: Counter[str] = Counter()
    for source in result.sources:
        seen[source.role] += 1
        state = f"SHA-256 {source.sha256[:16]}" if source.sha256 else f"{source.size_bytes:,} bytes, {source.modified}"
        facts[source.role + (f" {seen[source.role]}" if seen[source.role] > 1 else "")] = state
    if isinstance(result, SpeedupResult):
        settings = asdict(result.experiment).items()
        facts |= {f"setting {name}": value for name, value in settings if name not in ("seed", "directory", "target")}
        facts |= {f"code of {one.name}": one.code_sha256[:16] for one in result.variants if one.code_sha256}
    else:
        facts |= {f"setting {name}": value for name, value in identity(result).settings.items()}
        words = without_options(result.command, "-o", "--output", "--json", "--target", "--extract")
        facts["command"] = shlex.join(words)
    return {
        what: " ".join(map(str, value)) if isinstance(value, list) else str(value)
        for what, value in facts.items()
        if value not in (None, "", [], {})
    }
