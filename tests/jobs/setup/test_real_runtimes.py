"""The real wheels and Pythons, downloaded once, on boards behind real ssh servers."""

import subprocess
import sys

import pytest

import bringup
from bringup.runtimes import trial
from tests.support.boards import busybox_board

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]  # downloads, and an emulator

BRIEFLY = {"runs": 2, "warmup": 1, "profile": False}


@pytest.fixture(scope="module", autouse=True)
def downloads(tmp_path_factory):
    pytest.importorskip("ai_edge_litert")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


def set_up(attempts=2, **options):
    try:
        return bringup.setup(**options)
    except bringup.UnavailableError as error:
        if "cannot reach its index" in error.cause or "cannot download" in error.cause:
            if attempts > 1:  # a download may drop
                return set_up(attempts - 1, **options)
            pytest.skip(f"needs to download: {error.cause} {error.details}")
        raise


def check_models_run(tmp_path, version, **options):
    for write in (trial._onnx, trial._tflite):
        model = write(tmp_path).path
        result = bringup.bench(model, **BRIEFLY, **options)
        assert (result.runs[0].status, result.versions["target python"].startswith(version)) == ("ok", True)
        assert bringup.compare(model, model, samples=1, **options).verdict == "pass"


def files(root):
    return {path for path in root.rglob("*") if path.is_file()}


def test_boards_with_no_python_and_with_a_bare_one(cli, ssh_board, tmp_path):
    with busybox_board() as board:
        root = board.work.parents[3]
        before = files(root)
        result = set_up(**board.options)
        assert "a pushed glibc" in result.python
        assert [(one.name, one.ran_model) for one in result.runtimes] == [("onnxruntime", True), ("litert", True)]
        check_models_run(tmp_path, "3.11", **board.options)
        assert all(path.is_relative_to(board.work) for path in files(root) - before)

        installed = {path: path.stat().st_mtime_ns for path in files(board.work / "runtime")}
        assert "Nothing was sent" in cli("setup", *board.flags).stdout
        assert {path: path.stat().st_mtime_ns for path in files(board.work / "runtime")} == installed

        assert bringup.setup(remove=True, **board.options).action == "removed"
        assert files(root) == before

    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    options = {"target": f"{ssh_board.url}{tmp_path}/work", "ssh_config": ssh_board.ssh_config}
    result = set_up(**options, python=tmp_path / "bare/bin/python")
    assert result.python.startswith("the board's Python")
    assert [part.name.split()[0] for part in result.parts] == ["onnxruntime", "ai-edge-litert", "numpy"]
    check_models_run(tmp_path, sys.version.split()[0], **options)


def test_an_aarch64_board(cli, tmp_path):
    with busybox_board(arm=True) as board:
        result = set_up(**board.options)
        assert (result.target.architecture, len(result.runtimes)) == ("aarch64", 2)
        check_models_run(tmp_path, "3.11", **board.options)

        (tmp_path / "main.c").write_text('#include <stdio.h>\nint main(void) { puts("42"); }\n')
        built = cli(
            "speedup", "main.c", "--flags=-O0", "--flags=-O2", "--placements=1", "--repeat=2", *board.flags, "--json"
        )
        assert "aarch64-linux-gnu-gcc -static" in " ".join(built.json["notes"])
        assert all(one["samples"] for one in built.json["trials"])
