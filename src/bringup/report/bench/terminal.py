from __future__ import annotations

from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

from bringup.core.results.bench import PHASES, BenchResult, BenchRun, Latency, Moment
from bringup.report.bench import text
from bringup.report.terminal import say, say_verdict, styled, table, whole
from bringup.report.text import byte_size, counted, duration

SHOWN_LAYERS = 8
SHOWN_OPERATORS = 5
SHOWN_MOMENTS = 10
REMARKS = 3  # failures and warnings in the answer
DETAILED_RUNS = 3  # with more, phases and layers are left to the report


def show(result: BenchResult, console: Console) -> None:
    shapes = ", ".join(f"{name} {shape}" for name, shape in result.input_shapes.items())
    where = ", ".join(dict.fromkeys(run.target for run in result.runs))
    say_verdict(console, whole(result.model, "bold"), f" on {where}" if where else "", text.outcome(result))
    if shapes:
        say(console, styled(f"Input shapes: {shapes}", "quiet"))
    runs = dict(zip(text.titles(result), result.runs, strict=True))
    swept = any(run.setting for run in result.runs)
    _show_latencies(runs, _columns(result.runs, swept), console)
    if swept:
        say(console, styled(text.order_of_runs(result), "quiet"))
    console.print()
    if len(runs) == 1 and (slowest := text.slowest_layer(result.runs[0])):
        say(console, slowest)
    for tone, sentence in text.gate(result):
        say(console, styled("--max-latency: ", tone), sentence)
    remarks = _remarks(runs)
    _show_remarks(remarks[:REMARKS], console)
    if remarks[REMARKS:]:
        say(console, styled(f"These are the first {REMARKS} of {len(remarks)} failures and warnings.", "quiet"))
    if caveat := text.layer_caveat(result):
        say(console, styled("warning: ", "warn"), caveat)


def show_details(result: BenchResult, console: Console) -> None:
    runs = dict(zip(text.titles(result), result.runs, strict=True))
    if len(runs) > DETAILED_RUNS:
        _show_briefly(runs, console)
    else:
        _show_phases(result, {title: run for title, run in runs.items() if run.phases}, console)
        for title, run in runs.items():
            _show_layers(title, run, console, alone=len(runs) == 1)
    for title, run in runs.items():
        _show_timeline(title, run, console)
    console.print()
    for title, run in runs.items():
        for reading in filter(None, (text.conditions(run), text.energy_source(run), text.generation(run))):
            say(console, styled(f"{title}: {reading}", "quiet"))
    _show_remarks(_remarks(runs)[REMARKS:], console)


def _columns(runs: Sequence[BenchRun], swept: bool) -> list[str]:
    filled = {name for run in runs for name, cell in _latency_cells(run).items() if cell != "-"}
    has_median = any(run.latency_us and run.latency_us.median is not None for run in runs)
    shown = {
        "per second": any(run.concurrency > 1 or run.timeline for run in runs),
        **{name: name in filled for name in ("first token", "tokens/s", "energy", "type")},
        "runs": True,
        "nodes": not swept or any(run.device != "cpu" for run in runs),
        "model memory": "model memory" in filled,
        "peak memory": not swept or "model memory" not in filled,
    }
    statistics = ["median", "95% interval", "p90", "p99"] if has_median else ["mean", "min", "max"]
    return [*statistics, *filter(shown.get, shown)]


def _show_latencies(runs: dict[str, BenchRun], columns: list[str], console: Console) -> None:
    optional = ("p90", "nodes", "runs", *["peak memory"] * ("model memory" in columns), "p99", "95% interval")
    drawn = table("runtime", "status", *(f"{name}>" for name in columns), optional=optional)
    for title, run in runs.items():
        cells = _latency_cells(run)
        figures = [styled(cells[name], "bold" if name == columns[0] else "") for name in columns]
        drawn.add_row(styled(title), styled(run.status, text.TONES[run.status]), *figures)
    console.print()
    console.print(drawn)


def _show_briefly(runs: dict[str, BenchRun], console: Console) -> None:
    drawn = table("runtime", "init>", "first inference>", "slowest layer", "share>")
    for title, run in runs.items():
        slowest = [(top.name, f"{top.fraction:.1%}") for top in text.layer_shares(run)[:1]] or [("-", "-")]
        drawn.add_row(*map(styled, (title, text.phase(run, "init"), text.phase(run, "first_inference"), *slowest[0])))
    console.print()
    console.print(drawn)


