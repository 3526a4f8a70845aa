"""`bringup compat msaccucmp`: its command lines, its files and its exit codes."""

from __future__ import annotations

import re
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial, wraps
from itertools import count
from os import cpu_count
from pathlib import Path
from typing import Any

import click

from bringup.cli.main import print_error
from bringup.cli.options import COUNT, PATH, WholeNumber, together
from bringup.core.errors import InputError, unreadable
from bringup.core.results.compare import CompareResult
from bringup.formats.ascend.names import mangle
from bringup.jobs.compare import compare as compare_sides
from bringup.jobs.msaccucmp.codes import Code, Refusal, refusing_with
from bringup.jobs.msaccucmp.convert import Conversion, convert_file, dump_files
from bringup.jobs.msaccucmp.elements import Elements
from bringup.jobs.msaccucmp.table import Row, Table
from bringup.jobs.msaccucmp.verdict import advise
from bringup.report import msaccucmp as report
from bringup.report.text import printable
from bringup.report.wrapping import tell
from bringup.results.files import write_whole

INDEX = WholeNumber(min=0)

sides = together(
    click.option(
        "-m", "--my_dump_path", "dump", type=PATH, required=True, help="The device's dump folder, or an .npy file."
    ),
    click.option(
        "-g",
        "--golden_dump_path",
        "truth",
        type=PATH,
        required=True,
        help="The reference's dump folder, or an .npy file.",
    ),
)
shared = together(
    click.option(
        "-out",
        "--output",
        "folder",
        type=PATH,
        default=".",
        help="The folder to write to. [default: the current folder]",
    ),
    click.option(
        "-o", "--output_tensor", type=INDEX, metavar="I", help="Use only the operator's output with this index."
    ),
    click.option(
        "-i", "--input_tensor", type=INDEX, metavar="I", help="Use only the operator's input with this index."
    ),
    click.option("-c", "--custom_script_path", "script", hidden=True),
    click.option("-v", "--version", type=click.Choice(["1", "2"]), hidden=True, expose_value=False),
)


def with_exit_codes(function: Callable[..., Code]) -> Callable[..., int]:
    @wraps(function)
    def run(**options: Any) -> int:
        try:
            if options.pop("script", None) or options.pop("post_process", None):
                raise _bad_parameter(
                    "-c, -p", "bringup does not run plug-in scripts or read PyTorch .h5 files", "leave it out"
                )
            with refusing_with(Code.PATH):
                for path in (path for key, path in options.items() if isinstance(path, Path) and key != "folder"):
                    try:
                        path.stat()
                    except OSError as error:
                        raise unreadable(path, error) from None
                return int(function(**options))
        except Refusal as refusal:
            print_error(refusal.error)
            return int(refusal.code)

    return run


@click.group("msaccucmp")
def command() -> None:
    """Take msaccucmp's command line and write its files. Unlike msaccucmp, a mismatch exits with 1."""


@command.command()
@sides
@click.option("-f", "--fusion_rule_file", "model", type=PATH, help="The model's JSON, or the .om itself.")
@click.option(
    "-q", "--quant_fusion_rule_file", "rules", type=PATH, help="The fusion rules that AMCT wrote for a quantised model."
)
@click.option(
    "-cf",
    "--close_fusion_rule_file",
    "unfused",
    type=PATH,
    help="The JSON of the same model, built with fusion turned off.",
)
@shared
@click.option(
    "-alg",
    "--algorithm",
    default="all",
    help="The metrics to compute, by number (0-9) or name, separated by commas. [default: all]",
)
@click.option("-a", "--algorithm_options", hidden=True, expose_value=False)  # no built-in metric has options
@click.option(
    "-r",
    "--range",
    "span",
    metavar="START,END,STEP",
    help="Compare only this range of operators, counted from 1. An END of -1 is the last.",
)
@click.option("-s", "--select", metavar="I,J", help="Compare only the operators with these numbers, counted from 1.")
@click.option("-op", "--op_name", metavar="NAME", help="Report one tensor of this operator, element by element.")
@click.option(
    "-n",
    "--topn",
    type=WholeNumber(1, 10_000),
    default=20,
    help="With -op: how many of the worst elements to list. [default: 20]",
)
@click.option(
    "-ml", "--max_line", type=COUNT, default=1_000_000, help="With -op: the most lines in each file. [default: 1000000]"
)
@click.option("--ignore_single_op_result", "worst_only", is_flag=True, help="With -op: leave out the full listing.")
@click.option(
    "-overflow_detection",
    "overflow",
    is_flag=True,
    help="Add the column OverFlow, which marks tensors that overflowed.",
)
@click.option("-advisor", is_flag=True, help="Also write advisor_summary.txt, with the likely cause.")
@click.option("-map", "--mapping", is_flag=True, help="Only list which file is compared with which.")
@click.option(
    "-max", "--max_cmp_size", "max_elements", type=INDEX, metavar="N", help="Measure the first N elements only."
)
@click.option("-ffts", is_flag=True, hidden=True)
@click.option("-p", "--post_process", hidden=True)
@with_exit_codes
def compare(*, dump: Path, truth: Path, folder: Path, **options: Any) -> Code:
    """Compare a dump with ground truth, and write result_TIME.csv."""
    maps = list(filter(None, (options["model"], options["rules"], options["unfused"])))
    algorithms, table = _algorithms(options["algorithm"]), Table(dump, truth, maps)
    rows = _select_rows(list(table.rows()), options["span"], options["select"])
    if options["ffts"]:
        tell("note: -ffts is ignored: the slices of an operator are always joined.")
    if options["mapping"]:
        _write(_timestamped(folder, "mapping", ".csv"), report.mapping_csv(rows))
        return Code.PASSED
    if options["op_name"] is not None:
        rows = [_find_row(rows, options["op_name"], _side(options) or ("output", 0))]
    with refusing_with(Code.INCOMPARABLE):
        result = compare_sides(truth, dump, map=maps)
    rows = _measure(table, rows, algorithms, options["max_elements"])
    chosen = bool(options["span"] or options["select"])
    if options["op_name"] is not None:
        _examine(table, rows[0], folder, options["topn"], None if options["worst_only"] else options["max_line"])
    else:
        overflow = options["overflow"] or options["advisor"]
        _write_result(table, rows, algorithms, folder, sequence=chosen, overflow=overflow)
        if not dump.is_dir() and rows:
            _show(_figures(rows[0], algorithms))
    return _conclude(rows, result, folder, whole=not chosen and options["op_name"] is None, advisor=options["advisor"])


