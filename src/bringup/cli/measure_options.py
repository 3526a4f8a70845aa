"""The options of the commands that run and time models."""

from __future__ import annotations

import click

from bringup.cli.input_options import parse_shape
from bringup.cli.options import COUNT, SECONDS, WholeNumber, each_of, last_of_each, together


def _parse_pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise click.BadParameter(f"{key!r} is not KEY=VALUE, such as htp_performance_mode=burst")
    return key.strip(), value.strip()


def _pairs(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    return last_of_each(parameter, map(_parse_pair, texts))


runtime_options = together(
    click.option(
        "--threads",
        type=COUNT,
        metavar="N",
        help="The number of CPU threads for the runtime. [default: the runtime chooses]",
    ),
    click.option(
        "--option",
        "options",
        multiple=True,
        callback=_pairs,
        metavar="KEY=VALUE",
        help="Pass a setting to the runtime, its execution provider or its delegate. Repeatable.",
    ),
    click.option(
        "--timeout",
        "timeout_s",
        type=SECONDS,
        metavar="SECONDS",
        help="Give up when loading or running a model takes longer than this. [default: 600]",
    ),
)

measure_options = together(
    click.option(
        "--runs",
        type=COUNT,
        metavar="N",
        help="The number of inferences to time. [default: as many as fit in --budget]",
    ),
    click.option(
        "--warmup",
        type=WholeNumber(min=0),
        metavar="N",
        help="The number of untimed inferences to run first. [default: until the latency is steady]",
    ),
    click.option(
        "--budget",
        "budget_s",
        type=SECONDS,
        metavar="SECONDS",
        help="How long to spend timing each model. [default: 3]",
    ),
    runtime_options,
)


def sweeping(command: click.Command) -> None:
    """Let a command take several values of the shared options that have one in the others."""
    threads, shapes, options = (
        next(each for each in command.params if isinstance(each, click.Option) and each.name == name)
        for name in ("threads", "shapes", "options")
    )
    threads.multiple = True
    threads.help = "The number of CPU threads. Repeat it to compare several. [default: the runtime chooses]"
    shapes.callback = lambda context, parameter, texts: each_of(map(parse_shape, texts)) or None
    options.callback = lambda context, parameter, texts: each_of(map(_parse_pair, texts))
    for option in (shapes, options):
        option.help = f"{option.help} Give one name several values to compare them."


def with_defaults(command: click.Command, **defaults: str) -> None:
    """State this command's own defaults in the help of shared options."""
    for option in command.params:
        if isinstance(option, click.Option) and option.help and option.name in defaults:
            option.help = f"{option.help.partition(' [default:')[0]} [default: {defaults[option.name]}]"


def without(command: click.Command, *names: str) -> None:
    """Drop those of a shared group's options that mean nothing to this command."""
    command.params[:] = [parameter for parameter in command.params if parameter.name not in names]
