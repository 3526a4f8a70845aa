"""From what a runtime saw to a run of the result: statistics, status, and the time that no layer has."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import stdev

from msgspec.structs import replace

from bringup.core.results.bench import PHASES, BenchRun, Conditions, Latency
from bringup.measure import timing
from bringup.runtimes.base import Measurement, Profile
from bringup.runtimes.bench_layers import layer_warnings
from bringup.runtimes.placement import judge_placement, placement_remedy
from bringup.targets.readings import throttling

WIDE_INTERVAL = 0.10  # of the median


def summarise(
    measurement: Measurement,
    *,
    target: str,
    runtime: str,
    before: Conditions | None = None,
    after: Conditions | None = None,
    concurrency: int = 1,
) -> BenchRun:
    latency = latency_of(measurement.samples_us) or measurement.reported
    placement = measurement.placement
    status, reason = judge_placement(placement, measurement.device)
    order = {name: place for place, name in enumerate(PHASES)}
    run = BenchRun(
        target=target,
        runtime=runtime,
        status=status,
        reason=reason,
        remedy=placement_remedy(placement, status),
        device=measurement.device,
        simulated=measurement.simulated,
        threads=measurement.threads,
        phases=dict(sorted(measurement.phases.items(), key=lambda phase: order.get(phase[0], len(order)))),
        phase_ranges=dict(measurement.phase_ranges),
        latency_us=latency,
        samples_us=list(measurement.samples_us),
        warmup_us=list(measurement.warmup_us),
        placement=dict(placement.nodes) if placement else {},
        on_host=list(placement.on_host) if placement else [],
        peak_memory_bytes=measurement.peak_memory_bytes,
        compute_type=measurement.compute_type,
        concurrency=concurrency,
        throughput_per_s=_throughput(measurement, latency),
        model_memory_bytes=measurement.model_memory_bytes,
        before=before,
        after=after,
        warnings=[*_timing_warnings(measurement, latency), *(throttling(before, after) if before and after else [])],
    )
    return _with_profile(run, measurement.profile) if measurement.profile else run


def _throughput(measurement: Measurement, latency: Latency | None) -> float | None:
    if measurement.simulated:
        return None
    if batches := measurement.batches:
        return sum(batch.count for batch in batches) / sum(batch.seconds for batch in batches)
    return 1e6 / latency.mean if latency and latency.mean else None


def _with_profile(run: BenchRun, profile: Profile) -> BenchRun:
    latency = run.latency_us.typical if run.latency_us else None
    doubts = [] if run.simulated else layer_warnings(profile, latency, queued=run.concurrency > 1)
    run = replace(run, layers=list(profile.layers), warnings=[*run.warnings, *doubts])
    layer_times = [layer.time_us for layer in profile.layers if layer.time_us is not None]
    if not layer_times or profile.total_us is None:
        return run
    # A vendor's tool that was run only with its profiler on has no second figure to compare with.
    unprofiled = run.latency_us.mean if run.latency_us and profile.inferences and not run.simulated else None
    run = replace(
        run,
        profiled_total_us=profile.total_us,
        unattributed_us=profile.total_us - sum(layer_times),
        unattributed_reason=profile.remainder,
        profiling_cost_us=None if unprofiled is None else profile.total_us - unprofiled,
    )
    return run if any(layer.spread_us for layer in profile.layers) else _with_gaps(run, profile.total_us)


def _with_gaps(run: BenchRun, total_us: float) -> BenchRun:
    """A vendor's tool times the layers, the forward pass and the whole call together, so the two gaps can be parted."""
    forward, whole = run.phases.get("forward_propagate"), run.phases.get("total_inference")
    if not forward or not whole or run.unattributed_us is None:
        return run
    handling = total_us - forward * (total_us / whole)  # the phases may be those of runs without the profiler
    return replace(run, between_layers_us=run.unattributed_us - handling, handling_us=handling)


def latency_of(samples: Sequence[float]) -> Latency | None:
    if not samples:
        return None
    spread = stdev(samples) if len(samples) > 1 else None
    return Latency(**timing.summarise(samples)._asdict(), std=spread, count=len(samples))


def _timing_warnings(measurement: Measurement, latency: Latency | None) -> list[str]:
    if measurement.simulated:
        return ["a simulator ran this: it shows where the nodes run, but not how fast a device is"]
    if ratio := timing.drift(measurement.samples_us):
        trend = f"{ratio - 1:.0%} slower" if ratio > 1 else f"{1 - ratio:.0%} faster"
        cause = "heat or other load" if ratio > 1 else "a short warm-up, a rising clock or other load"
        return [f"the times drifted: the last third was {trend} than the first, which points to {cause}"]
    if latency and latency.interval and latency.median:
        width = (latency.interval[1] - latency.interval[0]) / latency.median
        if width > WIDE_INTERVAL:
            finding = f"the latency is noisy: its 95% interval spans {width:.0%} of the median"
            return [f"{finding}; stop other work, or raise --runs"]
    return []
