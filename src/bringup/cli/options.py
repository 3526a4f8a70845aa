"""Options that mean the same in every command."""

import math
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])

MAX_SECONDS = 1_000_000


class WholeNumber(click.IntRange):
    """Says its range in words, where click says "x>=1"."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return super().convert(value, param, ctx)
        except click.BadParameter:
            bounds = f"of {self.min} or more" if self.max is None else f"from {self.min} to {self.max:,}"
            self.fail(f"give a whole number {bounds}, not {value!r}.", param, ctx)


class Seconds(click.FloatRange):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        most = self.max or MAX_SECONDS  # the system's timers overflow
        try:
            seconds = super().convert(value, param, ctx)
        except click.BadParameter:
            seconds = math.nan
        if not seconds <= most:  # NaN passes a range, but not this
            least = "above 0 and" if self.min_open else "from 0"
            self.fail(f"give a number of seconds {least} up to {most:,}, not {value!r}.", param, ctx)
        return seconds


PATH = click.Path(path_type=Path, readable=False)  # the reader gives a better message than click does
SECONDS = Seconds(min=0, min_open=True)
COUNT = WholeNumber(min=1)


def together(*options: Callable[[Any], Any]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def each_of(pairs: Iterable[tuple[str, Any]]) -> dict[str, list[Any]]:
    values: dict[str, list[Any]] = {}
    for key, value in pairs:
        values.setdefault(key, []).append(value)
    return values


def last_of_each(parameter: click.Parameter, pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    given = each_of(pairs)
    for key, values in given.items():
        if any(value != values[-1] for value in values):
            warn_of_repeat(f"{parameter.opts[-1]} {ascii(key) if key else ''}".strip(), len(values))
    return {key: values[-1] for key, values in given.items()}


def warn_of_repeat(flag: str, times: int) -> None:
    click.echo(f"warning: {flag} was given {times} times, and only the last counts", err=True)


result_options = together(
    click.option(
        "-o",
        "--output",
        type=PATH,
        metavar="DIR",
        help="The folder to write the result and its report to. "
        "[default: a new one in ./bringup-runs or $BRINGUP_HOME]",
    ),
    click.option("--json", "as_json", is_flag=True, help="Print the result as JSON, and nothing else."),
)

TARGET_HELP = "local, ssh://[user@]host[:port], adb://[serial], or the name of a board in bringup.toml."

ssh_config_option = click.option(
    "--ssh-config", type=PATH, metavar="FILE", help="The configuration file for ssh (ssh -F). [default: ~/.ssh/config]"
)

link_options = together(
    ssh_config_option,
    click.option(
        "--python",
        metavar="PATH",
        help="The Python interpreter on the target. [default: the one that `bringup setup` put there, or python3]",
    ),
)

target_options = together(
    click.option("--target", default="local", metavar="T", help=f"Where to run: {TARGET_HELP} [default: local]"),
    link_options,
)


def variables(context: click.Context, parameter: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    if not all("=" in pair for pair in pairs):
        raise click.BadParameter("write it as NAME=VALUE")
    return last_of_each(parameter, (pair.partition("=")[::2] for pair in pairs))


cpus_option = click.option(
    "--cpus", metavar="LIST", help="Run only on these CPU cores of the target, such as 4-7 or 0,2. [default: all]"
)

launch_options = together(
    cpus_option,
    click.option(
        "--env",
        multiple=True,
        callback=variables,
        metavar="KEY=VALUE",
        help="Set an environment variable for the timed process. Repeatable.",
    ),
)

weights_option = click.option(
    "--weights",
    type=PATH,
    metavar="FILE",
    help="The weights of a Caffe .prototxt or an OpenVINO .xml. [default: the file beside it]",
)

trust_option = click.option(
    "--trust", is_flag=True, help="Allow loading a PyTorch file. Loading one can run any code that it holds."
)

memory_option = click.option(
    "--max-memory",
    metavar="SIZE",
    help="Use no more of this machine's memory than this, such as 2GB, by working on a part of the layers at a time. "
    "[default: most of what is free]",
)

hash_option = click.option(
    "--hash",
    "hash_all",
    is_flag=True,
    help="Record a SHA-256 of dumps and logs too, and not only their size and date. Slower for large ones.",
)
