"""A runtime that crashes or hangs, and a user who loses patience."""

import json
import signal
import time

import numpy as np
import psutil
import pytest

import bringup
from bringup.core.errors import Interrupted
from tests.support.tiny import normal, write

LOOPING = """(float[1,8] x) => (float[1,8] y) {
    a = Relu(x)
    y = Loop(turns, yes, a) <body = turn (int64 i, bool go, float[1,8] v) => (bool on, float[1,8] w) {
        on = Identity(go) w = Abs(v) }> }"""


@pytest.fixture
def endless(tmp_path):
    paths = [write(tmp_path / f"{turns}.onnx", LOOPING, turns=np.int64(turns), yes=True) for turns in (1, 2**62)]
    return ("compare", *paths, "--json", "-o", tmp_path / "out")


def busy_child(command):
    """The process that runs the models, once it is well into the endless one."""
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline:
        for child in psutil.Process(command.pid).children():
            if child.cpu_times().user > 2.5:
                return child
        time.sleep(0.1)
    raise AssertionError("no runtime started")


def test_a_hang_is_a_result(cli, endless):
    outcome = cli(*endless, "--timeout", 6)
    assert (outcome.code, outcome.json["verdict"], outcome.json["failure"]["timed_out"]) == (1, "fail", True)
    assert outcome.json["failure"]["stage"] == "running the candidate"


def test_a_crash_is_a_result(cli, endless, tmp_path):
    with cli.start(*endless) as command:
        busy_child(command).send_signal(signal.SIGSEGV)
        stdout, stderr = command.communicate()
    assert (command.returncode, json.loads(stdout)["failure"]["signal"], stderr) == (1, "SIGSEGV", "")
    assert "SIGSEGV" in (tmp_path / "out" / "report.html").read_text()


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_no_child_and_no_file_outlives_an_interruption(cli, endless, tmp_path, ending):
    with cli.start(*endless, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as command:
        child = busy_child(command)
        command.send_signal(ending)
        command.communicate()
    assert command.returncode == (130 if ending == signal.SIGINT else -signal.SIGKILL)
    deadline = time.monotonic() + 30
    while child.is_running() and child.status() != psutil.STATUS_ZOMBIE:
        assert time.monotonic() < deadline
        time.sleep(0.1)
    assert list(tmp_path.glob("out/*")) == []


def test_an_interrupted_comparison_keeps_its_samples(resnet):
    def impatient(step):
        if step.done > 20 and not pressed:
            pressed.append(step)
            raise KeyboardInterrupt

    pressed = []
    with pytest.raises(Interrupted) as stop:
        bringup.compare(
            resnet.reference, resnet.converted("float", "padding"), normal(2000, 3, 32, 32), progress=impatient
        )
    partial = stop.value.partial
    assert not partial.complete and 0 < partial.samples < 2000
    assert "/layer2/layer2.1/conv1/Conv" in partial.suspects[0].nodes


def test_a_reference_that_does_not_load_leaves_both_sides_described(tmp_path):
    model = write(tmp_path / "a.onnx", "(int8[1,8] x) => (int8[1,8] y) { y = Tanh(x) }")
    result = bringup.compare(model, model)
    assert result.failure and result.reference.format == result.candidate.format == "onnx"
