"""The reports of `doctor`."""

from __future__ import annotations

from rich.console import Console

from bringup.core.results.base import TargetFacts
from bringup.core.results.doctor import Check, DoctorResult, RuntimeCheck
from bringup.report.html import render_page
from bringup.report.terminal import say, say_verdict, styled, table
from bringup.report.text import Rows, byte_size, counted, listing


def show(result: DoctorResult, console: Console) -> None:
    say_verdict(console, styled(headline(result), "bold"))
    remedies: dict[str, list[str]] = {}
    for check in (check for checks in _groups(result).values() for check in checks if check.remedy):
        remedies.setdefault(check.remedy, []).append(check.name)
    if remedies:
        console.print()
        say(console, styled("To install what is missing", "bold"))
    for remedy, names in remedies.items():
        say(console, f"  - {', '.join(names)}: {remedy}")


def show_details(result: DoctorResult, console: Console) -> None:
    facts = _facts(result)
    for label, value in facts.items():
        say(console, styled(f"{label:<{max(map(len, facts)) + 2}}", "quiet"), value)
    for title, checks in _groups(result).items():
        drawn = table(title, "usable", "detail")
        for check in checks:
            verdict = styled("yes", "good") if check.usable else styled("no", "warn")
            drawn.add_row(styled(check.name), verdict, styled(check.detail))
        console.print()
        console.print(drawn)


def page(result: DoctorResult) -> str:
    return render_page(
        "doctor/page.html", result, headline=headline(result), facts=_facts(result), groups=_groups(result)
    )


def files(result: DoctorResult) -> dict[str, Rows]:
    rows = [
        (title, check.name, "yes" if check.usable else "no", check.detail, check.remedy)
        for title, checks in _groups(result).items()
        for check in checks
    ]
    return {"checks.csv": [("group", "name", "usable", "detail", "remedy"), *rows]}


def headline(result: DoctorResult) -> str:
    facts = result.target or TargetFacts()
    place = "this machine" if facts.url == "local" else facts.url
    usable = [runtime.name for runtime in result.runtimes if runtime.usable]
    runtimes = f"Runtimes that work on {place}: {listing(usable)}." if usable else f"No runtime works on {place}."
    if not facts.accelerators:
        return f"{runtimes} No accelerator was found."
    return f"{runtimes} Accelerators: {'; '.join(facts.accelerators)}."


def _facts(result: DoctorResult) -> dict[str, str]:
    facts = result.target or TargetFacts()
    heat = result.conditions.temperatures_c if result.conditions else {}
    cpu = [facts.cpu, facts.architecture, facts.cores and counted(facts.cores, "core")]
    rows = {
        "target": facts.url,
        "board": facts.board,
        "system": ", ".join(filter(None, [facts.system, facts.kernel and f"kernel {facts.kernel}"])),
        "CPU": ", ".join(map(str, filter(None, cpu))),
        "features": " ".join(facts.cpu_features),
        "memory": facts.memory_bytes and byte_size(facts.memory_bytes),
        "CPU governor": facts.governor or "not reported",
        "hottest zone": heat and f"{max(heat.values()):.0f} °C ({max(heat, key=heat.__getitem__)})",
        "accelerators": "; ".join(facts.accelerators) or "none found",
    }
    return {label: str(value) for label, value in rows.items() if value}


def _groups(result: DoctorResult) -> dict[str, list[Check]]:
    return {"runtime": list(map(_as_check, result.runtimes)), "target": result.checks, "host": result.host_checks}


def _as_check(runtime: RuntimeCheck) -> Check:
    groups = {
        "devices": [name for name in runtime.devices if name not in runtime.simulated],
        "simulates": runtime.simulated,
    }
    devices = [f"{label}: {', '.join(names)}" for label, names in groups.items() if names]
    detail = "; ".join([str(runtime.version), *devices]) if runtime.usable else runtime.problem
    return Check(name=runtime.name, usable=runtime.usable, detail=detail, remedy=runtime.remedy)
