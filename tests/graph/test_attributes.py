"""Which attributes of two nodes count as different."""

import pytest

from bringup.graph.attributes import attribute_differences
from tests.graph.small_graphs import node


@pytest.mark.parametrize(
    ("op", "first", "second", "differing"),
    [
        ("Conv", {}, {"pads": (0, 0, 0, 0), "strides": (1, 1), "group": 1, "auto_pad": "NOTSET"}, []),
        ("Conv", {}, {"pads": (0, 0, 1, 1)}, ["pads"]),
        ("Conv", {"strides": (2, 2)}, {"strides": [2, 2]}, []),
        ("Conv", {}, {"kernel_shape": (3, 3)}, []),
        ("MaxPool", {"kernel_shape": (2, 2)}, {"kernel_shape": (3, 3)}, ["kernel_shape"]),
        ("AveragePool", {"count_include_pad": 1}, {"count_include_pad": 0}, ["count_include_pad"]),
        ("Gemm", {}, {"alpha": 1.0}, []),
        ("LeakyRelu", {}, {"alpha": 1.0}, ["alpha"]),
        ("Pad", {"mode": "constant"}, {}, []),
        ("Resize", {"mode": "nearest"}, {"mode": "linear"}, ["mode"]),
    ],
)
def test_only_what_changes_the_computation_is_a_difference(op, first, second, differing):
    one, other = node(op, ["x"], ["y"], **first), node(op, ["x"], ["y"], **second)
    assert attribute_differences(one, other) == attribute_differences(other, one) == differing
