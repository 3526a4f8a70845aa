"""A fatal line is never called clean, and a healthy log raises no alarm."""

import gzip
import lzma
import subprocess
import sys

import pytest

from bringup.formats.archives import zstd
from tests.support.logs import CRASH, CRASH_FIELDS, QUIET, known, prefixed, timeout

TRACEBACK = 'Traceback (most recent call last):\n  File "run.py", line 3, in <module>\n    load(x)\n{}\n'.format
FATAL = {
    "Segmentation fault (core dumped)": "does not own",
    "run.sh: line 4:  812 Illegal instruction     ./infer": "this CPU lacks",
    "Killed": "lack of memory",
    "03-04 10:00:00.100  41  41 F libc    : Fatal signal 7 (SIGBUS), code 2 in tid 41": "/dev/shm|mapping",
    "Crashed: Thread: SIGSEGV 0x7": "does not own",
    "[  9.100000] Out of memory: Killed process 7 (server) total-vm:9kB": "server",
    "[  9.100000] Kernel panic - not syncing: stuck in the driver": "stuck in the driver",
    "[  9.100000] Internal error: Oops: 96000004 [#1] SMP": "Oops",
    "[  9.100000] infer[33]: segfault at 0 ip 7f sp 7e error 4 in libnpu.so[7f+10]": "libnpu.so",
    "terminate called after throwing an instance of 'std::out_of_range'\n  what():  no axis\nAborted": "no axis",
    "thread 'main' panicked at src/main.rs:2:5:\nno device": "no device",
    'Exception in thread "main" java.lang.IllegalStateException: closed\n\tat A.main(A.java:3)': "closed",
    "E/AndroidRuntime: FATAL EXCEPTION: main\nProcess: a.b, PID: 4\njava.lang.Error: no model": "no model",
    "F0304 10:00:00.000001  41 net.cc:9] Check failed: rank == 4": "rank == 4",
    "infer: net.c:9: load: Assertion `size > 0' failed.": "size > 0",
    "./infer: error while loading shared libraries: libnpu.so.2: cannot open shared object file": "libnpu.so.2",
    "03-04 10:00:00.100  41  41 F DEBUG   : Abort message: 'acme.Error: no loader'": "no loader",
    "abort() was called at PC 0x400d1234 on core 1": "0x400d1234",
    "infer(59,0x103) malloc: Heap corruption detected, free list is damaged": "its own memory",
    "[  9.100000] infer[33]: unhandled level 3 translation fault (11) at 0xf0, in libnpu.so[7f+10]": "libnpu.so",
    "double free or corruption (out)": "its own memory",
    "make: *** [Makefile:3: all] Error 2": "Error 2",
    TRACEBACK("acme.Refused: no licence"): "no licence",
    prefixed("[rank1]: ", TRACEBACK("KeyError: 'logits'")): "logits",
}


@pytest.mark.parametrize("line", FATAL, ids=lambda line: line[:30])
@pytest.mark.parametrize("around", [(0, 0), (2000, 0), (2000, 2000)], ids=["alone", "last", "amid"])
def test_a_fatal_line_is_a_fault(read, line, around):
    before, after = around
    (fault,) = read(f"{QUIET * before}{line}\n{QUIET * after}").faults
    assert fault.family == "unrecognised" and fault.evidence[0].line > before
    assert any(words in fault.explanation for words in FATAL[line].split("|"))


@pytest.mark.parametrize(
    ("program", "words"),
    [
        ("raise OSError('no such board')", "OSError: no such board"),
        ("import faulthandler, os; faulthandler.enable(); os.abort()", "Aborted"),
        ("try: {}['first']\nexcept KeyError: raise ValueError('second')", "first"),
    ],
)
def test_a_real_python_failure(read, program, words):
    (fault,) = read(subprocess.run([sys.executable, "-c", program], capture_output=True).stderr).faults
    assert words in fault.explanation


