"""The figures and sentences that the terminal and the page both show."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from bringup.core.results.bench import (
    DOUBTFUL_RANKING,
    PHASES,
    ROUGH_LAYERS,
    BenchResult,
    BenchRun,
    Conditions,
    LayerTime,
)
from bringup.report.text import counted, duration, duration_range

TONES = {"ok": "good", "partial": "warn", "unavailable": "quiet", "fallback": "bad", "wrong": "bad", "fail": "bad"}
OUTCOMES = {
    "partial": "ran partly on the CPU",
    "unavailable": "could not be tried",
    "fallback": "fell back to the CPU",
    "wrong": "gave wrong outputs",
    "fail": "failed",
}

_BETWEEN_LAYERS = (
    "the step to the next layer, the profiler's own records, and fractions of a microsecond",
    "the calls to the device, its queueing and synchronising, and its work between layers",
)


class Share(NamedTuple):
    name: str
    amount: float
    fraction: float
    layer: LayerTime | None = None
    members: int = 1


def titles(result: BenchResult) -> list[str]:
    """A name for each run that no other has."""
    several = len({run.target for run in result.runs}) > 1
    seen: Counter[str] = Counter()
    names = []
    for run in result.runs:
        name = run.title + (f" on {run.target}" if several else "") + (" (simulated)" if run.simulated else "")
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name} #{seen[name]}")
    return names


def outcome(result: BenchResult) -> str:
    """To follow the model's name. Only a run that is `ok` on a real device speaks for its latency."""
    runs = zip(titles(result), result.runs, strict=True)
    sound = {title: run.latency_us for title, run in runs if run.status == "ok" and not run.simulated}
    times = sorted((latency.typical, title) for title, latency in sound.items() if latency and latency.typical)
    clauses = []
    if times:
        (least, quickest), (most, _) = times[0], times[-1]
        span = f"{duration_range(least, most)} per inference; the quickest is {quickest}"
        clauses.append(f"{duration(least)} per inference" if least == most else span)
    for status, words in OUTCOMES.items():
        names = [title for title, run in zip(titles(result), result.runs, strict=True) if run.status == status]
        if names:
            clauses.append(f"{names[0] if len(names) == 1 else counted(len(names), 'setting')} {words}")
    return f": {'; '.join(clauses)}." if clauses else ""


def layer_warnings(run: BenchRun) -> list[str]:
    """They stand beside the layers. The verdict has `layer_caveat` for all of them."""
    return [warning for warning in run.warnings if warning.startswith((ROUGH_LAYERS, DOUBTFUL_RANKING))]


def latency_warnings(run: BenchRun) -> list[str]:
    return [warning for warning in run.warnings if warning not in layer_warnings(run)]


def layer_caveat(result: BenchResult) -> str:
    rough = sum(bool(layer_warnings(run)) for run in result.runs)
    which = f" in {rough} of {len(result.runs)} settings" if rough < len(result.runs) else ""
    return f"layer times are rough{which}, so rely only on large differences between layers" if rough else ""


def phase_names(result: BenchResult) -> list[str]:
    present = dict.fromkeys(name for run in result.runs for name in run.phases)
    return [name for name in PHASES if name in present] + [name for name in present if name not in PHASES]


def layer_shares(run: BenchRun, *, cycles: bool = False) -> list[Share]:
    """Slowest first. Times are shares of the profiled total, and cycles of their own sum."""
    amounts = [(layer, layer.cycles if cycles else layer.time_us) for layer in run.layers]
    known = sorted(((layer, amount) for layer, amount in amounts if amount is not None), key=lambda pair: -pair[1])
    whole = max((0 if cycles else run.profiled_total_us) or 0, sum(amount for _, amount in known)) or 1
    return [Share(layer.name, amount, amount / whole, layer) for layer, amount in known]


def slowest_layer(run: BenchRun) -> str:
    shares, of = layer_shares(run), "profiled time"
    if not shares:
        shares, of = layer_shares(run, cycles=True), "cycles"
    return f"The slowest layer is {shares[0].name}, with {shares[0].fraction:.1%} of the {of}." if shares else ""


def operator_shares(run: BenchRun, *, cycles: bool = False) -> list[Share]:
    groups: dict[str, list[Share]] = {}
    for share in layer_shares(run, cycles=cycles):
        if share.layer and share.layer.op:
            groups.setdefault(share.layer.op, []).append(share)
    summed = (
        Share(op, sum(share.amount for share in shares), sum(share.fraction for share in shares), members=len(shares))
        for op, shares in groups.items()
    )
    return sorted(summed, key=lambda share: -share.amount)


def phase(run: BenchRun, name: str) -> str:
    """A vendor's tool prints 0 for a phase that its device does not have."""
    return "not applicable" if run.phases.get(name) == 0 else duration(run.phases.get(name))


