"""The result of `matrix`. Every time is in microseconds."""

from __future__ import annotations

from typing import Literal, TypeAlias

from bringup.core.results.base import Failure, Record, Result, TargetFacts
from bringup.core.results.bench import FINDINGS, HostNode, RunStatus

ChangeKind: TypeAlias = Literal[
    "fails", "falls-back", "slower", "improved", "faster", "unavailable", "added", "removed"
]
REGRESSIONS: tuple[ChangeKind, ...] = ("fails", "falls-back", "slower", "unavailable")


class Cell(Record, frozen=True, kw_only=True):
    status: RunStatus
    latency_us: float | None = None  # the median; None for a fallback, whose time is the CPU's
    reason: str | None = None
    remedy: str = ""
    runtime: str = ""  # as `--runtime` takes it
    simulated: bool = False
    speedup: float | None = None  # over the CPU; None unless a real device gave right answers
    interval: tuple[float, float] | None = None
    samples_us: list[float] = []
    init_us: float | None = None
    busy_us: float | None = None  # all the time that went into loading and running the model
    peak_memory_bytes: int | None = None
    placement: dict[str, int] = {}  # the count of nodes on each device, as the runtime gives it
    on_host: list[HostNode] = []
    outputs_checked: bool = False  # against the CPU's
    sqnr_db: float | None = None  # of its worst output against the CPU's; None if they are identical, or not finite
    doubt: str | None = None  # a difference in the outputs that is not enough to call them wrong
    warnings: list[str] = []
    failure: Failure | None = None


class Row(Record, frozen=True, kw_only=True):
    target: str
    model: str  # its path under the folder, which may lead through an archive
    runtime: str | None = None
    format: str | None = None
    input_shape: list[int] | None = None  # of the first input, as it was fed
    input_shapes: dict[str, list[int]] = {}
    variant: str | None = None
    weight_bits: list[int] = []  # as in `inspect`
    sha256: str | None = None  # of the model with its weights
    cells: dict[str, Cell] = {}  # by kind of device, such as "npu"
    speedup: float | None = None  # the NPU's
    notes: list[str] = []


class Change(Record, frozen=True, kw_only=True):
    kind: ChangeKind
    target: str
    model: str
    device: str | None = None
    detail: str = ""


class Uncompared(Record, frozen=True, kw_only=True):
    """A cell that could not be held against its baseline in full."""

    target: str
    model: str
    device: str
    reason: str


class Settings(Record, frozen=True, kw_only=True):
    """What a run was asked, so that `--resume` can go on in the same way."""

    folder: str
    targets: list[str] = []
    devices: list[str] = []
    runtimes: list[str] = []
    simulate: bool = False
    runs: int | None = None
    warmup: int | None = None
    budget_s: float = 2
    threads: int | None = None
    options: dict[str, str] = {}
    inputs: list[str] = []
    shapes: dict[str, list[int]] = {}
    seed: int = 0
    baseline: str | None = None
    timeout_s: float = 300
    ssh_config: str | None = None
    python: str | None = None
    require: list[str] = []  # the devices on which every model must be ok
    cpus: str | None = None
    env: dict[str, str] = {}
    task: str | None = None
    limit: list[str] = []


class MatrixResult(Result, frozen=True, kw_only=True, tag="matrix"):
    settings: Settings
    targets: list[TargetFacts] = []
    rows: list[Row] = []
    planned_rows: int = 0  # more than there are `rows`, in an unfinished run
    changes: list[Change] | None = None  # None without a baseline
    compared_cells: int | None = None  # that have a counterpart in the baseline; None if that was not counted
    uncompared: list[Uncompared] = []

    @property
    def unmet(self) -> list[tuple[Row, str]]:
        """The cells that are required to be ok and are not, by row and device."""
        required = ((row, device) for row in self.rows for device in self.settings.require)
        return [(row, device) for row, device in required if row.cells[device].status != "ok"]

    @property
    def nothing_ran(self) -> bool:
        return all(cell.status == "unavailable" for row in self.rows for cell in row.cells.values())

    @property
    def has_finding(self) -> bool:
        if self.unmet or self.nothing_ran or self.compared_cells == 0:
            return True
        if self.changes is not None:
            return any(change.kind in REGRESSIONS for change in self.changes)
        return any(cell.status in FINDINGS for row in self.rows for cell in row.cells.values())
