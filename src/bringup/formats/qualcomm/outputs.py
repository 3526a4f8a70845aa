"""The `Result_<i>/<tensor>.raw` folders that snpe-net-run and qnn-net-run write: float32, with no shape."""

from __future__ import annotations

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from bringup.core.errors import InputError, unreadable
from bringup.core.graph import Graph, Node, TensorInfo
from bringup.core.model import Dump
from bringup.core.tensor import Array, Tensor
from bringup.formats.base import DumpFormat
from bringup.formats.mapped import map_bytes

_RESULT = re.compile(r"Result_(\d{1,9})", re.IGNORECASE)
_NATIVE = "_native"


def recognises(folder: Path) -> bool:
    return folder.is_dir() and any(raw_files(sample) for sample in sample_folders(folder)[:1])


def sample_folders(folder: Path) -> list[Path]:
    """In the order of the input list. One such folder may be given by itself."""
    try:
        numbered = {int(found[1]): folder / found[0] for found in map(_RESULT.fullmatch, os.listdir(folder)) if found}
    except OSError as error:
        raise unreadable(folder, error) from None
    return [numbered[index] for index in sorted(numbered)] or [folder] * bool(_RESULT.fullmatch(folder.resolve().name))


def raw_files(sample: Path) -> dict[str, Path]:
    """By tensor name, in the order of writing. SNPE makes a subfolder of each slash in a name."""
    paths = [
        path
        for parent, _, names in os.walk(sample)
        for name in names
        if name.lower().endswith(".raw") and not name.startswith("._") and (path := Path(parent, name)).is_file()
    ]
    paths.sort(key=lambda path: (path.stat().st_mtime_ns, path))
    return {path.relative_to(sample).as_posix()[: -len(".raw")]: path for path in paths}


def spelled_as(files: Mapping[str, Path], tensors: Iterable[str]) -> dict[str, Path]:
    """The same files, each under the name of the one tensor that it can stand for, where there is one."""
    claims = defaultdict(set)
    for tensor in tensors:
        claims[_file_key(tensor)].add(tensor)
    rivals = Counter(map(_file_key, files))
    spelled = {}
    for name, path in files.items():
        candidates = claims[key := _file_key(name)]
        exact = candidates & {name} or candidates & {f"/{name}"}
        chosen = exact or (candidates if len(candidates) == rivals[key] == 1 else {name})
        spelled[next(iter(chosen))] = path
    return spelled


def _file_key(tensor: str) -> str:
    """What survives of a tensor's name in its file's name, under either program."""
    return re.sub(r"[^0-9A-Za-z\x80-\U0010ffff]", "_", tensor).lstrip("_")


def read_floats(path: Path) -> Array:
    try:
        size = path.stat().st_size
    except OSError as error:
        raise unreadable(path, error) from None
    if size % 4 or path.stem.endswith(_NATIVE):
        remedy = "copy it again, or run without --use_native_output_files"
        raise InputError(f"does not hold float32 values ({size:,} bytes)", subject=path, remedy=remedy)
    return map_bytes(str(path), 0, size).view("<f4")


class ResultFolders(Dump):
    """Flat tensors, whose shapes the other side of a comparison supplies."""

    format = "net-run outputs"

    def __init__(self, folder: Path, peer: Graph | None = None) -> None:
        """`peer` is the graph on the other side, whose names spell out those of the files."""
        self.path = folder
        self._samples = sample_folders(folder)
        files = raw_files(self._samples[0]) if self._samples else {}
        if not files:
            raise InputError("holds no Result_0 with .raw files", subject=folder, remedy="name net-run's --output_dir")
        files = spelled_as(files, [name for node in peer.nodes for name in node.outputs] if peer else ())
        self._files = {name: path.relative_to(self._samples[0]) for name, path in files.items()}
        self.names = self._files.keys()
        self.graph = Graph(
            nodes=tuple(Node(name, "", outputs=(name,)) for name in files),
            tensors={name: TensorInfo(name, "float32", layout="NHWC") for name in files},
        )
        self.sample_count = len(self._samples)
        self.notes = [f"The .raw files in {folder} have no shape or type; they were read as float32, channels last."]
        last = self._samples[-1].name
        if self.sample_count > 1 and last.lower() != f"result_{self.sample_count - 1}":
            cause = (
                f"has {self.sample_count} Result folders but ends at {last}, "
                "so they would be matched with the wrong inputs"
            )
            raise InputError(cause, subject=folder, remedy="copy the missing ones, or name one Result folder")

    def read(self, name: str, sample: int) -> Tensor:
        return Tensor(read_floats(self._samples[sample] / self._files[name]))


FORMAT = DumpFormat(ResultFolders.format, recognises, lambda folder, hints: ResultFolders(folder, hints.peer))
