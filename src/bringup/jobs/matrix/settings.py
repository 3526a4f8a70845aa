"""From what the caller gave, and from the run that it goes on with, to one checked `Settings`."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from bringup.accuracy.tasks.registry import is_function, load_task
from bringup.core.errors import InputError
from bringup.core.results.matrix import MatrixResult, Settings
from bringup.results.store import load
from bringup.runtimes.base import Plan, Runtime
from bringup.runtimes.options import RunOptions, check_plan
from bringup.runtimes.registry import load_runtime

USUAL_DEVICES = ("cpu", "npu")
EXTRA_DEVICES = ("gpu", "dsp")
MOST_RUNS = 50

_MAY_CHANGE = ("timeout_s", "ssh_config", "python", "baseline", "require")  # on resuming: they alter no finished row


def load_matrix(path: str | os.PathLike[str]) -> MatrixResult:
    result = load(path)
    if not isinstance(result, MatrixResult):
        raise InputError(f"is the result of {result.kind}", subject=path, remedy="name a result of bringup matrix")
    return result


def resolve_settings(given: Mapping[str, Any], earlier: MatrixResult | None) -> Settings:
    """`given` has the fields of `Settings`. One that is None or empty was not given."""
    stated = _normalised({name: value for name, value in given.items() if value or (value == 0 and value is not False)})
    if earlier:
        _require_unchanged(earlier.settings, stated)
        if absent := [device for device in stated.get("require", ()) if device not in earlier.settings.devices]:
            raise InputError(f"the run did not test the {absent[0]}", subject="--require", remedy="start a new run")
        if is_function(earlier.settings.task or "") and "task" not in stated:
            remedy = f"if you trust that file, add --task {shlex.quote(earlier.settings.task or '')}"
            raise InputError(
                "the run used a Python function as its task, and a stored result is not trusted to run code",
                subject="--resume",
                remedy=remedy,
            )
        return replace(earlier.settings, **stated)
    if "folder" not in stated:
        raise InputError("matrix needs a folder of models", remedy="give DIR, or --resume an unfinished result")
    settings = Settings(**{"targets": ["local"], "devices": list(USUAL_DEVICES), **stated})
    _check(settings)
    return replace(settings, devices=list(dict.fromkeys([*settings.devices, *settings.require])))


def device_spelling(settings: Settings, runtime: Runtime, device: str) -> str:
    """What follows the colon: the user's own choice, as in `vela:ethos-u65-256`, or else the runtime's usual one."""
    chosen = dict(spec.partition(":")[::2] for spec in settings.runtimes)
    return chosen.get(runtime.name) or runtime.devices[device]


def run_options_for(settings: Settings, url: str) -> RunOptions:
    return RunOptions(
        url, settings.ssh_config, settings.python, settings.threads, settings.options, settings.timeout_s,
        env=settings.env, cpus=settings.cpus,
    )  # fmt: skip


def plan_for(settings: Settings) -> Plan:
    return Plan(
        settings.runs, settings.budget_s, settings.warmup, profile=False, keep_outputs=True, most_runs=MOST_RUNS
    )


def _normalised(stated: dict[str, Any]) -> dict[str, Any]:
    for name in stated.keys() & {"folder", "baseline", "ssh_config"}:
        stated[name] = os.path.abspath(stated[name])
    if "inputs" in stated:
        stated["inputs"] = [_existing(path) for path in stated["inputs"]]
    if "devices" in stated:
        stated["devices"] = list(dict.fromkeys([*USUAL_DEVICES, *map(_device, stated["devices"])]))
    if "require" in stated:
        stated["require"] = list(dict.fromkeys(_device(name, "--require") for name in stated["require"]))
    if "targets" in stated:
        stated["targets"] = list(dict.fromkeys(url.strip() for url in stated["targets"]))
    return stated


def _require_unchanged(earlier: Settings, stated: Mapping[str, Any]) -> None:
    for name, value in stated.items():
        before = getattr(earlier, name)
        if name not in _MAY_CHANGE and value != before:
            cause = f"the run was started with {name} {before}, and not {value}"
            raise InputError(cause, subject="--resume", remedy="leave the option out, or start a new run")


def _check(settings: Settings) -> None:
    check_plan(plan_for(settings))
    run_options_for(settings, settings.targets[0]).check()
    if settings.task is not None:
        if not isinstance(settings.task, str):
            raise InputError(
                "must be text, because it is stored with the result",
                subject="task",
                remedy='give a name, or "FILE.py:FUNCTION"',
            )
        load_task(settings.task)
    chosen: dict[str, str] = {}
    for spec in settings.runtimes:
        name, _, device = spec.partition(":")
        runtime = load_runtime(name)
        if device and len(runtime.devices) > 1:  # it would not be clear which column that is
            raise InputError(
                f"{spec} names a device",
                subject="--runtime",
                remedy="give only the runtime's name, and choose the device with --device",
            )
        if chosen.setdefault(name, spec) != spec:
            cause = f"{chosen[name]} and {spec} would fill the same column"
            raise InputError(cause, subject="--runtime", remedy="run matrix once for each")


def _device(name: str, flag: str = "--device") -> str:
    known = (*USUAL_DEVICES, *EXTRA_DEVICES)
    if name.strip().lower() not in known:
        raise InputError(f"there is no device {name!r}", subject=flag, remedy=f"choose one of {', '.join(known)}")
    return name.strip().lower()


def _existing(path: str | os.PathLike[str]) -> str:
    if not Path(path).exists():
        raise InputError("no such file or directory", subject=path, remedy="check the path")
    return os.path.abspath(path)
