"""`bringup runs`: the stored results of every command."""

from __future__ import annotations

import shlex
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import click

from bringup.cli.answers import answer_options, give_answer
from bringup.cli.delivery import deliver, present
from bringup.cli.options import COUNT, PATH, TARGET_HELP, link_options, result_options, trust_option
from bringup.core.errors import InputError
from bringup.core.results.base import KINDS, Result
from bringup.jobs.runs.answers import machine, outcome, subject
from bringup.jobs.runs.diff import diff
from bringup.jobs.runs.overview import MEASURED, across_machines, listing
from bringup.jobs.runs.replay import plan_replay, replay
from bringup.report import runs as views
from bringup.report.kinds import drawer, write_folder
from bringup.report.terminal import open_console, say
from bringup.report.text import byte_size, counted, csv_text
from bringup.report.wrapping import tell
from bringup.results import remote as git
from bringup.results.files import write_whole
from bringup.results.provenance import is_own
from bringup.results.store import (
    REPORT_FILE,
    claim_folder,
    decode,
    find_run,
    load,
    new_folder_name,
    run_name,
    store_home,
    stored_results,
)

_kind = click.option(
    "--kind",
    type=click.Choice(KINDS),
    metavar="COMMAND",
    help="Include only the results of this command, such as bench.",
)
_yes = click.option("-y", "--yes", is_flag=True, help="Do not ask for confirmation.")


@click.group("runs")
def command() -> None:
    """List, show, diff, replay and share stored results.

    A RUN is a result folder, a name from `runs list` or any unique part of one, or `latest`.
    """


@command.command("list")
@_kind
@click.option("--last", type=COUNT, metavar="N", help="List only the newest N results.")
@answer_options
def list_runs(kind: str | None, last: int | None, output: Path | None, as_json: bool) -> None:
    """List the results in ./bringup-runs or $BRINGUP_HOME, oldest first."""
    listed = listing(_stored(kind))[-(last or 0) :]
    if give_answer(listed, output, as_json):
        return
    if listed:
        views.show_listing(listed, open_console())
    else:
        say(open_console(), f"There are no results in {store_home()}.")


@command.command("show")
@click.argument("run", default="latest")
@click.option("--redraw", is_flag=True, help="Write its report.html again, from its result.json.")
@result_options
def show(run: str, redraw: bool, output: Path | None, as_json: bool) -> None:
    """Print a stored result again. With -o, write a copy and its reports there."""
    folder = find_run(run)
    result = load(folder)
    try:
        if output or not (folder.is_dir() or as_json):
            with claim_folder(result.kind, output or new_folder_name(result.kind)) as folder:
                write_folder(result, folder)
        elif redraw and folder.is_dir():
            write_whole(folder / REPORT_FILE, drawer(result).page(result))
        elif not as_json and not (folder / REPORT_FILE).exists():
            with suppress(InputError):  # a read-only result can still be printed
                write_whole(folder / REPORT_FILE, drawer(result).page(result))
        present(result, folder, as_json=as_json)
    except (LookupError, ArithmeticError, ValueError, TypeError) as error:
        cause = f"cannot be drawn, since its parts contradict each other ({type(error).__name__}: {error})"
        raise InputError(cause, subject=run, remedy="use the file as bringup wrote it") from error


@command.command("diff")
@click.argument("before")
@click.argument("after")
@answer_options
def diff_runs(before: str, after: str, output: Path | None, as_json: bool) -> int:
    """Show how two results differ.

    It compares their verdicts, figures and set-up, and exits with 1 if a verdict differs.
    """
    difference = diff(load(find_run(before)), load(find_run(after)))
    if not give_answer(difference, output, as_json):
        views.show_diff(difference, open_console())
    return int(difference.agreement == "differs")


@command.command("table")
@click.argument("runs", nargs=-1)
@_kind
@click.option("--csv", "as_csv", is_flag=True, help="Print the table as CSV.")
@answer_options
def table(runs: tuple[str, ...], kind: str | None, as_csv: bool, output: Path | None, as_json: bool) -> None:
    """Show many results in one table, with a column for each machine."""
    stored = (result for _, result in _stored(kind) if kind or result.kind in MEASURED)
    rows = across_machines((load(find_run(run)) for run in runs) if runs else stored)
    if give_answer(rows, output, as_json, table=views.table_rows(rows)):
        return
    if as_csv:
        sys.stdout.write(csv_text(views.table_rows(rows)))
    else:
        views.show_table(rows, open_console())


