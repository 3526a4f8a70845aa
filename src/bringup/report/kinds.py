"""Each kind of result is drawn by the module of the same name in this package."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, cast

from bringup.core.results.base import Result, result_type
from bringup.core.results.encoding import decode_json
from bringup.report.text import Rows, csv_text
from bringup.results.files import write_whole
from bringup.results.store import REPORT_FILE, RESULT_FILE, claim_folder, encode

if TYPE_CHECKING:
    from rich.console import Console


class Drawer(Protocol):
    def show(self, result: Any, console: Console) -> None:
        """Print its answer: the verdict, the main evidence and what to do next, within a screen of 24 lines."""

    def show_details(self, result: Any, console: Console) -> None:
        """Print the tables and the lesser findings, but not its notes."""

    def page(self, result: Any) -> str:
        """The content of `report.html`."""

    def files(self, result: Any) -> Mapping[str, Rows | str | bytes]:
        """The other files of its folder, by name. Rows are written as CSV, and the first file is its main table."""


def drawer(result: Result) -> Drawer:
    return cast(Drawer, import_module(f"bringup.report.{result.kind}"))


def resume_command(result: Result, folder: Path) -> str:
    """The command that goes on with a result that is unfinished or undecided. Only some kinds have one."""
    options = getattr(drawer(result), "resume_options", lambda result: None)(result)
    return "" if options is None else shlex.join(["bringup", result.kind, "--resume", str(folder), *options])


def tables(result: Result) -> dict[str, Rows]:
    files = drawer(result).files(result)
    return {name.removesuffix(".csv"): file for name, file in files.items() if not isinstance(file, str | bytes)}


def save(result: Result, wanted: str | PathLike[str] | None) -> Path:
    with claim_folder(result.kind, None if wanted is None else Path(wanted)) as folder:
        write_folder(result, folder)
    return folder


def write_folder(result: Result, folder: Path) -> Result:
    """Store a result, then its reports. Returns it as it was stored, which is all that a report may rely on."""
    content = encode(result)
    write_whole(folder / RESULT_FILE, content)
    stored = decode_json(content, result_type(result.kind))
    for name, file in drawer(stored).files(stored).items():
        write_whole(folder / name, file if isinstance(file, str | bytes) else csv_text(file))
    write_whole(folder / REPORT_FILE, drawer(stored).page(stored))
    return stored
