from __future__ import annotations

from bringup.core.results.bench import PHASES, BenchResult, BenchRun
from bringup.report.bench import text
from bringup.report.html import render_page

MOST_POINTS = 20_000
CHARTED_LAYERS = 15
LISTED_LAYERS = 3000  # of all runs together, as with the points

STATUSES = {
    "ok": "It ran, with every node on the device that was asked for.",
    "partial": "Some nodes ran on the CPU instead, so the time is not the device's alone.",
    "fallback": "Every node ran on the CPU instead, so this is no time of the device.",
    "wrong": "It ran, but an output is missing or NaN, or differs from the CPU's more than its precision explains.",
    "fail": "The runtime refused the file, crashed or hung.",
    "unavailable": "The target has no such device, or no runtime that takes this file there.",
}

_START_UP = ("load", "deserialize", "create", "first_inference")


def page(result: BenchResult) -> str:
    runs = dict(zip(text.titles(result), result.runs, strict=True))
    on_device = {title: run for title, run in runs.items() if not run.simulated and run.status != "fallback"}
    real = [(run.latency_us.typical, title) for title, run in on_device.items() if run.latency_us]
    ranked = sorted((time, title) for time, title in real if time is not None)
    return render_page(
        "bench/page.html",
        result,
        runs=runs,
        fastest=ranked[0] if ranked else None,
        runner_up=ranked[1] if ranked[1:] and ranked[0][0] else None,
        phases={name: PHASES.get(name, "") for name in text.phase_names(result)},
        text=text,
        statuses={run.status: STATUSES[run.status] for run in result.runs},
        listed=LISTED_LAYERS // max(1, len(runs)),
        charts=[_chart_data(title, run, MOST_POINTS // len(runs)) for title, run in runs.items()],
    )


def _chart_data(title: str, run: BenchRun, most_points: int) -> dict[str, object]:
    step = len(run.samples_us) // most_points + 1
    parts = {name: run.phases[name] for name in _START_UP if name in run.phases}
    if "init" in run.phases and "create" not in parts and "deserialize" not in parts:
        parts = {"init": run.phases["init"], **{name: parts[name] for name in parts.keys() & {"first_inference"}}}
    return {
        "title": title,
        "startUp": parts,
        "warmup": run.warmup_us[1:][-min(most_points, max(20, len(run.samples_us))) :],
        "samples": run.samples_us[::step],
        "step": step,
        "overTime": _over_time(run),
        "layers": [[share[:3] for share in text.layer_shares(run, cycles=c)[:CHARTED_LAYERS]] for c in (False, True)],
        "operators": [
            [share[:3] for share in text.operator_shares(run, cycles=c)[:CHARTED_LAYERS]] for c in (False, True)
        ],
    }


def _over_time(run: BenchRun) -> dict[str, dict[str, list[tuple[float, float]]]]:
    """For each chart, the points of each line."""
    charts: dict[str, dict[str, list[tuple[float, float]]]] = {}
    for moment in run.timeline:
        readings = {
            "median latency, ms": {"": moment.latency_us / 1e3},
            "hottest sensor, °C": {"": max(moment.temperatures_c.values())} if moment.temperatures_c else {},
            "clock, MHz": moment.clocks_mhz,
            "power, W": {"": moment.power_w} if moment.power_w else {},
        }
        for chart, values in readings.items():
            for line, value in values.items():
                charts.setdefault(chart, {}).setdefault(line, []).append((moment.time_s, value))
    return charts