def interval(run: BenchRun) -> str:
    bounds = run.latency_us and run.latency_us.interval
    return duration_range(*bounds) if bounds else "-"


def placement(run: BenchRun) -> str:
    return ", ".join(f"{count} {device.upper()}" for device, count in run.placement.items()) or "-"


def energy(microjoules: float | None) -> str:
    if microjoules is None:
        return "-"
    unit, size = next(((unit, size) for unit, size in (("J", 1e6), ("mJ", 1e3)) if microjoules >= size), ("uJ", 1))
    return f"{microjoules / size:.4g} {unit}"


def rate(per_second: float | None) -> str:
    return "-" if per_second is None else f"{per_second:,.0f}" if per_second >= 1000 else f"{per_second:.4g}"


def gate(result: BenchResult) -> list[tuple[str, str]]:
    """A tone and a sentence for each run that fails `--max-latency`, or one for all if none does."""
    if result.max_latency_us is None:
        return []
    limit, failed = duration(result.max_latency_us), []
    for title, run in zip(titles(result), result.runs, strict=True):
        latency = run.latency_us.typical if run.latency_us and not run.simulated else None
        if not run.within_max_latency:
            finding = f"took {duration(latency)}, above" if latency else "has no device time to compare with"
            failed.append(("bad", f"{title} {finding} the limit of {limit}"))
    return failed or [("good", f"every latency is within the limit of {limit}")]


def order_of_runs(result: BenchResult) -> str:
    if result.interleaved:
        return "The settings were interleaved, so changes in the machine's load affected them all alike."
    return "Not all settings were interleaved, so a small difference may come from changes in the machine's load."


def generation(run: BenchRun) -> str:
    if (found := run.generation) is None:
        return ""
    return (
        f"the first token after a {found.prompt_tokens:,}-token prompt took {duration(found.first_token_us)}, and "
        f"the next {found.steps:,} came at {rate(found.tokens_per_s)} a second "
        f"(medians of {counted(found.repeats, 'repeat')}). The latency and the layers are those of reading the prompt"
    )


def energy_source(run: BenchRun) -> str:
    if run.energy_uj is None or not run.throughput_per_s:
        return ""
    watts, sensors = run.energy_uj * run.throughput_per_s / 1e6, len(run.energy_by_sensor_uj)
    chosen = f", the largest of {sensors} readings" if sensors > 1 else ""
    return (
        f"{energy(run.energy_uj)} per inference at {watts:.3g} W, idle power included, "
        f"measured by {run.energy_sensor}{chosen}"
    )


def time_accounting(run: BenchRun) -> list[str]:
    if run.profiled_total_us is None or run.unattributed_us is None:
        return []
    layers, rest = run.profiled_total_us - run.unattributed_us, run.unattributed_us
    stalls = ", without outliers" * any(layer.spread_us for layer in run.layers)
    parts = f"{duration(layers)} in layers and {duration(rest)} unattributed"
    if rest < 0:
        parts = f"{duration(-rest)} less than the sum of its layers"
    sentences = [f"A profiled inference takes {duration(run.profiled_total_us)} on average{stalls}: {parts}."]
    if run.between_layers_us is not None and run.handling_us is not None:
        sentences += _gaps(layers, run.between_layers_us, run.handling_us, run.device)
    elif run.unattributed_reason:
        sentences.append(f"Unattributed time is {run.unattributed_reason.rstrip('.')}.")
    latency = run.latency_us and run.latency_us.typical
    if run.profiling_cost_us is not None and latency and run.concurrency == 1:
        sentences.append(
            f"The layers sum to {layers / latency:.0%} of the latency, {duration(latency)}, "
            "which was measured with the profiler off."
        )
    return sentences


def _gaps(layers: float, between: float, handling: float, device: str) -> list[str]:
    forward = layers + between
    if between < 0:
        first = f"exceed forward_propagate ({duration(forward)}) by {duration(-between)}: they overlap"
    else:
        first = (
            f"fall {duration(between)} ({between / forward:.1%}) short of forward_propagate ({duration(forward)}): "
            f"a layer's time is only its own kernel's, and leaves out {_BETWEEN_LAYERS[device != 'cpu']}"
        )
    return [
        f"The layers {first}.",
        f"total_inference takes another {duration(handling)} ({handling / (forward + handling):.1%}) for "
        "checking, copying and converting the inputs, and handing the outputs back.",
    ]


def conditions(run: BenchRun) -> str:
    """The hottest sensor and the fastest clock, before and after."""
    before, after = run.before or Conditions(), run.after or Conditions()
    parts = [
        f"{name} {max(first.values()):.0f} to {max(last.values()):.0f} {unit}"
        for name, unit, first, last in (
            ("temperature", "°C", before.temperatures_c, after.temperatures_c),
            ("clock", "MHz", before.clocks_mhz, after.clocks_mhz),
        )
        if first and last
    ]
    return ", ".join(parts)