def test_it_is_shown_with_its_context_and_the_first_error(cli):
    log = "ERROR: no cache\n" + "step\n" * 80 + "ERROR: bad shape\nERROR: no plan\nlaunching\nAborted (core dumped)\n"
    (cli.folder / "run.log").write_text(log)
    outcome, result = cli("triage", "run.log"), cli("triage", "run.log", "--json").json
    assert outcome.code == 1 and all(words in outcome.stdout for words in ("bad shape", "launching", "no cache"))
    assert result["faults"][0]["explanation"].startswith("First came this error: ERROR: bad shape. The process died.")
    assert [(line["line"], line["text"]) for line in result["unexplained"]] == [(1, "ERROR: no cache")]


@pytest.mark.parametrize("death", ["Segmentation fault\n", TRACEBACK("IndexError: 0"), "E RKNN: the run failed\n"])
def test_the_error_that_led_to_a_vague_end_opens_the_explanation(read, death):
    errors = "ERROR: step 2\nERROR: op Warp is unsupported\nERROR: giving up\n"
    assert read(errors + death).faults[0].explanation.startswith("First came this error: ERROR: op Warp")
    assert "Warp" not in read(errors + "frame done in 4 ms\n" * 5 + death).faults[0].explanation


def test_a_paste_that_ends_in_errors_is_explained_by_the_first(read):
    (fault,) = read("loading\nacme: cannot open /dev/acme0\nacme: init failed\n$ \n").faults
    assert "/dev/acme0" in fault.explanation


UNRECOVERED = {
    "a word for what is wrong": ("loading\nlayer Warp is not registered\n", "Warp"),
    "a level inside a name": ("0.2s: ACME_ERROR:[check:19] 'args' has another size\n", "another size"),
    "a dump after it": ("[E] tensor 4 has no buffer\n" + "dim 1 3 8 8\n" * 20, "no buffer"),
    "a code and no level": ("acme_submit failed, ret=-22\n" + "register 0 0 0\n" * 20, "acme_submit"),
    "times of a model that never ran": ("Can't run the session\n" + "waiting\n" * 3 + "avg 0.001 ms\n", "session"),
    "the reason after a vague error": ("ERROR: step 2\nERROR: op Warp is unsupported\nERROR: giving up\n", "Warp"),
    "a fallback before it": ("cannot find a GPU, using the CPU\nreshape error 4 -> 0\nrun failed\n", "reshape"),
    "one driver's lines": ("[ 3.100] acme 0:1: probing\n" * 9 + "[ 3.200] acme 0:1: Failed to get IRQs\n", "IRQs"),
    "an NPU in a long boot": ("[ 0.100] usb 1-1: new\n" * 300 + "[ 9.100] acme-npu: no firmware found\n", "firmware"),
    "a stack": ("net.cc:8: Warp does not support int8\nStack trace:\n" + "[bt] (1) a.so [0x1]\n" * 40, "int8"),
    "a fatal level": ("A/acme: [F 1/20 5:00:19.717 api.cc:67 Build] Odd model\n", "Odd model"),
    "the middle of a tombstone": ("  #10 pc 00000000009c2fd4  /data/app/libacme.so (Init+760)\n", "libacme.so"),
    "a warning that ends it": ("loading\nWARN acme: the runtime could not be initialized\n", "runtime"),
    "the reason on the next line": ("Exception during start-up:\n80004002 odd interface\n", "odd interface"),
    "a Windows path": ("ERROR: cannot open C:\\src\\tools\\net.bin\n", "C:\\src\\tools\\net.bin"),
    "a long log's last line": (QUIET * 2000 + "acme: cannot open /dev/acme0\n", "acme0"),
    "a field named like a level": ("[Level]:Error,[Func]:Forward [Info]:acme_forward failed!\n", "acme_forward"),
    "a canonical status": ("EXEC main\nD:\\src\\queue.c:9: INVALID_ARGUMENT; two ranges overlap\n", "overlap"),
    "a compiler that starts anew": ("Compilation failed!\nStarted a timer\n" + "segment\n" * 4, "Compilation"),
    "a word, and a dump after it": ("acme: cannot map the arena\n" + "register 0 0 0\n" * 60, "arena"),
    "a failure at a mild level": ("Loaded the plug-in successfully\n[INFO] acme: Failed to pin 4 pages\n", "pin"),
    "a negative status": ("loading\nacme_submit returned -22\n", "acme_submit"),
    "a negative status in hexadecimal": ("AcmeRun ret=0x80060003\n", "AcmeRun"),
    "an errno": ("ioctl(ACME_RUN): ENOMEM\n", "ACME_RUN"),
    "an enum's name": ("acmeLaunch gave acmeErrorBadHandle\n", "BadHandle"),
    "the second line of an exception": (TRACEBACK("acme.Error: see below\nop Warp is unsupported"), "Warp"),
    "long lines at a large log's end": (
        QUIET * 2000 + "acme_submit failed: -22\n" + f"{'reg ' * 300}\n" * 25,
        "submit",
    ),
    "a loop without end": ("acme: submit failed\n" * 9000, "submit"),
    "far from a large log's end": (QUIET * 2000 + "acme_submit failed: -22\n" + f"{'register ' * 20}\n" * 25, "submit"),
}