@command.command("file_compare")
@sides
@click.option("-out", "--output", "folder", type=PATH, required=True, help="The folder to write to.")
@with_exit_codes
def file_compare(*, dump: Path, truth: Path, folder: Path) -> Code:
    """Compare two .npy files, and write file_result_TIME.txt."""
    if dump.is_dir() or truth.is_dir():
        raise _bad_parameter("-m, -g", "file_compare takes two .npy files", "use compare for folders")
    table, algorithms = Table(dump, truth, []), list(report.ALGORITHMS)
    with refusing_with(Code.INCOMPARABLE):
        result = compare_sides(truth, dump)
    rows = [table.measured(row, sum(report.ALGORITHMS.values(), ())) for row in table.rows()]
    _show(figures := "\n".join(_figures(row, algorithms) for row in rows))
    _write(_timestamped(folder, "file_result", ".txt"), figures + "\n")
    return advise(rows, result, whole=True)[0]


@command.command()
@click.option("-d", "--dump_file", "dump", type=PATH, required=True, help="A dump file, or the folder of some.")
@shared
@click.option(
    "-t",
    "--type",
    "kind",
    type=click.Choice(["npy", "msnpy", "bin"]),
    default="npy",
    help="The type of file to write. [default: npy]",
)
@click.option("-f", "--format", "layout", help="The layout to convert to, such as NCHW. [default: the device's]")
@click.option("-s", "--shape", metavar="A,B,C", help="With -f: the shape, where the dump does not give it.")
@with_exit_codes
def convert(*, dump: Path, folder: Path, kind: str, layout: str | None, shape: str | None, **options: Any) -> Code:
    """Write each tensor of dump files as an array."""
    dims = tuple(_numbers("-s", shape)) if shape else None
    if dims and (not layout or min(dims) < 1):
        raise _bad_parameter("-s", "needs -f, and sizes of 1 or more", "give, for example, -f NCHW -s 1,3,224,224")
    conversion, code = Conversion(folder, kind, layout and layout.upper(), dims, _side(options)), Code.PASSED
    for file in dump_files(dump):
        try:
            for written in convert_file(file, conversion):
                click.echo(f"Wrote {printable(written)}")
        except Refusal as refusal:  # it spoils only its own file
            print_error(refusal.error)
            code = code or refusal.code
    return code


@command.command(hidden=True, context_settings={"ignore_unknown_options": True, "allow_extra_args": True})
@with_exit_codes
def overflow() -> Code:
    raise _bad_parameter(
        "overflow", "bringup does not read Opdebug files", "use compare -overflow_detection on a tensor dump"
    )


def _bad_parameter(subject: str, cause: str, remedy: str, details: Sequence[str] = ()) -> Refusal:
    return Refusal(Code.PARAMETER, InputError(cause, subject=subject, remedy=remedy, details=details))


def _numbers(flag: str, text: str) -> list[int]:
    if not re.fullmatch(r"\s*-?\d{1,18}\s*(,\s*-?\d{1,18}\s*)*", text):
        raise _bad_parameter(flag, f"{text!r} is not a list of numbers", "separate them with commas")
    return [int(word) for word in text.split(",")]