def _show_timeline(title: str, run: BenchRun, console: Console) -> None:
    if not run.timeline:
        return
    last = len(run.timeline) - 1
    moments = [
        run.timeline[place] for place in sorted({last * step // SHOWN_MOMENTS for step in range(SHOWN_MOMENTS + 1)})
    ]
    rows = list(map(_moment_cells, moments))
    columns = [name for name in rows[0] if any(row[name] != "-" for row in rows)]
    drawn = table(f"over time: {title}>", *(f"{name}>" for name in columns))
    for moment, row in zip(moments, rows, strict=True):
        drawn.add_row(styled(f"{moment.time_s:.1f} s"), *(styled(row[name]) for name in columns))
    console.print()
    console.print(drawn)
    if missing := [
        what for what, name in (("temperature", "hottest"), ("clock", "fastest CPU")) if name not in columns
    ]:
        say(console, styled(f"The target reports no {' and no '.join(missing)}.", "quiet"))


def _moment_cells(moment: Moment) -> dict[str, str]:
    clocks = [clock for name, clock in moment.clocks_mhz.items() if name.startswith("cpu")]
    return {
        "median": duration(moment.latency_us),
        "per second": text.rate(moment.throughput_per_s),
        "hottest": f"{max(moment.temperatures_c.values()):.0f} °C" if moment.temperatures_c else "-",
        "fastest CPU": f"{max(clocks):.0f} MHz" if clocks else "-",
        "power": f"{moment.power_w:.3g} W" if moment.power_w else "-",
    }


def _latency_cells(run: BenchRun) -> dict[str, str]:
    latency = run.latency_us or Latency()
    cells = {name: duration(getattr(latency, name)) for name in ("median", "mean", "min", "max", "p90", "p99")}
    if latency.median is None and latency.mean is not None:  # a vendor's tool may give nothing else
        cells["median"] = f"mean {cells['mean']}"
    cells |= {"95% interval": text.interval(run), "runs": str(latency.count or "-")}
    cells |= {
        "type": run.compute_type or "-",
        "nodes": text.placement(run),
        "peak memory": byte_size(run.peak_memory_bytes),
    }
    cells |= {"per second": text.rate(run.throughput_per_s), "energy": text.energy(run.energy_uj)}
    cells["first token"] = duration(run.generation.first_token_us if run.generation else None)
    cells["tokens/s"] = text.rate(run.generation.tokens_per_s if run.generation else None)
    return cells | {"model memory": byte_size(run.model_memory_bytes)}


def _show_phases(result: BenchResult, runs: dict[str, BenchRun], console: Console) -> None:
    if not runs:
        return
    names, beside = text.phase_names(result), len(runs) == 1
    drawn = table("phase", *(f"{title}>" for title in runs), *(["meaning"] if beside else []))
    for name in names:
        meaning = [styled(PHASES.get(name, ""), "quiet")] if beside else []
        drawn.add_row(styled(name), *(styled(text.phase(run, name)) for run in runs.values()), *meaning)
    console.print()
    console.print(drawn)
    if not beside:
        say(console, styled("Some phases contain others. The report explains each.", "quiet"))


def _show_layers(title: str, run: BenchRun, console: Console, *, alone: bool) -> None:
    """Beside other runs, fewer layers are listed, and how their times add up is left to the report."""
    for cycles in (False, True):
        shares = text.layer_shares(run, cycles=cycles)
        if not shares:
            continue
        drawn = table(
            f"slowest of {counted(len(shares), 'layer')}: {title}",
            "operator",
            "device",
            "cycles>" if cycles else "time>",
            "share>",
        )
        for name, amount, fraction, layer, _ in shares[: SHOWN_LAYERS if alone else SHOWN_LAYERS // 2]:
            assert layer
            figure = f"{amount:,.0f}" if cycles else duration(amount)
            drawn.add_row(*map(styled, (name, layer.op, layer.device, figure, f"{fraction:.1%}")))
        console.print()
        console.print(drawn)
        if operators := text.operator_shares(run, cycles=cycles)[:SHOWN_OPERATORS]:
            say(console, "By operator: ", ", ".join(f"{share.name} {share.fraction:.1%}" for share in operators))
        if cycles:
            say(console, styled("Operators overlap on the device, so cycles do not convert to time.", "quiet"))
        for sentence in text.time_accounting(run) if alone and not cycles else ():
            say(console, styled(sentence, "quiet"))
    for warning in text.layer_warnings(run) if alone else ():
        say(console, styled(f"{warning[:1].upper()}{warning[1:]}.", "quiet"))


def _remarks(runs: dict[str, BenchRun]) -> list[tuple[Text, str]]:
    """Each with its remedy: why runs are not ok, and then their warnings."""
    failures, warnings = [], []
    for title, run in runs.items():
        remedy = run.remedy or (run.failure.remedy if run.failure else "")
        if run.reason or remedy:
            status = styled(f"{run.status}: ", text.TONES[run.status])
            failures.append((Text.assemble(status, styled(f"{title}: {run.reason}")), remedy))
        for warning in text.latency_warnings(run):
            warnings.append((Text.assemble(styled("warning: ", "warn"), styled(f"{title}: {warning}")), ""))
    return failures + warnings


def _show_remarks(remarks: Sequence[tuple[Text, str]], console: Console) -> None:
    for remark, remedy in remarks:
        say(console, remark)
        if remedy:
            say(console, f"  {remedy}")
