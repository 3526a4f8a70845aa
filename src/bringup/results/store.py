"""Where results live, and how they are found and read back."""

from __future__ import annotations

import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from bringup.core.errors import InputError, unreadable
from bringup.core.results.base import KINDS, SCHEMA, Result, result_type
from bringup.core.results.encoding import decode_json, encode_json
from bringup.results.files import remove_drafts, unwritable

STORE_NAME = "bringup-runs"
RESULT_FILE = "result.json"
REPORT_FILE = "report.html"
LATEST = "latest"
MAX_RESULT_BYTES = 2 << 30


def store_home() -> Path:
    return Path(os.environ.get("BRINGUP_HOME") or STORE_NAME)


def new_folder_name(kind: str, home: Path | None = None) -> Path:
    return (home or store_home()) / f"{time.strftime('%Y%m%d-%H%M%S')}-{kind}-{os.urandom(3).hex()}"


@contextmanager
def claim_folder(kind: str, wanted: Path | None = None, *, resume: bool = False) -> Iterator[Path]:
    """Hold a folder for one run, before the work starts. It goes away again if the run made it and left it empty."""
    folder = wanted or new_folder_name(kind)
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    with _locked(folder):
        try:
            if resume:
                remove_drafts(folder)
            else:
                _refuse_to_overwrite(folder)
            yield folder
        finally:
            # The store itself stays: another run may be about to make its folder there.
            with suppress(OSError):
                for path in made if wanted else made[:1]:
                    path.rmdir()


def _refuse_to_overwrite(folder: Path) -> None:
    for name in (RESULT_FILE, REPORT_FILE):
        if (folder / name).exists():
            cause = f"already holds a {name}, and no result is ever overwritten"
            raise InputError(cause, subject=folder, remedy="choose another folder with -o, or remove this one")


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Make the folder if need be, and keep other runs out of it."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK):
            raise PermissionError("the folder is read-only")
        handle = os.open(folder, os.O_RDONLY)
    except OSError as error:
        raise unwritable(folder, error) from None
    try:
        _lock(handle, folder)
        yield
    finally:
        os.close(handle)


def _lock(handle: int, folder: Path) -> None:
    try:
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise InputError("another run is writing here", subject=folder, remedy="choose another with -o") from None
    except OSError:
        pass  # some network file systems have no locks


def encode(result: Result) -> bytes:
    """Strict JSON: a float that is not finite becomes null."""
    return encode_json(result) + b"\n"


class _Header(msgspec.Struct):
    kind: str
    schema: int


def load(path: str | os.PathLike[str]) -> Result:
    """Open a stored result, given its folder or its `result.json`."""
    file = Path(path) / RESULT_FILE if Path(path).is_dir() else Path(path)
    try:
        if file.stat().st_size > MAX_RESULT_BYTES:
            raise InputError("is larger than any result (2 GiB)", subject=file, remedy="name a result folder")
        content = file.read_bytes()
    except OSError as error:
        raise unreadable(file, error) from None
    return decode(content, file)


def decode(content: bytes, source: Path | str) -> Result:
    try:
        content = content.removeprefix(b"\xef\xbb\xbf")
        header = msgspec.json.decode(content, type=_Header)
        if header.schema > SCHEMA or header.kind not in KINDS:
            cause = f"holds a {header.kind!r} result of schema {header.schema}, which this release does not know"
            raise InputError(cause, subject=source, remedy="upgrade bringup")
        return decode_json(content, result_type(header.kind))
    except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
        remedy = "name a folder that a bringup command wrote"
        raise InputError(f"is not a bringup result: {error}", subject=source, remedy=remedy) from None


def stored_folders() -> list[Path]:
    """A folder without a result belongs to a run that has only begun, or to someone else."""
    home = store_home()
    try:
        names = sorted(os.listdir(home))
    except FileNotFoundError:
        return []
    except OSError as error:
        raise unreadable(home, error) from None
    return [home / name for name in names if os.path.isfile(home / name / RESULT_FILE)]


def stored_results(on_damage: Callable[[InputError], None]) -> Iterator[tuple[Path, Result]]:
    """One at a time, so that a large store takes the memory of one result."""
    for folder in stored_folders():
        try:
            yield folder, load(folder)
        except InputError as error:
            on_damage(error)


def find_run(name: str) -> Path:
    """A path, a name in the store or a part of one that is unique, or `latest`."""
    if os.path.exists(name):
        return Path(name).parent if Path(name).name == RESULT_FILE else Path(name)
    folders = stored_folders()
    if name == LATEST and folders:
        return max(folders, key=lambda folder: (folder / RESULT_FILE).stat().st_mtime_ns)
    found = [one for one in folders if one.name == name] or [one for one in folders if name in one.name]
    if len(found) == 1:
        return found[0]
    if found:
        listed = ", ".join(folder.name for folder in found[-5:])
        raise InputError(
            f"matches {len(found)} results, such as {listed}", subject=name, remedy="give more of its name"
        )
    remedy = "`bringup runs list` shows what is stored"
    raise InputError(f"is neither a folder nor the name of a result in {store_home()}", subject=name, remedy=remedy)


def run_name(path: Path) -> str:
    """What `find_run` gave, as its owner calls it."""
    return Path(os.path.abspath(path)).name if path.is_dir() else path.stem
