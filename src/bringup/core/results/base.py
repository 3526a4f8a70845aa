"""What every result carries."""

from __future__ import annotations

from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from bringup.core.results.encoding import encode_json

if TYPE_CHECKING:
    from pandas import DataFrame

SCHEMA = 1

KINDS = ("bench", "compare", "doctor", "dump", "fix", "inspect", "matrix", "replay", "setup", "speedup", "triage")


class Record(msgspec.Struct, frozen=True, kw_only=True):
    """A part of a result. A field that is added later needs a default, so that stored results keep opening."""


class InputIdentity(Record, frozen=True, kw_only=True):
    role: str  # "reference", "model", "inputs" and so on
    path: str
    size_bytes: int
    modified: str | None = None
    files: int = 1
    sha256: str | None = None  # models are hashed, and so is anything of up to 8 MiB; `--hash` hashes the rest


class TargetFacts(Record, frozen=True, kw_only=True):
    url: str = "local"
    system: str | None = None
    kernel: str | None = None
    architecture: str | None = None
    board: str | None = None
    cpu: str | None = None
    cpu_features: list[str] = []
    cores: int | None = None
    memory_bytes: int | None = None
    governor: str | None = None
    accelerators: list[str] = []  # as their device nodes show them


class Failure(Record, frozen=True, kw_only=True):
    """A run that was refused, crashed or hung."""

    stage: str
    cause: str
    remedy: str = ""
    signal: str | None = None
    timed_out: bool = False
    log: str = ""

    @property
    def sentence(self) -> str:
        return f"The run failed ({self.stage}): {self.cause}"


class Result(Record, frozen=True, kw_only=True, tag_field="kind"):
    """A subclass lives in the module named after its kind, and sets that kind as its `tag`."""

    schema: int = SCHEMA  # the version of this format
    complete: bool = True  # false if the job was interrupted or lost its target
    created: str = ""  # in UTC and ISO 8601
    command: list[str] = []  # empty for a call from Python
    directory: str = ""  # where relative paths start
    author: str = ""  # a hash that tells this user's results from other people's; never shared
    versions: dict[str, str] = {}  # of bringup, Python and the runtimes that took part
    target: TargetFacts | None = None  # None where nothing ran
    sources: list[InputIdentity] = []  # the files that it read
    notes: list[str] = []  # what a reader should know, such as that the inputs were random

    @property
    def kind(self) -> str:
        return str(self.__struct_config__.tag)

    @property
    def has_finding(self) -> bool:
        """Whether the command exits with 1."""
        return False

    def to_dict(self) -> dict[str, Any]:
        """The content of `result.json`."""
        return msgspec.json.decode(encode_json(self), type=dict[str, Any])

    # People and notebooks look for these on the object itself, so they alone reach up to the report layer.
    # The layer contract in pyproject.toml names these imports as its exceptions.

    def save(self, folder: str | PathLike[str] | None = None) -> Path:
        """Write the result folder, as the command does, and return it. Without `folder`, it goes into the store."""
        from bringup.report.kinds import save

        return save(self, folder)

    def to_dataframe(self, table: str | None = None) -> DataFrame:
        """One table in pandas, named as its CSV file is, such as "layers". Without `table`, the main one."""
        from bringup.report.dataframes import dataframe

        return dataframe(self, table)

    def to_dataframes(self) -> dict[str, DataFrame]:
        """Every table in pandas, by name."""
        from bringup.report.dataframes import dataframes

        return dataframes(self)

    def _repr_html_(self) -> str:
        from bringup.report.html import notebook_frame

        return notebook_frame(self)


def result_type(kind: str) -> type[Result]:
    found: type[Result] = getattr(import_module(f"bringup.core.results.{kind}"), f"{kind.title()}Result")
    return found