def _algorithms(text: str) -> list[str]:
    names = list(report.ALGORITHMS)
    spellings = {key: [name] for number, name in enumerate(names) for key in (str(number), name.lower())}
    spellings["all"] = names
    words = [word.strip().lower() for word in text.split(",") if word.strip()]
    if not words or not spellings.keys() >= set(words):
        raise _bad_parameter(
            "-alg", f"{text!r} is not a list of metrics", f"choose from all, 0 to 9, {', '.join(names)}"
        )
    return [name for name in names if any(name in spellings[word] for word in words)]


def _side(options: dict[str, Any]) -> tuple[str, int] | None:
    given = [(side, options[f"{side}_tensor"]) for side in ("input", "output") if options[f"{side}_tensor"] is not None]
    if len(given) > 1:
        raise _bad_parameter("-o, -i", "only one can be given", "leave one out")
    return given[0] if given else None


def _select_rows(rows: list[Row], span: str | None, select: str | None) -> list[Row]:
    if span and select:
        raise _bad_parameter("-r, -s", "only one can be given", "leave one out")
    if span:
        numbers = _numbers("-r", span)
        if len(numbers) != 3 or min(numbers[0], numbers[2]) < 1:
            raise _bad_parameter("-r", f"{span!r} is not START,END,STEP", "give, for example, 1,-1,2")
        places: Sequence[int] = range(numbers[0], numbers[1] + 1 if numbers[1] >= 0 else 1 << 62, numbers[2])
    elif select:
        places = _numbers("-s", select)
    else:
        return rows
    if not (chosen := [row for row in rows if row.sequence in places]):
        raise _bad_parameter(
            "-r" if span else "-s",
            "selects none of the dumped operators",
            "operators count from 1, in the model's order",
        )
    return chosen


def _find_row(rows: Sequence[Row], name: str, side: tuple[str, int]) -> Row:
    own = [row for row in rows if row.node.name == name] or [r for r in rows if mangle(r.node.name) == mangle(name)]
    for row in own:
        if (row.side, row.position) == side:
            return row
    choices = [row.label for row in own or rows if row.side][:10]
    raise _bad_parameter("-op", f"the dump has no tensor {name}:{side[0]}:{side[1]}", "choose one that it has", choices)


def _measure(table: Table, rows: Sequence[Row], algorithms: Sequence[str], max_elements: int | None) -> list[Row]:
    metrics = [field for name in algorithms for field in report.ALGORITHMS[name]]
    with ThreadPoolExecutor(cpu_count()) as pool:
        return list(pool.map(partial(table.measured, metrics=metrics, max_elements=max_elements), rows))


def _write_result(
    table: Table, rows: Sequence[Row], algorithms: Sequence[str], folder: Path, *, sequence: bool, overflow: bool
) -> None:
    has_addresses = table.truth.format == "ascend"
    content = report.result_csv(rows, algorithms, sequence=sequence, overflow=overflow, truth_address=has_addresses)
    _write(_timestamped(folder, "result", ".csv"), content)


def _conclude(rows: Sequence[Row], result: CompareResult, folder: Path, *, whole: bool, advisor: bool) -> Code:
    """Print the files that were damaged or missing, then the verdict."""
    code, advice = advise(rows, result, whole=whole)
    if advisor:
        _write(folder / "advisor_summary.txt", report.advisor_summary(advice))
    for row in [row for row in rows if row.damaged or not row.side][:10]:
        tell(f"{row.node.name}: {row.reason}", stream=sys.stdout)
    tell(f"{advice.row.node.name}: {advice.text}" if advice.row else advice.text, stream=sys.stdout)
    return code


def _examine(table: Table, row: Row, folder: Path, top: int, lines: int | None) -> None:
    if row.sums is None:
        code = Code.DUMP_DATA if row.damaged else Code.SHAPE if row.truth_path else Code.NO_DUMP_FILE
        raise Refusal(code, InputError(row.reason, subject=row.label))
    elements = Elements(*(side.real() for side in table.tensor_pair(row)))
    order = table.dump.graph.info(row.tensor).layout or "ND"
    for name, content in report.element_files(row, order, elements, top=top, lines_per_file=lines):
        if name.endswith(("_summary.txt", "_topn.csv")):
            click.echo(content)
        _write(folder / name, content)


def _figures(row: Row, algorithms: Sequence[str]) -> str:
    lines = [f"{name}: {report.figure(row, name)}" for name in algorithms]
    return "\n".join(filter(None, [*lines, printable(row.reason)]))


def _show(lines: str) -> None:
    for line in lines.splitlines():
        tell(line, stream=sys.stdout)


def _timestamped(folder: Path, stem: str, suffix: str) -> Path:
    """Named by the second. Where that name is taken, the next second's is used, so that nothing is overwritten."""
    names = (
        f"{stem}_{time.strftime('%Y%m%d%H%M%S', time.localtime(moment))}{suffix}" for moment in count(int(time.time()))
    )
    return next(folder / name for name in names if not (folder / name).exists())


def _write(path: Path, content: str) -> None:
    write_whole(path, content)
    click.echo(f"Wrote {printable(path)}")
