"""What happens around every job: claim a folder, show progress, store the result, print it, set the exit code."""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import click
from msgspec.structs import replace

from bringup.cli.interrupts import uninterrupted
from bringup.cli.progress import progress_bar
from bringup.cli.streams import ClosedPipe, flush_output
from bringup.core.errors import BringupError, InputError, Interrupted
from bringup.core.idle import when_idle
from bringup.core.progress import Progress
from bringup.core.results.base import Result
from bringup.report.kinds import write_folder
from bringup.results.files import write_whole
from bringup.results.store import RESULT_FILE, claim_folder, encode


@dataclass(frozen=True)
class Run:
    """What the command line lends to a job."""

    folder: Path
    progress: Progress

    def checkpoint(self, partial: Result) -> None:
        """Store unfinished work, so that even a kill loses little."""
        write_whole(self.folder / RESULT_FILE, encode(_with_command(partial)))


def deliver(
    kind: str, job: Callable[[Run], Result], *, output: Path | None, as_json: bool, resume: bool = False, name: str = ""
) -> int:
    """Run a job and return the exit code. With `resume`, `output` holds the unfinished result that it goes on from.

    `kind` is that of the job's result. A new folder in the store is named after it, unless `name` is given.
    """
    with claim_folder(name or kind, output, resume=resume) as folder:
        try:
            with progress_bar() as progress, when_idle(lambda: _import_reports(kind, as_json=as_json)):
                result = job(Run(folder, progress))
        except (Interrupted, BringupError) as stop:
            if stop.partial is not None:
                with suppress(ClosedPipe):  # why the job stopped matters more
                    present(_store(replace(stop.partial, complete=False), folder), folder, as_json=as_json)
            raise
        present(_store(result, folder), folder, as_json=as_json)
    try:
        flush_output()
    except InputError as error:
        error.details = (f"the result is stored in {folder}",)
        raise
    return int(result.has_finding)


def present(result: Result, folder: Path, *, as_json: bool) -> None:
    if as_json:
        sys.stdout.buffer.write(encode(result))
        sys.stdout.flush()
        return
    from bringup.report.screen import show_result

    show_result(result, folder)


def _import_reports(kind: str, *, as_json: bool) -> None:
    with uninterrupted():  # a partial result needs these modules whole
        import_module(f"bringup.report.{kind}")
        if not as_json:
            import_module("bringup.report.screen")


def _store(result: Result, folder: Path) -> Result:
    with uninterrupted():  # a finished result must reach the disk
        return write_folder(_with_command(result), folder)


def _with_command(result: Result) -> Result:
    context = click.get_current_context(silent=True)
    return result if result.command or context is None else replace(result, command=context.find_root().obj or [])
