"""Everything that a comparison is asked, in a form that can travel to a child process or a cluster."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bringup.accuracy.precision import Precision
from bringup.accuracy.tasks.base import Limits
from bringup.accuracy.tasks.registry import Pickled
from bringup.runtimes.options import RunOptions


@dataclass(frozen=True)
class SideRequest:
    path: Path
    runtime: str | None = None
    weights: Path | None = None
    signature: str | None = None  # which one to open, in a TFLite file that has several entry points
    branch: bool | None = None  # of a merged decoder: the value of `use_cache_branch`


@dataclass(frozen=True)
class CompareRequest:
    reference: SideRequest
    candidate: SideRequest
    inputs: Any = None
    input_options: Mapping[str, Any] = field(default_factory=dict)  # for `open_inputs`
    generate: int | None = None  # steps to decode after each prompt
    maps: tuple[Path, ...] = ()
    run_options: RunOptions = field(default_factory=RunOptions)
    precision: Precision | None = None
    metrics: tuple[str, ...] = ()
    limits: Mapping[str, float] = field(default_factory=dict)
    task: str | Pickled | None = None
    task_limits: Limits = field(default_factory=Limits)
    labels: Path | None = None
    class_names: Path | None = None
    outputs: tuple[str, ...] = ()  # judge only these
    examine: tuple[str, ...] = ()
    top: int = 20
    layer_times: bool | None = None  # whether to profile the layers. None: only if there is a suspect
    rank_losses: bool = True  # whether to name the sound layers that cost most, which takes a run for each layer
    in_child: bool = False  # the caller is in a child process already, so the comparison needs none of its own
    max_memory: int | None = None  # in bytes. None: most of what is free
    scheduler: str | None = None
    staging: Path | None = None  # with `--extract`, a scratch folder in which cases are put together
