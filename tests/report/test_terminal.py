"""Every kind of result on narrow and wide screens, with long names and paths."""

import fcntl
import io
import os
import pty
import re
import shlex
import struct
import termios
from collections import Counter
from contextlib import redirect_stdout, suppress
from functools import cache
from pathlib import Path

import click
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from rich.cells import cell_len
from rich.console import Console

from bringup.cli.delivery import present
from bringup.cli.main import run
from bringup.core.results.base import KINDS
from bringup.report.kinds import drawer
from bringup.report.terminal import THEME, say, styled, table
from bringup.results.store import decode
from tests.compatibility import listing
from tests.compatibility.update import STORED
from tests.support import states

SCREEN_LINES = 24
SCOPE = "/model/backbone/encoder/stages.3/blocks.11/self_attention/"
FOLDER = "/data/projects/keyword-spotting/exports/2031-03-nightly/quantised-per-channel/"
REPORTS = Path("/data/projects/keyword spotting/all the runs of the nightly job/20310304-100000-compare-a1b2c3")
VERDICTS = re.compile(
    r"\b(PASS|FAIL|FIXED|ok|suspect|inherited|fail|unavailable|faster|baseline|agrees|yes|no)\b(?![/.]\w)"
)


@cache
def long_named(kind):
    text = (STORED / f"{kind}.1.json").read_text()
    text = re.sub(r'"(conv|relu|pool|pooled|flat|flatten|fc|logits)(_out)?"', rf'"{SCOPE}\1\2"', text)
    text = re.sub(r'"([\w/]+\.(onnx|npy|log|txt))"', rf'"{FOLDER}\1"', text)
    return decode(text.encode(), kind)


def many_suspects():
    result = long_named("compare")
    layers = [replace(result.layers[1], reference=f"{SCOPE}{number}/Conv") for number in range(300)]
    suspects = [replace(result.suspects[0], layer=number, nodes=[layers[number].reference]) for number in range(40)]
    return replace(result, layers=layers, suspects=suspects, examined=[])


def many_nodes():
    return replace(long_named("inspect"), nodes=long_named("inspect").nodes * 100)


def many_runtimes(count):
    result = long_named("bench")
    return replace(result, runs=[replace(result.runs[0], runtime=f"onnxruntime:{number}") for number in range(count)])


def three_boards():
    result, urls = long_named("matrix"), [f"ssh://engineer@rb3-gen2-{number}.lab.example:2222" for number in range(3)]
    rows = [replace(row, target=url) for url in urls for row in result.rows]
    return replace(result, rows=rows, settings=replace(result.settings, targets=urls))


RESULTS = {
    **{kind: lambda kind=kind: long_named(kind) for kind in KINDS},
    "many suspects": many_suspects,
    "many nodes": many_nodes,
    "two runtimes": lambda: many_runtimes(2),
    "eight runtimes": lambda: many_runtimes(8),
    "three boards": three_boards,
}
ORDINARY = {
    **{kind: lambda kind=kind: states.stored(kind) for kind in KINDS},
    **{name: RESULTS[name] for name in ("many suspects", "many nodes", "eight runtimes", "three boards")},
    "several faults": states.several_faults,
    "a task": states.worst_samples,
    "failed repair": states.failed_repair,
    "decided speedup": states.decided_speedup,
    "NPU rows": states.npu_rows,
    "two logs": lambda: states.faults_in_two_logs("2026-03-01T10:00:05"),
}


@pytest.fixture
def printed(monkeypatch):
    def print_at(result, columns):
        monkeypatch.setenv("COLUMNS", str(columns))
        with redirect_stdout(io.StringIO()) as stream:
            present(result, REPORTS, as_json=False)
        return stream.getvalue()

    return print_at


