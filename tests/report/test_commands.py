"""The commands that a result suggests can be pasted as they are."""

import io
import shlex

import pytest
from msgspec.structs import replace
from rich.console import Console

from bringup.core.results.compare import CompareResult, Layer, Output, Side, Suspect
from bringup.core.results.fix import FixResult, Goal, Standing
from bringup.report.compare import next_steps
from bringup.report.kinds import drawer
from bringup.report.terminal import THEME
from bringup.results.provenance import stamped
from tests.compatibility import listing

GIVEN = ["my models/a.onnx", "b.onnx", "--inputs", "it's.npy"]


def comparison(*options, cause="weights", **fields):
    result = CompareResult(
        verdict="fail",
        reference=Side(path=GIVEN[0], format="onnx"),
        candidate=Side(path=GIVEN[1], format="onnx"),
        layers=[Layer(reference="conv:0", candidate="conv:0", nodes=["conv"], status="suspect")],
        suspects=[Suspect(nodes=["conv"], cause=cause, evidence="It differs.", layer=0)],
        command=["bringup", "compare", *GIVEN, *options],
    )
    return replace(stamped(result), **fields)


def suggested(result):
    console = Console(file=io.StringIO(), width=60, theme=THEME)
    drawer(result).show(result, console)
    lines = console.file.getvalue().splitlines()
    return [shlex.split(line[line.index("bringup ") :])[1:] for line in lines if "b.onnx --inputs" in line]


def test_a_fault_suggests_a_repair_with_the_options_that_fix_takes():
    result = comparison("-o", "out", "--hash", "--top=3", "--task", "tensor", "--metrics", "kl")
    assert suggested(result) == [["fix", *GIVEN, "--task", "tensor"]]


def test_every_option_that_fix_lacks_is_accounted_for():
    by_path = dict(listing.commands())
    compare, fix = (
        {flag for option in by_path[f"bringup {name}"].params for flag in (*option.opts, *option.secondary_opts)}
        for name in ("compare", "fix")
    )
    known = {*next_steps.CHANGE_THE_VERDICT, *next_steps.OTHER_OPTIONS, *next_steps.SWITCHES, "--extract"}
    assert compare - fix == known


def test_an_unknown_cause_suggests_examining_its_layer():
    result = comparison("--precision", "int8", cause="unknown")
    assert suggested(result) == [["compare", *GIVEN, "--precision", "int8", "--examine", "conv:0"]]


def test_a_partial_candidate_suggests_the_outputs_that_it_has():
    outputs = [Output(name="boxes", candidate="boxes"), Output(name="masks", checked=False, reason="it is missing")]
    assert suggested(comparison(suspects=[], outputs=outputs)) == [["compare", *GIVEN, "--outputs", "boxes"]]


def test_a_repair_that_misses_its_goal_suggests_a_larger_size():
    standing = Standing(size_bytes=1000, variant="quantized")
    result = FixResult(
        reference=GIVEN[0],
        candidate=GIVEN[1],
        goal=Goal(max_size_bytes=1200),
        before=standing,
        after=standing,
        command=["bringup", "fix", *GIVEN, "--max-size", "1.2x"],
    )
    assert suggested(stamped(result)) == [["fix", *GIVEN, "--max-size", "1.80x"]]


def test_a_result_from_another_folder_goes_there_first():
    (command,) = next_steps.commands(comparison(directory="/data/my project")).values()
    assert shlex.split(command) == ["cd", "/data/my project", "&&", "bringup", "fix", *GIVEN]


@pytest.mark.parametrize("origin", [{"author": "a stranger"}, {"command": []}])
def test_only_the_users_own_command_line_is_suggested(origin):
    assert suggested(comparison(**origin)) == []
