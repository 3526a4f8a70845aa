"""The reports of `setup`."""

from __future__ import annotations

from rich.console import Console

from bringup.core.results.setup import SetupResult
from bringup.report.commands import follow_up
from bringup.report.html import render_page
from bringup.report.terminal import say, say_verdict, styled, table, whole
from bringup.report.text import Rows, byte_size, listing

_RUNTIME_HEADERS = ("runtime", "version", "checked", "devices")
_PART_HEADERS = ("part", "on the board>", "sent>", "from")


def show(result: SetupResult, console: Console) -> None:
    say_verdict(console, styled(_headline(result), "good" if result.runtimes else "bold"))
    for line in _details(result):
        say(console, line)
    if result.runtimes and (command := follow_up(result, kind="doctor", without=["--runtime"])):
        say(console, styled("To see what it can run: ", "bold"), whole(command))


def show_details(result: SetupResult, console: Console) -> None:
    for headers, rows in _tables(result).items():
        drawn = table(*headers)
        for row in rows:
            drawn.add_row(*map(styled, row))
        console.print()
        console.print(drawn)


def page(result: SetupResult) -> str:
    parts = {"headline": _headline(result), "details": _details(result), "tables": _tables(result)}
    return render_page("setup/page.html", result, **parts)


def files(result: SetupResult) -> dict[str, Rows]:
    return {"runtimes.csv": [_RUNTIME_HEADERS, *_tables(result).get(_RUNTIME_HEADERS, [])]}


def _headline(result: SetupResult) -> str:
    url = result.target.url if result.target else "the board"
    if result.action == "removed":
        return f"Removed {result.folder} from {url}."
    if not result.runtimes:
        return f"There is nothing to remove from {url}."
    sent = (
        f"Sent {byte_size(result.sent_bytes)}." if result.sent_bytes else "Nothing was sent, since it had all it needs."
    )
    return f"{url} is ready, with {listing(runtime.name for runtime in result.runtimes)}. {sent}"


def _details(result: SetupResult) -> list[str]:
    lines = [f"The runtimes use {result.python}."] if result.python else []
    if result.folder and result.runtimes:
        lines.append(f"Everything is in {result.folder}. Later commands find it there, and --remove uninstalls it.")
    return lines


def _tables(result: SetupResult) -> dict[tuple[str, ...], list[tuple[str, ...]]]:
    tables: dict[tuple[str, ...], list[tuple[str, ...]]] = {
        _RUNTIME_HEADERS: [
            (
                one.name,
                one.version,
                "ran a model on the CPU" if one.ran_model else "found, but not run",
                ", ".join(one.devices),
            )
            for one in result.runtimes
        ],
        _PART_HEADERS: [
            (one.name, byte_size(one.size_bytes), byte_size(one.sent_bytes), "download" if one.downloaded else "cache")
            for one in result.parts
        ],
    }
    return {headers: rows for headers, rows in tables.items() if rows}
