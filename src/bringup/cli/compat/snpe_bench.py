"""snpe_bench.py's command line, with --target for boards that have no adb."""

from __future__ import annotations

import os
import secrets
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

import click

from bringup.cli.delivery import Run, deliver
from bringup.cli.options import PATH, TARGET_HELP, Seconds, ssh_config_option
from bringup.core.errors import InputError, UnavailableError
from bringup.core.results.base import Result
from bringup.formats.qualcomm.bench_config import BUFFERS, LEVELS, BenchConfig, read_config

# The SDK's folder for each of snpe_bench's names for a system. Any other name is taken for a folder's.
SYSTEMS = {
    "android": "arm-android*",
    "android-aarch64": "aarch64-android*",
    "le": "arm-linux-gcc4.9*",
    "le64_gcc4.9": "aarch64-linux-gcc4.9",
    "le_oe_gcc8.2": "arm-oe-linux-gcc8.2*",
    "le64_oe_gcc8.2": "aarch64-oe-linux-gcc8.2",
    "le64_oe_gcc9.3": "aarch64-oe-linux-gcc9.3",
    "le64_oe_gcc11.2": "aarch64-oe-linux-gcc11.2",
    "ubuntu64_gcc75": "aarch64-ubuntu-gcc7.5",
    "ubuntu64_gcc94": "aarch64-ubuntu-gcc9.4",
    "qnx64_gcc5.4": "aarch64-qnx-gcc5.4",
    "qnx64_gcc8.3": "aarch64-qnx-gcc8.3",
}


@click.command("snpe_bench")
@click.option(
    "-c", "--config_file", "path", type=PATH, metavar="FILE", required=True, help="The snpe_bench JSON config to run."
)
@click.option(
    "-o",
    "--output_base_dir_override",
    "base",
    type=PATH,
    metavar="DIR",
    help="The folder that the config's HostResultsDir is relative to.",
)
@click.option(
    "-v",
    "--device_id_override",
    "serial",
    metavar="SERIAL",
    help="Use the device with this adb serial, instead of the config's.",
)
@click.option(
    "-a",
    "--run_on_all_connected_devices_override",
    "attached",
    is_flag=True,
    help="Use the one attached device, instead of the config's.",
)
@click.option("-r", "--host_name", metavar="HOST", help="The machine whose adb server has the device.")
@click.option(
    "-t", "--device_os_type_override", "system", metavar="OS", help="The device's operating system. [default: detected]"
)
@click.option(
    "-s",
    "--sleep",
    type=Seconds(0, 86_400),
    default=0,
    metavar="S",
    help="The seconds to wait between runs. [default: 0]",
)
@click.option("-b", "--userbuffer_mode", "buffer", type=click.Choice(BUFFERS), help="Run only this buffer type.")
@click.option(
    "-p", "--perfprofile", "perf_profile", metavar="NAME", help="SNPE's performance profile, such as high_performance."
)
@click.option(
    "-l",
    "--profilinglevel",
    "profiling_level",
    type=click.Choice(LEVELS),
    help="SNPE's profiling level. [default: the config's]",
)
@click.option("-cache", "--enable_init_cache", "cache", is_flag=True, help="Use SNPE's init cache.")
@click.option(
    "-json",
    "--generate_json",
    is_flag=True,
    expose_value=False,
    help="Accepted, with no effect: result.json is always written.",
)
@click.option(
    "-d", "--debug", is_flag=True, expose_value=False, help="Accepted, with no effect: each run's log is always kept."
)
@click.option("-z", "--profile_mode", is_flag=True, expose_value=False, help="Accepted, with no effect.")
@click.option("--target", metavar="T", help=f"Where to run: {TARGET_HELP} [default: the config's device]")
@ssh_config_option
def command(
    path: Path,
    base: Path | None,
    serial: str | None,
    attached: bool,
    system: str | None,
    sleep: float,
    buffer: str | None,
    cache: bool,
    target: str | None,
    ssh_config: Path | None,
    **overrides: Any,
) -> int:
    """Benchmark a DLC, and write benchmark_stats_<Name>.csv under the config's HostResultsDir."""
    from bringup.jobs.bench.snpe_config import Launch, run_config
    from bringup.runtimes.options import RunOptions

    if serial and attached:
        raise InputError("-v and -a exclude each other", remedy="give one of them")
    overrides |= {"devices": [] if attached else serial and [serial], "buffers": buffer and [buffer]}
    config = replace(read_config(path), **{key: value for key, value in overrides.items() if value is not None})
    if base:
        config = replace(config, host_root=base / config.host_root, results_folder=base / config.results_folder)
    options = {"sdk_folder": SYSTEMS.get(system, system)} if system else {}
    options |= {"args": "--enable_init_cache"} if cache else {}

    statuses = set[str]()

    def job(run: Run) -> Result:
        run_options = RunOptions(target or "local", ssh_config, options=options)
        launch = Launch(run_options, use_config_device=not target, pause_s=sleep, logs=run.folder)
        try:
            result = run_config(config, launch, run.progress)
        except UnavailableError as error:
            error.remedy = error.remedy.replace("--option sdk_folder=", "-t ").partition(", or give --option")[0]
            raise
        statuses.update(run.status for run in result.runs)
        return result

    folder = _new_folder(config)
    status = deliver("bench", job, output=folder, as_json=False)
    _link_latest(folder)
    return 0 if status == 1 and "fail" not in statuses else status  # to snpe_bench, a fallback is a measurement


def _new_folder(config: BenchConfig) -> Path:
    moment = f"{datetime.now():%Y-%m-%d_%H:%M:%S}"
    folders = (config.results_folder / (f"{moment}_{repeat}" if repeat else moment) for repeat in count())
    return next(folder for folder in folders if not os.path.exists(folder))


def _link_latest(folder: Path) -> None:
    draft = folder.with_name(f".{secrets.token_hex(6)}")
    with suppress(OSError):  # some file systems have no links, and the results are stored either way
        draft.symlink_to(folder.name)
        try:
            draft.replace(folder.with_name("latest_results"))
        finally:
            draft.unlink(missing_ok=True)
