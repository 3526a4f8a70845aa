"""Write a file whole, or not at all."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from bringup.core.errors import InputError


@contextmanager
def whole_file(path: Path) -> Iterator[BinaryIO]:
    """A stream whose bytes appear at `path` only once the block has ended well."""
    draft = path.with_name(f".{os.urandom(6).hex()}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("xb") as stream:
                yield stream
            os.replace(draft, path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise unwritable(path, error) from None


def write_whole(path: Path, content: bytes | str) -> None:
    with whole_file(path) as stream:
        stream.write(content.encode(errors="backslashreplace") if isinstance(content, str) else content)
        if path.suffix == ".json":  # reports can be drawn again after a power cut, and a result cannot
            stream.flush()
            os.fsync(stream.fileno())


def remove_drafts(folder: Path) -> None:
    """Those that a killed run left. Only the holder of the folder may call this."""
    for draft in folder.glob(f".{'[0-9a-f]' * 12}.part"):
        with suppress(OSError):
            draft.unlink()


def unwritable(path: Path, error: OSError) -> InputError:
    return InputError(
        f"cannot write here: {(error.strerror or str(error)).lower()}",
        subject=path,
        remedy="make room, or choose a writable folder with -o or $BRINGUP_HOME",
    )
