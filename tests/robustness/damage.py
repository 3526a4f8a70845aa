"""Damage files at random and read each, under a cap on memory and time. A line of JSON tells each outcome.

A longer search, from an empty folder: PYTHONPATH=CHECKOUT python -m tests.robustness.damage --each 1000 --seed 7
"""

import argparse
import faulthandler
import io
import json
import random
import re
import resource
import signal
import traceback
from functools import reduce
from operator import getitem

from rich.console import Console

import bringup
from bringup.report.kinds import drawer, tables
from bringup.report.terminal import THEME
from bringup.report.text import csv_text
from bringup.results.store import decode, encode
from tests.robustness import sound_files

MEMORY_BYTES = 2 << 30
CPU_S, WAITING_S = 10, 120  # for one file

PIECES = [
    b"",
    b"\0",
    b"\xff" * 9,
    b"\x80",
    b"\x7f",
    b"9" * 30,
    b"-1",
    b"\n",
    b"[" * 2000,
    *(b"%c" % c for c in b':,"|{}<'),
]
NUMBERS = [b"0", b"-1", b"1e999", b"nan", b"2147483648", b"9" * 18, b"9" * 5000]
VALUES = [None, True, -1, 0, 99, 2**63, 1e308, "", "\0", "..", [], [[]], [None], {}, {"a": {}}]


def damaged(content, dice):
    way, data = dice.random(), bytearray(content)
    if way < 0.1:
        return content[: dice.randrange(len(content))]
    if way < 0.7 and content[:1] in b"[{":
        return _with_another_value(json.loads(content), dice)
    if way < 0.4 and content.isascii() and (numbers := list(re.finditer(rb"\d+", content))):
        found = dice.choice(numbers)
        return content[: found.start()] + dice.choice(NUMBERS) + content[found.end() :]
    for _ in range(dice.choice([1, 1, 2, 4, 30])):
        reach = min(len(data), dice.choice([150, 2500, len(data)])) or 1  # headers and tables are at the ends
        at = dice.choice([dice.randrange(reach), max(len(data) - 1 - dice.randrange(reach), 0)])
        if way < 0.8:  # in place, so that offsets stay true and the reader gets further
            data[at : at + 1] = [dice.choice([0, 1, 48, 127, 128, 255, dice.randrange(256)])]
        else:
            data[at : at + dice.choice([0, 1, 3, 40])] = dice.choice(PIECES)
    return bytes(data)


def _with_another_value(whole, dice):
    *path, last = dice.choice(list(_paths(whole)))
    reduce(getitem, path, whole)[last] = dice.choice(VALUES)
    return json.dumps(whole).encode()


def _paths(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield (key,)
        yield from ((key, *rest) for rest in _paths(value[key]))


def outcome(file):
    signal.setitimer(signal.ITIMER_PROF, CPU_S)
    signal.alarm(WAITING_S)
    try:
        result = file.read()
        if isinstance(result, bringup.Result):
            stored = decode(encode(result), "the result")
            list(map(csv_text, tables(stored).values()))
            console = Console(file=io.StringIO(), theme=THEME, markup=False, highlight=False)
            drawer(stored).show(stored, console)
            drawer(stored).show_details(stored, console)
    except bringup.InputError as error:
        return "refused" if error.subject not in (None, "the result") else f"a message that names no input: {error}"
    except Exception:
        return traceback.format_exc()
    return "read"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--each", type=int, required=True, help="how many damaged copies of each file")
    parser.add_argument("--seed", default="0")
    parser.add_argument("--samples", help="damage the vendors' files of this folder instead")
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    faulthandler.enable()
    for limit in (signal.SIGPROF, signal.SIGALRM):  # these end even a loop in C, after saying where it was
        faulthandler.register(limit, chain=True)

    for file in list(sound_files.sampled(options.samples) if options.samples else sound_files.made()):
        sound = file.path.read_bytes()
        assert (first := outcome(file)) == "read", f"the sound {file.path}: {first}"
        for trial in range(options.each):
            _replace(file.path, damaged(sound, random.Random(f"{options.seed} {file.path} {trial}")))
            print(json.dumps([str(file.path), trial, outcome(file)]), flush=True)
        _replace(file.path, sound)


def _replace(path, content):
    path.unlink()  # the last one may still be mapped
    path.write_bytes(content)


if __name__ == "__main__":
    main()
