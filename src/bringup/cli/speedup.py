"""`bringup speedup`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from bringup.cli.delivery import Run, deliver
from bringup.cli.input_options import shape_option
from bringup.cli.options import COUNT, PATH, SECONDS, cpus_option, result_options, target_options, together, variables
from bringup.cli.task_options import task_options
from bringup.core.errors import BringupError, InputError
from bringup.core.results.speedup import SpeedupResult
from bringup.jobs.speedup import speedup
from bringup.jobs.speedup.ck_request import answered, read_request
from bringup.results.store import new_folder_name


def _many(*names: str, **details: Any) -> Any:
    return click.option(*names, multiple=True, **details)


def _values_by_key(context: click.Context, parameter: click.Parameter, pairs: tuple[str, ...]) -> dict[str, list[str]]:
    values: dict[str, list[str]] = {}
    for pair in pairs:
        for key, value in variables(context, parameter, (pair,)).items():
            values.setdefault(key, []).append(value)
    return values


_variants = together(
    _many(
        "--flags",
        metavar="F",
        help="The compiler flags of one variant of PROGRAM. Repeatable; the first is the baseline.",
    ),
    _many(
        "--command",
        "commands",
        metavar="C",
        help="A shell command to time, with {dataset} where the data set goes. Repeatable; the first is the baseline.",
    ),
    _many("--model", "models", metavar="M", help="A model to time. Repeatable; the first is the baseline."),
    _many(
        "--dataset",
        "--inputs",
        "datasets",
        metavar="D",
        help="An input to time every variant on: "
        "a file, a folder, a Collective Knowledge (CK) entry or a plain argument. Repeatable.",
    ),
)
_building = together(
    _many(
        "--cc",
        metavar="COMPILER",
        help="The compiler to build with. Repeat it to compare compilers. [default: $CC, or cc]",
    ),
    click.option("--link", metavar="FLAGS", help="Linker flags and libraries to add to every variant, such as -lm."),
    click.option(
        "--build",
        metavar="COMMAND",
        help="The command that builds a PROGRAM that is a folder. [default: CMake or make, whichever it has]",
    ),
    click.option("--binary", metavar="PATH", help="Which program to time, if the build makes several."),
    click.option(
        "--placements",
        type=COUNT,
        metavar="N",
        help="Link each build at N different code addresses, so that a lucky memory layout is not taken for a speedup. "
        "[default: 8]",
    ),
    click.option("--rebuild", is_flag=True, help="Build again, even if a cached build exists."),
)
_running = together(
    click.option("--run", metavar="COMMAND", help="The command line that runs a build. [default: {program} {dataset}]"),
    click.option("--cmd-key", metavar="KEY", help="Which of a CK entry's commands to run."),
    _many(
        "--file",
        "files",
        metavar="PATH",
        help="Copy this file or folder into the folder that the variants run in. Repeatable.",
    ),
    _many(
        "--env",
        metavar="NAME=VALUE",
        callback=variables,
        help="Set an environment variable for the timed process. Repeatable.",
    ),
    click.option(
        "--prepare", metavar="COMMAND", help="A command to run before each timed run. Its own time is not counted."
    ),
    _many(
        "--runtime",
        "runtimes",
        metavar="NAME[:DEVICE]",
        help="For models: the runtime to use. Repeat it to compare runtimes. [default: chosen by the file's format]",
    ),
    _many(
        "--threads",
        type=COUNT,
        metavar="N",
        help="For models: the number of CPU threads. Repeat it to compare several. [default: the runtime chooses]",
    ),
    shape_option,
    _many(
        "--option",
        "options",
        callback=_values_by_key,
        metavar="KEY=VALUE",
        help="For models: pass a setting to the runtime. Give one key several values to compare them.",
    ),
    target_options,
    cpus_option,
    click.option(
        "--timeout",
        "timeout_s",
        type=SECONDS,
        metavar="SECONDS",
        help="Count a variant as failed if one run takes longer than this. "
        "[default: 50 times the baseline's time, and at least 10]",
    ),
)
_checking = together(
    _many(
        "--output-file",
        "outputs",
        metavar="FILE[:TYPE]",
        help="A file that the program writes, which must match the baseline's. Repeatable. "
        "[default: every file that a build writes]",
    ),
    click.option(
        "--tolerance",
        type=float,
        metavar="REL",
        help="The relative difference allowed between numbers in the outputs, such as 1e-6.",
    ),
    click.option(
        "--abs-tolerance",
        type=float,
        metavar="ABS",
        help="The absolute difference allowed between numbers in the outputs.",
    ),
    click.option(
        "--ignore-lines", metavar="REGEX", help="Do not compare the lines of output that match this regular expression."
    ),
    click.option(
        "--ignore-text",
        metavar="REGEX",
        help="Do not compare the text that matches this regular expression, such as a printed time.",
    ),
    click.option("--ignore-stderr", is_flag=True, help="Do not compare standard error."),
    click.option(
        "--samples",
        type=COUNT,
        metavar="N",
        help="For models: compare the outputs on only the first N samples. [default: all]",
    ),
    task_options,
    click.option(
        "--ignore-exit-code",
        is_flag=True,
        help="Do not count an exit code other than 0 as a failure. It must still match the baseline's.",
    ),
    click.option(
        "--no-check",
        "check",
        flag_value=False,
        default=True,
        help="Do not compare the variants' outputs with the baseline's.",
    ),
)
_timing = together(
    click.option(
        "--repeat",
        type=COUNT,
        metavar="N",
        help="The most rounds for each data set. A round runs every variant once. [default: 200]",
    ),
    click.option(
        "--min-rounds",
        type=COUNT,
        metavar="N",
        help="Run at least N rounds, even if the verdicts are clear sooner. [default: 0]",
    ),
    click.option(
        "--budget",
        "budget_s",
        type=SECONDS,
        metavar="SECONDS",
        help="The most time to spend timing each data set. [default: 60]",
    ),
    click.option(
        "--margin",
        type=float,
        metavar="SHARE",
        help="The smallest relative difference that counts as faster or slower. [default: 0.02]",
    ),
    click.option(
        "--alpha", type=float, metavar="P", help="The accepted probability that any verdict is false. [default: 0.05]"
    ),
    click.option(
        "--clock",
        type=click.Choice(["wall", "cpu", "program"]),
        help="Which time to measure: wall time, CPU time, or the program's own timer. "
        "[default: the program's timer if it has one, or else wall]",
    ),
    click.option(
        "--timer-file",
        metavar="FILE",
        help='The file to which the program writes its own time, as {"execution_time": SECONDS}.',
    ),
    click.option(
        "--loop-variable",
        metavar="NAME",
        help="The environment variable that tells the program how many times to repeat its work.",
    ),
    click.option(
        "--loops", type=COUNT, metavar="N", help="The value to give --loop-variable. [default: enough for about 20 ms]"
    ),
    click.option(
        "--seed", type=int, metavar="N", help="The seed for the random order of the runs. [default: a new one]"
    ),
    click.option("--fail-if-slower", is_flag=True, help="Exit with 1 if a variant is slower than the baseline."),
)


@click.command("speedup")
@click.argument("program", required=False)
@_variants
@_building
@_running
@_checking
@_timing
@click.option("--name", metavar="TEXT", help="What to call the experiment in lists and tables.")
@click.option(
    "--ck",
    "request",
    type=PATH,
    metavar="FILE",
    help="Read the experiment from a Collective Knowledge (CK) request, in JSON.",
)
@click.option(
    "--resume",
    type=PATH,
    metavar="DIR",
    help="Add rounds to the stopped or inconclusive experiment whose result is in this folder.",
)
@result_options
@click.pass_context
def command(
    context: click.Context,
    /,
    request: Path | None,
    resume: Path | None,
    output: Path | None,
    as_json: bool,
    **options: Any,
) -> int:
    """Tell a real speedup from noise, on each data set.

    PROGRAM is a C or C++ file, a folder, a CK program entry, or a TOML file that describes the whole experiment.

    \b
      bringup speedup filter.c --flags=-O2 --flags=-O3 --dataset day.pgm
      bringup speedup --command "sort -u words" --command "sort words | uniq"
      bringup speedup --model float.onnx --model int8.onnx --target ssh://board
    """
    typed = _typed(context, options)
    resume = resume and _resumed_folder(resume, output)
    try:
        translated = request and read_request(request)

        def job(run: Run) -> SpeedupResult:
            settings = {**translated.settings, **typed} if translated else typed
            result = speedup(**settings, resume=resume, progress=run.progress, checkpoint=run.checkpoint)
            return answered(result, translated) if translated else result

        if translated and translated.store and not output:
            output = new_folder_name("speedup", translated.store)
        return deliver("speedup", job, output=resume or output, as_json=as_json, resume=resume is not None)
    except BringupError as error:
        if request and as_json and error.partial is None:
            click.echo(json.dumps({"return": 1, "error": str(error)}))
        raise


def _typed(context: click.Context, options: dict[str, Any]) -> dict[str, Any]:
    """The options that the user gave, which override those of an experiment file."""
    default = ParameterSource.DEFAULT
    return {name: value for name, value in options.items() if context.get_parameter_source(name) != default}


def _resumed_folder(resume: Path, output: Path | None) -> Path:
    if output and resume.resolve() != output.resolve():
        raise InputError("a resumed result stays in its folder", subject="-o", remedy="leave -o out")
    return resume.parent if resume.is_file() else resume
