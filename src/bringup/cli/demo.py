"""`bringup demo`."""

from __future__ import annotations

from pathlib import Path

import click
from msgspec.structs import replace

from bringup.cli.delivery import Run, deliver
from bringup.cli.options import result_options
from bringup.core.results.base import Result
from bringup.report.kinds import write_folder
from bringup.report.terminal import open_console, say
from bringup.results.store import REPORT_FILE, claim_folder

STORY = (
    "A small network that tells ten shapes apart is converted to int8, with one mistake planted on the way. "
    "`compare` has to find the mistake, and `fix` has to repair it. Neither is told where it is."
)


@click.command("demo")
@result_options
def command(output: Path | None, as_json: bool) -> int:
    """Find and repair a planted mistake in a small model, offline.

    The result is that of `bringup fix`. Its folder also keeps both models, their inputs and the comparison's report.
    """
    from bringup.jobs.demo import demo

    def job(run: Run) -> Result:
        result = demo(run.folder, progress=run.progress)
        if result.diagnosis:
            with claim_folder("compare", run.folder / "compare") as folder:
                write_folder(result.diagnosis, folder)
            note = f"The comparison has a report of its own: {folder / REPORT_FILE}"
            return replace(result, notes=[*result.notes, note])
        return result

    console = open_console(stderr=as_json)
    say(console, STORY)
    console.print()
    return deliver("fix", job, output=output, as_json=as_json, name="demo")
