"""The `bringup` command. A command's module is imported only when it runs, which keeps `--help` quick."""

from __future__ import annotations

import gc
import io
import signal
import sys
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from typing import Any

import click

from bringup.cli.help import HelpFormatter
from bringup.cli.interrupts import INTERRUPTED, exit_on_interrupt, raise_on_interrupt, was_interrupted
from bringup.cli.options import warn_of_repeat
from bringup.cli.streams import ClosedPipe, flush_output, guard_streams
from bringup.core.errors import BringupError, is_out_of_room
from bringup.core.version import VERSION

CLOSED_PIPE = 128 + signal.SIGPIPE  # as for any program that a closed pipe ends

COMMANDS = {
    "compare": "Name the layer that broke a converted model, and why.",
    "fix": "Repair a converted ONNX model, and verify the repair.",
    "dump": "Write every tensor of a model or a device dump as .npy.",
    "bench": "Time a model on any board, by phase and by layer.",
    "matrix": "Show which models of a folder really run on the NPU.",
    "speedup": "Tell a real speedup from noise.",
    "triage": "Explain an accelerator crash from its logs.",
    "inspect": "Show a model's inputs, outputs and nodes.",
    "doctor": "Show what this machine or a board can run.",
    "setup": "Install runtimes on a board that has none.",
    "runs": "List, show, diff, replay and share stored results.",
    "demo": "Find and repair a planted mistake in a small model, offline.",
    "compat": "Run a vendor's command line: msaccucmp, snpe_bench or msaicerr.",
}


class LazyGroup(click.Group):
    """Commands by name and summary. Each is the `command` of the module of that name in `package`."""

    def __init__(self, *arguments: Any, package: str, summaries: Mapping[str, str], **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.package = package
        self.summaries = summaries

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.summaries)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"{self.package}.{cmd_name}").command if cmd_name in self.summaries else None

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in self.summaries and not ctx.resilient_parsing:
            self._suggest(args[0], ctx)
        name, found, rest = super().resolve_command(ctx, args)
        if found and not isinstance(found, click.Group):
            _warn_of_repeats(found, rest, ctx)
        return name, found, rest

    def _suggest(self, name: str, ctx: click.Context) -> None:
        """Click looks for a near name only among the commands that are loaded."""
        from difflib import get_close_matches

        if close := get_close_matches(name, self.summaries, n=1):
            ctx.fail(f"No such command {name!r}. Did you mean {close[0]!r}?")

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(self.summaries.items()))


def _warn_of_repeats(command: click.Command, arguments: list[str], parent: click.Context) -> None:
    """Of a flag that takes one value, click keeps the last without a word."""
    context = click.Context(command, parent, resilient_parsing=True)  # the parent's settings make -h the help
    _, _, given = command.make_parser(context).parse_args(list(arguments))
    for option, times in Counter(given).items():
        if times > 1 and isinstance(option, click.Option) and not (option.multiple or option.is_flag or option.count):
            warn_of_repeat(option.opts[-1], times)


@click.group(
    "bringup",
    cls=LazyGroup,
    package="bringup.cli",
    summaries=COMMANDS,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(VERSION, prog_name="bringup")
def command() -> None:
    """Bring a model up on an edge device or NPU."""
    from bringup.core.scratch import clear_temporary_folder

    clear_temporary_folder()


def main() -> None:
    guard_streams()
    gc.set_threshold(1_000_000)  # by default, a tenth of a short run goes on searching graphs that hold no cycles
    raise_on_interrupt()
    status = run(sys.argv[1:])
    exit_on_interrupt()
    with suppress(ClosedPipe):  # what a command printed before it failed
        sys.stdout.flush()
    gc.freeze()  # and as much again at the exit
    sys.exit(status)


def run(arguments: list[str]) -> int:
    """Run a command line, and return its exit code."""
    try:
        return _invoke(arguments)
    except click.ClickException as error:
        _show_usage_error(error)
        return 2
    except BringupError as error:
        print_error(error)
        return error.exit_code
    except (click.Abort, KeyboardInterrupt):
        print("interrupted", file=sys.stderr)
        return INTERRUPTED
    except ClosedPipe:
        return CLOSED_PIPE


def _invoke(arguments: list[str]) -> int:
    click.Context.formatter_class = HelpFormatter
    try:
        status = command.main(arguments, prog_name="bringup", standalone_mode=False, obj=["bringup", *arguments])
    except (click.ClickException, BringupError):
        raise
    except Exception as error:
        if was_interrupted():
            raise KeyboardInterrupt from None
        if isinstance(error, OSError) and is_out_of_room(error):  # results and reports have errors of their own
            from bringup.core.scratch import no_room

            raise no_room(error, error.filename) from None
        raise
    flush_output()
    return status if isinstance(status, int) else 0


def _show_usage_error(error: click.ClickException) -> None:
    from bringup.report.wrapping import tell

    shown = io.StringIO()
    error.show(shown)
    if isinstance(error, click.exceptions.NoArgsIsHelpError):  # the help, which is laid out already
        sys.stderr.write(shown.getvalue())
        return
    for line in shown.getvalue().splitlines():
        tell(line)


def print_error(error: BringupError) -> None:
    from bringup.report.text import printable
    from bringup.report.wrapping import tell

    tell(f"error: {error.headline}", [error.subject or ""])
    for detail in filter(None, error.details):  # lines of a log or of code, which are not broken
        print(f"  {printable(detail)}", file=sys.stderr)
    if error.remedy:
        tell(f"  {error.remedy}")