class Screen(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def on_screen(monkeypatch):
    """The rows that a terminal of 80 columns shows, with those that have scrolled away."""

    def print_on(result, lines):
        monkeypatch.setenv("COLUMNS", "80")
        monkeypatch.setenv("LINES", str(lines))
        with redirect_stdout(Screen()) as stream:
            present(result, Path("out"), as_json=False)
        plain = re.sub(r"\x1b\[[\d;]*m", "", stream.getvalue())
        return [line[start : start + 80] for line in plain.splitlines() for start in range(0, len(line) or 1, 80)]

    return print_on


def is_among(word, words):
    """Whole, or with its middle left out."""
    start, ellipsis, end = word.partition("...")
    return word in words or (bool(ellipsis) and any(one.startswith(start) and one.endswith(end) for one in words))


@pytest.mark.parametrize("columns", [60, 80, 120])
@pytest.mark.parametrize("name", RESULTS)
def test_an_answer_fits_the_width_and_loses_no_word_or_verdict(printed, name, columns):
    result = RESULTS[name]()
    shown, unbounded = printed(result, columns), printed(result, 2000)
    lines, words = shown.replace("─", "").splitlines(), set(unbounded.split())

    too_wide = [line for line in shown.splitlines() if len(line) > columns and str(REPORTS) not in line]
    assert [line for line in too_wide if len(line.split()) > 1] == []
    assert [word for line in lines for word in line.split() if not is_among(word, words)] == []
    assert not Counter(VERDICTS.findall(unbounded)) - Counter(VERDICTS.findall(shown))
    assert lines[-1].endswith(f"{REPORTS}/report.html")


@pytest.mark.parametrize("name", ORDINARY)
def test_what_is_on_the_screen_at_the_end_is_the_whole_answer(on_screen, name):
    result = ORDINARY[name]()
    answer = Console(file=io.StringIO(), width=80, theme=THEME)
    drawer(result).show(result, answer)
    rows = on_screen(result, SCREEN_LINES)[1 - SCREEN_LINES :]  # the prompt takes a line
    assert "".join(answer.file.getvalue().split()) in "".join("".join(rows).split())
    assert rows[-1] == "Report: out/report.html"


@pytest.mark.parametrize("name", ORDINARY)
def test_a_short_screen_changes_the_order_and_loses_nothing(on_screen, name):
    short, tall = (on_screen(ORDINARY[name](), lines) for lines in (SCREEN_LINES, 500))
    assert Counter(filter(None, short)) - Counter(["=" * 80]) == Counter(filter(None, tall))


def test_the_answer_comes_first_where_all_of_it_is_in_view(on_screen, printed):
    assert on_screen(states.stored("compare"), 500)[0].startswith("FAIL")
    assert printed(states.stored("compare"), 80).startswith("FAIL")


def test_an_answer_taller_than_the_screen_ends_with_its_verdict(on_screen):
    assert on_screen(states.stored("compare"), 5)[-2].startswith("FAIL")


def test_the_table_of_layers_keeps_its_operators_at_80_columns(printed):
    assert re.search(r"layer +op +status", printed(long_named("compare"), 80))


@pytest.mark.parametrize("columns", range(30, 70, 4))
def test_a_path_with_spaces_is_not_broken(printed, columns):
    path = "the nightly job/my old models/tiny one.onnx"
    result = replace(states.stored("dump"), source=path, command=["bringup", "dump", path])
    assert path in printed(result, columns)


def test_a_pipe_keeps_each_sentence_on_one_line(printed):
    assert f"departs from tiny.onnx at {SCOPE}conv" in printed(long_named("compare"), "")


@pytest.mark.parametrize("kind", ["matrix", "speedup"])
def test_an_unfinished_result_gives_the_command_that_continues_it(printed, kind):
    lines = printed(replace(long_named(kind), complete=False), 60).splitlines()
    assert shlex.split(lines[-3]) == ["bringup", kind, "--resume", str(REPORTS)]


@pytest.mark.parametrize(
    "command",
    [f"bringup compare {FOLDER}a.onnx 'my models/b.onnx' --inputs x.npy", "`ssh-keygen -R board -f known hosts`"],
)
def test_a_command_is_never_broken(command):
    console = Console(file=io.StringIO(), width=30, theme=THEME)
    say(console, f"  1. To find out why the two of them differ, run: {command}")
    assert console.file.getvalue().splitlines() == [
        "  1. To find out why the two",
        "     of them differ, run:",
        f"     {command}",
    ]


def test_an_error_is_wrapped_between_words(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    lines = cli("runs", "show", f"{FOLDER}gone").stderr.splitlines()
    assert f"{FOLDER}gone:" in lines[0] + lines[1]
    assert all(len(line) <= 40 or len(line.split()) == 1 for line in lines)


def test_a_real_terminal_is_asked_for_its_size(cli):
    screen, child_side = pty.openpty()
    fcntl.ioctl(child_side, termios.TIOCSWINSZ, struct.pack("4H", 24, 70, 0, 0))
    arguments = ("runs", "show", STORED / "compare.1.json", "-o", "out")
    shown = b""
    with cli.start(*arguments, stdout=child_side, env={"TERM": "xterm", "LINES": ""}), suppress(OSError):
        os.close(child_side)
        while chunk := os.read(screen, 4096):
            shown += chunk
    os.close(screen)
    lines = re.sub(r"\x1b\[[\d;]*m", "", shown.decode()).splitlines()
    assert len(lines) > SCREEN_LINES and any(line.startswith("FAIL") for line in lines[1 - SCREEN_LINES :])
    assert max(map(len, lines)) <= 70


CELLS = st.lists(st.text("ab/推", min_size=1, max_size=50), max_size=4).map(" ".join)


@given(st.lists(st.lists(CELLS, min_size=4, max_size=4), max_size=4), st.integers(40, 130))
def test_any_table_stays_inside_the_screen_with_its_verdicts_and_figures(rows, columns):
    drawn = table("a", "b", "c", "d", "time>", "verdict", optional=("c",))
    for row in rows:
        drawn.add_row(*map(styled, [*row, "12.5 ms to 14 ms", "inconclusive"]))
    console = Console(file=io.StringIO(), width=columns, theme=THEME)
    console.print(drawn, soft_wrap=True)
    shown = console.file.getvalue()
    assert max(map(cell_len, shown.splitlines())) <= columns
    assert shown.count("12.5 ms to 14 ms") == shown.count("inconclusive") == len(rows)


def test_names_that_differ_only_near_their_start_stay_apart():
    drawn = table("layer", "status")
    for number in range(3):
        drawn.add_row(styled(f"/encoder/layer.{number}{SCOPE}MatMul"), styled("ok"))
    console = Console(file=io.StringIO(), width=40, theme=THEME)
    console.print(drawn)
    assert len(set(console.file.getvalue().splitlines()[2:])) == 3


def test_notes_on_layer_times_become_one_word_above_them(printed):
    notes = ["Layer times: the reference's sum to 90%.", "The inputs are random.", "Layer times: they vary."]
    result = states.stored("compare")
    layers = [replace(layer, candidate_time_us=5.0) for layer in result.layers]
    shown = printed(replace(result, layers=layers, notes=notes), 120)
    assert [line for line in shown.splitlines() if line.startswith("note:")] == ["note: The inputs are random."]
    assert "rough" in shown


def test_a_remedy_that_suspects_share_is_given_once(printed):
    assert printed(many_suspects(), 80).count("Try: ") == 1


@pytest.mark.parametrize("columns", [60, 80])
def test_help_breaks_no_word_or_flag(monkeypatch, capsys, columns):
    monkeypatch.setenv("COLUMNS", str(columns))
    for path, command in listing.commands():
        assert run([*path.split()[1:], "--help"]) == 0
        shown = capsys.readouterr().out
        prose = [line for line in shown.splitlines() if "bringup " not in line]  # an example is never broken
        assert max(map(len, prose)) <= columns, path
        options = [option for option in command.params if isinstance(option, click.Option) and not option.hidden]
        written = " ".join(part.help or "" for part in (command, *options))
        assert set(written.replace("\b", "").split()) <= set(shown.split()), path


def test_a_mistyped_command_gets_a_suggestion(cli):
    assert "Did you mean 'bench'?" in cli("bnch").stderr
