"""The formulas, and the answer to each edge case that docs/reference/metrics.md lists."""

import math

import numpy as np
import pytest
from msgspec.structs import asdict

from bringup.core.errors import InputError
from bringup.core.results.compare import Metrics
from bringup.core.tensor import Tensor
from bringup.measure.metric_names import ALL_METRICS, select_metrics
from bringup.measure.metrics import kl_divergence, metrics_from
from bringup.measure.tensors import compare_tensors

NAN, INF = math.nan, math.inf


def measured(reference, candidate, dtype="float32", repeats=1):
    arrays = [np.array(values, dtype) for values in (reference, candidate)]
    pair = [Tensor(np.tile(array, repeats) if repeats > 1 else array) for array in arrays]
    sums = compare_tensors(*pair)
    return metrics_from(sums, ALL_METRICS, kl_divergence(*pair, sums)), sums


def test_the_worked_example(path):
    expected = {
        "cosine": 0.991460,
        "relative_euclidean": 0.267261,
        "max_abs": 1,
        "mean_abs": 0.333333,
        "rmse": 0.577350,
        "max_rel": 0.333333,
        "mean_rel": 0.111111,
        "accumulated_rel": 0.333333,
        "kl": 0.016417,
        "std_reference": 0.816497,
        "std_candidate": 1.247219,
        "mean_reference": 2,
        "mean_candidate": 2.333333,
        "sqnr_db": 11.461280,
    }
    assert asdict(measured([1, 2, 3], [1, 2, 4])[0]) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("repeats", [1, 100], ids=["short", "long enough for vectors"])
@pytest.mark.parametrize(
    ("reference", "candidate", "dtype", "sqnr_db", "expected"),
    [
        ([1, 2], [1, 2], "f4", INF, {"cosine": 1, "relative_euclidean": 0, "kl": 0, "sqnr_db": None}),
        ([0, 0], [0, 0], "f4", INF, {"cosine": 1, "relative_euclidean": 0, "max_rel": 0}),
        ([0, 0, 0], [1, 2, 3], "f4", -INF, {"cosine": None, "relative_euclidean": None, "max_abs": 3, "max_rel": 0}),
        ([1, 2, 3], [0, 0, 0], "f4", 0, {"cosine": None, "relative_euclidean": 1, "mean_rel": 1}),
        (5, -5, "f4", -6.0206, {"cosine": -1, "relative_euclidean": 2, "std_reference": 0}),
        ([1, 2, 3], [2, 4, 6], "f2", 0, {"cosine": 1, "kl": 0, "relative_euclidean": 1}),
        ([1e20, 2e20], [1e20, 2e20], "f4", INF, {"cosine": 1, "std_reference": 5e19}),
        ([1e20, 2e20], [1e20, 3e20], "f4", 6.9897, {"cosine": 0.9899495}),
        ([2**24, 1], [2**24 + 1, 1], "i4", 144.4944, {"max_abs": 1, "mean_abs": 0.5}),
        ([2**62], [2**62 + 1], "i8", 373.2772, {"max_abs": 1}),
        ([2**64 - 1], [2**64 - 2], "u8", 385.3184, {"max_abs": 1}),
        ([True, False], [True, True], "?", 0, {"max_abs": 1, "cosine": 0.7071068}),
        ([3 + 4j], [3 + 3j], "c8", 13.9794, {"max_abs": 1, "relative_euclidean": 0.2}),
        ([-INF, 1, 2, 3], [-INF, 1, 2, 4], "f2", 11.4613, {"cosine": 0.99146, "kl": 0.01641676, "mean_abs": 1 / 3}),
        ([-INF], [-INF], "f4", INF, {"cosine": 1, "max_abs": 0}),
        ([1e200, 1], [1e200, 2], "f8", -INF, {"cosine": None, "relative_euclidean": None, "max_abs": 1}),
    ],
)
def test_edge_cases(path, repeats, reference, candidate, dtype, sqnr_db, expected):
    metrics, sums = measured(reference, candidate, dtype, repeats)
    for name, figure in expected.items():
        assert getattr(metrics, name) == (None if figure is None else pytest.approx(figure, rel=1e-6, abs=1e-12)), name
    assert sums.sqnr_db == pytest.approx(sqnr_db, abs=1e-4)


@pytest.mark.parametrize(("reference", "candidate"), [(1, NAN), (1, INF), (NAN, 1), (-INF, 1), (INF, -INF)])
def test_one_nonfinite_mismatch_leaves_no_figure_that_could_pass(path, reference, candidate):
    metrics, sums = measured([1] * 99 + [reference], [1] * 99 + [candidate])
    assert (metrics, sums.sqnr_db, sums.identical) == (Metrics(), -INF, False)


@pytest.mark.parametrize("values", [[], [NAN, NAN]])
def test_nothing_to_compare_gives_no_figure(path, values):
    assert measured(values, values)[0] == Metrics()


def test_the_cosine_keeps_its_digits_near_one(path):
    rng = np.random.default_rng(0)
    r = rng.standard_normal(10_000, np.float32)
    c = r + np.float32(1e-5) * rng.standard_normal(r.size, np.float32)
    exact = r.astype(float) @ c / np.linalg.norm(r.astype(float)) / np.linalg.norm(c.astype(float))
    assert 1 - measured(r, c)[0].cosine == pytest.approx(1 - exact, rel=1e-3)


def test_metrics_are_selected_by_any_usual_name():
    assert select_metrics(["KL, Cosine", "MaxAbsoluteError", "sqnr"]) == ("cosine", "max_abs", "kl", "sqnr_db")
    assert select_metrics("all") == ALL_METRICS
    assert {"std_reference", "std_candidate"} <= set(select_metrics("standard deviation"))
    assert set(select_metrics("default,kl")) - set(select_metrics(None)) == {"kl"}
    assert "std_reference" not in select_metrics(None)
    assert metrics_from(measured([1], [2])[1], select_metrics("rmse")) == Metrics(rmse=1)
    with pytest.raises(InputError, match="no metric 'cosign'"):
        select_metrics("cosign")