@pytest.mark.parametrize("name", UNRECOVERED)
def test_an_error_with_no_sign_of_a_good_run_after_it_is_a_fault(read, name):
    log, words = UNRECOVERED[name]
    (fault,) = read(log).faults
    assert words in fault.explanation


def test_an_exit_code_that_stands_for_a_signal_is_explained(read):
    (fault,) = read("loading\nProcess finished with exit code 137\n").faults
    assert "lack of memory" in fault.explanation


def test_neither_a_passing_remark_nor_the_clearing_up_hides_the_error(read):
    clearing_up = "".join(f"[INFO] destroy stream {stream} success\n" for stream in range(12))
    (fault,) = read("cache not found\n" + "building\n" * 4 + "[ERROR] no such layer\nrun failed\n" + clearing_up).faults
    assert "no such layer" in fault.explanation


def test_a_loop_that_fails_in_every_round_has_not_recovered(read):
    assert read("score: 0\nacme: run failed\nacme: no output, error 3\n" * 3 + "score: 0\n").faults


def test_a_death_after_a_known_fault_is_part_of_it(read):
    assert [known(fault) for fault in read(CRASH + "Aborted (core dumped)\n").faults] == [CRASH_FIELDS]


def test_a_rank_that_died_is_the_root_cause_of_the_others_waits(read):
    result = read(prefixed("[rank1]: ", TRACEBACK("KeyError: 3")) + prefixed("[rank0]: ", timeout(pid=4, device=0)))
    assert (result.faults[result.root_cause].family, result.faults[1].caused_by) == ("unrecognised", 0)