@command.command("replay")
@click.argument("run")
@click.option(
    "--directory",
    type=PATH,
    metavar="DIR",
    help="The folder that its relative paths start from. [default: where it first ran, or else the current folder]",
)
@click.option("--target", metavar="T", help=f"Where to run it: {TARGET_HELP} [default: where it first ran]")
@link_options
@trust_option
@_yes
@result_options
def replay_run(
    run: str,
    directory: Path | None,
    target: str | None,
    ssh_config: Path | None,
    python: str | None,
    trust: bool,
    yes: bool,
    output: Path | None,
    as_json: bool,
) -> int:
    """Run a result's command again, and say whether it reproduced.

    It also lists what differs in the set-up.
    """
    plan = plan_replay(
        find_run(run), directory=directory, target=target, ssh_config=ssh_config, python=python, trust=trust
    )
    if not is_own(plan.record):
        _tell(["This result is someone else's. Replaying it runs this, with your permissions:", *_indented(plan.steps)])
        _confirm("Run it?", yes, "nothing was run")
    return deliver(
        "replay", lambda job: replay(plan, job.folder, progress=job.progress), output=output, as_json=as_json
    )


@command.command("share")
@click.argument("runs", nargs=-1, required=True)
@click.option(
    "--to",
    "--remote",
    "remote",
    envvar=git.REMOTE_VARIABLE,
    metavar="REMOTE",
    help="The git URL or folder to send them to. [default: $BRINGUP_REMOTE]",
)
@click.option("--dry-run", is_flag=True, help="Print everything that would be sent, and send nothing.")
@click.option("--with-samples", is_flag=True, help="Also send the images and texts of each task's worst samples.")
@_yes
@answer_options
def share(
    runs: tuple[str, ...],
    remote: str | None,
    dry_run: bool,
    with_samples: bool,
    yes: bool,
    output: Path | None,
    as_json: bool,
) -> None:
    """Send results to a git remote.

    User names, host names and home paths are left out.
    """
    paths = map(find_run, runs)
    parcels = list(dict.fromkeys(git.parcel(load(path), run_name(path), with_samples=with_samples) for path in paths))
    if dry_run:
        give_answer(git.preview(parcels), output, as_json=True)
        return
    remote = git.named_remote(remote)
    _tell([f"This goes to {remote}, without user names, host names and home paths (--dry-run prints all of it):"])
    for parcel in parcels:
        _tell([f"  {parcel.name}.json, {byte_size(len(parcel.content))}"])
        _tell(_indented(_indented(_contents(decode(parcel.content, parcel.name)))))
    if with_samples:
        _tell(["The pictures and texts of the worst samples go too."])
    _confirm("Send it?", yes, "nothing was sent")
    sent = list(git.share(parcels, remote))
    if not give_answer({"shared": sent, "known": len(parcels) - len(sent)}, output, as_json):
        say(open_console(), f"Shared {counted(len(sent), 'result')}.", _known(len(parcels) - len(sent), "there"))


@command.command("pull")
@click.argument("remote", envvar=git.REMOTE_VARIABLE)
@answer_options
def pull(remote: str, output: Path | None, as_json: bool) -> None:
    """Fetch the results that were shared to a git remote. Nothing in them is run."""
    pulled = git.pull(remote)
    _tell(f"skipped {reason}" for reason in pulled.refused)
    if not give_answer(pulled._asdict(), output, as_json):
        added = counted(len(pulled.added), "result")
        say(open_console(), f"Pulled {added} into {store_home()}.", _known(pulled.known, "here"))


def _stored(kind: str | None) -> Iterator[tuple[Path, Result]]:
    found = stored_results(on_damage=lambda error: _tell([f"skipped {error.headline}"]))
    return ((folder, result) for folder, result in found if kind in (None, result.kind))


def _contents(result: Result) -> Iterator[str]:
    yield f"{result.kind} of {subject(result)}: {outcome(result)}"
    facts = {
        "command": shlex.join(result.command),
        "machine": machine(result.target),
        "versions": ", ".join(f"{name} {version}" for name, version in result.versions.items()),
        "names and hashes of": ", ".join(source.path for source in result.sources[:20]),
    }
    yield from (f"{name}: {text}" for name, text in facts.items() if text)
    yield "and all else in result.json: settings, measurements, and any lines quoted from logs or outputs"


def _known(count: int, where: str) -> str:
    return f" {count:,} {'was' if count == 1 else 'were'} {where} already." if count else ""


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def _tell(lines: Iterable[str]) -> None:
    for line in lines:
        tell(line)


def _confirm(question: str, yes: bool, consequence: str) -> None:
    if yes:
        return
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    answer = sys.stdin.readline() if sys.stdin else ""
    if not answer.endswith("\n") or not sys.stdin.isatty():
        print(file=sys.stderr)
    if answer.strip().lower() not in ("y", "yes"):
        raise InputError(f"not confirmed, so {consequence}", remedy="answer y, or pass --yes")
