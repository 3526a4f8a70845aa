"""From the keys of CK's `reproduce program.experiment.speedup` to an experiment."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import fields, replace

from bringup.core.errors import InputError
from bringup.core.results.speedup import SpeedupResult
from bringup.formats import ck
from bringup.formats.experiment import MAX_BYTES
from bringup.formats.text import read_json
from bringup.jobs.speedup.ck_workload import LOOP_VARIABLE
from bringup.results.store import STORE_NAME

MODULE = "program.experiment.speedup"
MODULE_UID = "79ebd29367875c5b"
DEFAULT_FLAGS = ["-O3", "-O3 -fno-if-conversion"]
STAT_REPEAT = 4
HOST_OS = "linux-64"

_PIPELINE_KEYS = {"cc", "env", "lflags", "static", "repeat"}  # those of add_to_pipeline that take effect
_UNNEEDED = {"check_speedup", "force_record", "out", "quiet", "cid", "cids", "xcids", "no_state_check"}


class _Choices(msgspec.Struct):
    flags: list[str] | str = []


class _CkKeys(msgspec.Struct):
    action: str = ""
    module_uoa: str = ""
    program_uoa: str = ""
    cmd_key: str = ""
    dataset_uoas: list[str] | str = []
    choices: _Choices = msgspec.field(default_factory=_Choices)
    host_os: str = ""
    target_os: str = ""
    device_id: str = ""
    stat_repeat: int = 0
    repeat: int = 0
    add_to_pipeline: dict[str, Any] = {}
    experiment_repo_uoa: str = ""
    experiment_remote_repo_uoa: str = ""
    experiment_uoa: str = ""


class Translated(NamedTuple):
    settings: dict[str, Any]
    store: Path | None  # None for the usual one
    notes: list[str]


def read_request(path: Path) -> Translated:
    try:
        return translate(read_json(path, limit=MAX_BYTES), Path.cwd(), path.parent)
    except InputError as error:
        error.subject = error.subject or str(path)
        raise


def translate(keys: object, *near: Path) -> Translated:
    """Entries are looked for in the repositories around `near`, whose first folder is where relative paths start."""
    if not isinstance(keys, Mapping):
        raise InputError("a CK request is a JSON object", remedy='write it as {"program_uoa": "NAME", ...}')
    given = {str(key): _plain(value) for key, value in keys.items() if value is not None and value != ""}
    request = _checked(given)
    repositories = ck.repositories(*near)
    entry = ck.find_entry("program", request.program_uoa, near[0], repositories)
    if entry is None and not os.path.exists(near[0] / request.program_uoa):
        remedy = "give its path, run inside its repository, or set $CK_REPOS to the folder that holds that repository"
        raise InputError("there is no such program entry", subject=request.program_uoa, remedy=remedy)

    settings = _settings(request, entry, near[0])
    notes = _notes(request, given, settings["target"])
    return Translated(settings, _store(request.experiment_repo_uoa, near[0], repositories, notes), notes)


def _checked(given: Mapping[str, Any]) -> _CkKeys:
    try:
        request = msgspec.convert(given, _CkKeys, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"the CK request is not valid: {error}", remedy="correct that key") from None
    if request.action not in ("", "reproduce") or request.module_uoa not in ("", MODULE, MODULE_UID):
        asked = f"{request.action} {request.module_uoa}".strip()
        raise InputError("is not supported", subject=asked, remedy=f"ask to reproduce {MODULE}")
    if not request.program_uoa:
        raise InputError("the CK request has no program_uoa", remedy="give a program entry's name, UID or path")
    flags = request.choices.flags or DEFAULT_FLAGS
    if isinstance(flags, str) or len(flags) < 2:
        raise InputError("holds one set of flags", subject="choices.flags", remedy="list a second to compare it with")
    return request


def _settings(request: _CkKeys, entry: Path | None, directory: Path) -> dict[str, Any]:
    pipeline = request.add_to_pipeline
    settings = {
        "program": entry or request.program_uoa,
        "directory": directory,
        "name": request.experiment_uoa,
        "cmd_key": request.cmd_key if entry and request.cmd_key not in ("", "default") else None,
        "flags": request.choices.flags or DEFAULT_FLAGS,
        "datasets": request.dataset_uoas,
        "target": _target(request),
        "cc": pipeline.get("cc") or os.environ.get("CK_CC") or None,
        "env": pipeline.get("env"),
        "link": f"{pipeline.get('lflags', '')} {'-static' * (pipeline.get('static', '') == 'yes')}".strip(),
        "min_rounds": request.stat_repeat if request.stat_repeat > 0 else STAT_REPEAT,
    }
    loops = pipeline.get("repeat", request.repeat)
    if str(loops) not in ("0", "-1"):
        settings |= {"loops": loops, "loop_variable": LOOP_VARIABLE}
    return settings


def _notes(request: _CkKeys, given: Mapping[str, Any], target: str) -> list[str]:
    known = {field.name for field in fields(_CkKeys)}
    choices = (f"choices.{key}" for key in given.get("choices") or () if key != "flags")
    notes = []
    if target == "local" and request.target_os not in ("", request.host_os or HOST_OS):
        notes.append(f"No device_id names a {request.target_os} board, so it was built for this machine and ran here.")
    if ignored := sorted(
        {*(given.keys() - known), *choices, *(request.add_to_pipeline.keys() - _PIPELINE_KEYS)} - _UNNEEDED
    ):
        notes.append(f"These CK keys have no effect here: {', '.join(ignored)}.")
    if request.experiment_remote_repo_uoa:
        notes.append("Nothing was uploaded. `bringup runs share` sends a result to a git remote.")
    return notes


def answered(result: SpeedupResult, translated: Translated) -> SpeedupResult:
    """CK's callers look at `return` alone, so it is an error if every comparison failed."""
    result = replace(result, ck_return=0, notes=[*result.notes, *translated.notes])
    if any(comparison.verdict != "failed" for comparison in result.comparisons):
        return result
    failures = (cell.failure for trial in result.trials for cell in trial.cells if cell.failure)
    why = next(("; ".join(filter(None, [f"{one.stage}: {one.cause}", one.remedy])) for one in failures), "")
    return replace(result, ck_return=1, ck_error=f"nothing could be measured: {why}")


def _plain(value: object) -> object:
    if isinstance(value, list | tuple):
        return [os.fspath(item) if isinstance(item, os.PathLike) else item for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _target(request: _CkKeys) -> str:
    for key, system in (("host_os", request.host_os), ("target_os", request.target_os)):
        if re.match("win|mingw", system, re.IGNORECASE) or (key == "host_os" and "android" in system.lower()):
            raise InputError(f"{system} is not supported", subject=key, remedy="use Linux, or Android as the target")
    if "://" in request.device_id or request.device_id == "local":
        return request.device_id
    return f"adb://{request.device_id}" if request.device_id or "android" in request.target_os.lower() else "local"


def _store(name: str, directory: Path, repositories: list[Path], notes: list[str]) -> Path | None:
    if name in ("", "remote-ck", "local"):
        return None
    named = [directory / name, *(place for place in repositories if place.name == name)]
    if repository := next(filter(os.path.isdir, named), None):
        return repository / STORE_NAME
    notes.append(f"There is no repository {name}, so the result is in the local store.")
    return None