HEALTHY = {
    "noise": "ERROR: no cache file\nQnnDsp <E> Unknown key in the config\nloading\nInference done in 4.1 ms\n",
    "boot": "[    0.100000] usb 1-1: new device\n" * 300 + "[    9.100000] mmc1: probe failed with error -110\n",
    "logcat": "03-04 10:00:00.100  7  7 I App: resumed\n" * 300 + "03-04 10:00:01.100  7  7 E Wifi: scan failed\n",
    "pip": "  error: subprocess-exited-with-error\n" + TRACEBACK("OSError: no cc") + "Successfully installed a-1\n",
    "build": "a.c:3:1: warning: unused variable 'error'\nmake: [clean] Error 1 (ignored)\n[100%] Built target a\n",
    "tests": TRACEBACK("RuntimeError: CUDA out of memory") + "thread 'a' panicked at a.rs:1:1:\n== 9 passed in 1s ==\n",
    "server": "ERROR request failed\n" + TRACEBACK("ValueError: bad JSON") + "INFO GET /health\n" * 5,
    "tactics": "[E] [TRT] Error Code 2: OutOfMemory (no further information)\n&&&& PASSED TensorRT.trtexec\n",
    "namesakes": "Unsupported CPU feature\nUnsupported SMBIOS\nError Code 5: Denied (x)\nset failed: 100000\nready\n",
    "zygote": "03-04 10:00:00.100  7  7 I Zygote  : Process 9 exited due to signal 9 (Killed)\n",
    "fallback": "ERROR: failed to create the GPU delegate\nfalling back to the CPU\nInference done in 4.1 ms\n",
    "warning": "WARNING: failed to load the engine file\nbuilding\nInference done in 4.1 ms\n",
    "apt": "invoke-rc.d: could not determine current runlevel\nProcessing triggers for libc-bin (2.36) ...\n",
    "test names": "tests/test_a.py::test_b[Kernel panic - not syncing: x] PASSED [100%]\n== 1 passed in 1s ==\n",
    "scores": "ioctl error, ret = -1\n" * 9 + "bus 0.92\nperson 0.89\n",
    "requests": "ERROR: inference failed for request 7\n" + "request served in 4 ms\n" * 12,
    "driver": "[ 9.100] acme-npu: can't get a regulator\n[ 9.200] [drm] Initialized acme-npu 0.9\n",
    "a warning after the work": "Inference done in 4.1 ms\nWARNING: failed to write the profile\n",
    "a warning with its remedy": "loading\nWARNING: cannot read acme.conf, using the defaults\n",
    "a warning long ago": "W acme.cc:9] inference failed on the GPU\n" + "step\n" * 130,
    "statuses": "acme_submit returned 0\nstatus = 0x0\nresult: -0.25\n",
    "handlers": "installed a handler for signal SIGSEGV\npanic=10 on the command line\nready\n",
}


@pytest.mark.parametrize("name", HEALTHY)
@pytest.mark.parametrize("before", [0, 2000])
def test_a_healthy_log_with_errors_is_no_fault(read, name, before):
    result = read(QUIET * before + HEALTHY[name])
    assert result.faults == [] and result.complete


def test_the_headline_says_what_was_searched_and_left(cli):
    (cli.folder / "run.log").write_text(HEALTHY["noise"])
    outcome = cli("triage", "run.log")
    headline = " ".join(outcome.stdout.split())
    assert outcome.code == 0 and "no fatal line" in headline and "2 error lines unexplained" in headline


@pytest.mark.parametrize(("last", "in_doubt"), [("the widget went sideways", True), ("Inference done in 4 ms", False)])
def test_a_log_that_shows_neither_a_fault_nor_a_good_run_is_not_green(cli, last, in_doubt):
    (cli.folder / "run.log").write_text(f"loading\n{last}\n")
    outcome = cli("triage", "run.log", "-o", "out")
    assert (
        outcome.code == 0 and ("nothing shows that the run succeeded" in " ".join(outcome.stdout.split())) == in_doubt
    )
    assert ("banner good" in (cli.folder / "out/report.html").read_text()) != in_doubt


def test_an_error_among_many_repeats_is_listed(read):
    repeats = "".join(f"[ERROR] request {index} was refused\n{QUIET}" for index in range(3000))
    result = read(repeats + "[ERROR] the disk is slow\n" + repeats + "all done\n")
    assert (result.faults, [line.line for line in result.unexplained]) == ([], [1, 6001])


@pytest.mark.parametrize("compress", [gzip.compress, lzma.compress, zstd.compress])
def test_a_compressed_log_is_read_and_a_cut_one_gives_no_verdict(cli, compress):
    quiet = "".join(f"step {index}\n" for index in range(90_000))
    (logs := cli.folder / "logs").mkdir()
    (logs / "good.log").write_text(QUIET)
    (logs / "old").write_bytes(whole := compress((quiet + CRASH).encode()))
    assert [known(fault) for fault in cli("triage", "logs", "--json").json["faults"]] == [CRASH_FIELDS]
    (logs / "old").write_bytes(whole[: len(whole) // 2])
    outcome = cli("triage", "logs")
    assert outcome.code == 2 and "No fault" not in outcome.stdout and "cut short" in outcome.stderr


def test_an_empty_folder_gives_no_verdict(cli):
    (cli.folder / "logs").mkdir()
    outcome = cli("triage", "logs")
    assert outcome.code == 2 and "holds no log" in outcome.stderr
