"""The reports of `bench`."""

from __future__ import annotations

from collections.abc import Mapping

from bringup.core.results.bench import BenchResult
from bringup.report.bench.html import page
from bringup.report.bench.snpe_csv import snpe_files
from bringup.report.bench.tables import tables
from bringup.report.bench.terminal import show, show_details
from bringup.report.bench.trace import trace
from bringup.report.text import Rows

__all__ = ["files", "page", "show", "show_details"]


def files(result: BenchResult) -> Mapping[str, Rows | str | bytes]:
    return {**tables(result), "trace.json": trace(result), **snpe_files(result)}
