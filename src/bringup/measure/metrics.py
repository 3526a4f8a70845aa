"""From sums to the figures that a result shows. docs/reference/metrics.md gives the formulas and each edge case."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from bringup.core.results.compare import Metrics
from bringup.core.tensor import Array, Tensor
from bringup.measure.metric_names import DEFAULT_METRICS
from bringup.measure.sums import Sums
from bringup.measure.values import comparable, real_blocks

_KL_FLOOR = 2.0**-23


def metrics_from(sums: Sums, selected: Sequence[str] = DEFAULT_METRICS, kl: float | None = None) -> Metrics:
    """A figure is None where it is not selected, not defined or not finite. A NaN or Inf mismatch leaves none."""
    if sums.nonfinite_mismatches or sums.elements == sums.shared_nan_count:
        return Metrics()
    count = max(1, sums.count)
    distance = math.sqrt(sums.error / sums.signal) if 0 < sums.signal < math.inf else None
    figures = {
        "cosine": sums.cosine,
        "relative_euclidean": 0.0 if sums.identical else distance,
        "max_abs": sums.max_abs,
        "mean_abs": sums.abs_error / count,
        "rmse": math.sqrt(sums.error / count),
        "max_rel": sums.max_rel,
        "mean_rel": sums.rel_error / count,
        "accumulated_rel": sums.rel_error,
        "kl": kl,
        "std_reference": math.sqrt(sums.reference_spread / count),
        "std_candidate": math.sqrt(sums.candidate_spread / count),
        "mean_reference": sums.reference_mean,
        "mean_candidate": sums.candidate_mean,
        "sqnr_db": sums.sqnr_db,
    }
    return Metrics(
        **{name: figure for name in selected if (figure := figures[name]) is not None and math.isfinite(figure)}
    )


@np.errstate(all="ignore")
def kl_divergence(reference: Tensor, candidate: Tensor, sums: Sums) -> float | None:
    """The candidate's divergence from the reference. A second pass, since it needs the ranges in their `sums`."""
    if sums.nonfinite_mismatches or sums.elements == sums.shared_nan_count:
        return None
    if sums.identical:
        return 0.0
    candidate_mass = reference_mass = weighted_logs = 0.0
    for left, right, _ in real_blocks(reference, candidate):
        kept = comparable(left, right) if sums.nonfinite_matches else ...
        p = _masses(right[kept], sums.candidate_min, sums.candidate_max)
        q = _masses(left[kept], sums.reference_min, sums.reference_max)
        candidate_mass += p.sum()
        reference_mass += q.sum()
        weighted_logs += (p * np.log(p / q)).sum()
    divergence = float(weighted_logs / candidate_mass - np.log(candidate_mass / reference_mass))
    return max(0.0, divergence) if math.isfinite(divergence) else None


def _masses(values: Array, low: float, high: float) -> Array:
    wide = values.astype(np.float64)
    return np.asarray(np.maximum((wide - low) / (high - low) if high > low else wide, _KL_FLOOR))
