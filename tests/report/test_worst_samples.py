"""The page shows each task's worst samples, and a shared result leaves them out."""

import io
import re

import numpy as np
import pytest
from msgspec.structs import replace
from PIL import Image

import bringup
from bringup.core.results.compare import CompareResult, Side, TaskResult, TaskSample
from bringup.core.results.fix import FixResult
from bringup.report.compare import page
from bringup.results.anonymous import without_samples
from bringup.results.remote import parcel
from bringup.results.store import decode
from tests.support.tiny import write


def result_with(**sample):
    task = TaskResult(name="ctc", figures={"error_rate": 0.5}, worst=[TaskSample(index=0, loss=1, **sample)])
    return CompareResult(verdict="fail", reference=Side(path="a"), candidate=Side(path="b"), tasks=[task])


def section(**sample):
    return re.search(r'<section id="tasks">.*?</section>', page(result_with(**sample)), re.DOTALL)[0]


def marked(**sample):
    return re.findall("<mark>(.*?)</mark>", section(**sample))


def test_the_words_that_differ_are_marked():
    assert marked(kind="text", reference="the cat sat down", candidate="the hat sat", truth="a cat") == [
        "cat",
        "down",
        "hat",
    ]


def test_only_the_first_token_that_differs_is_marked():
    assert marked(kind="tokens", reference=["A", " b", " c"], candidate=["A", " x", " y"]) == [" b", " x"]


def test_users_text_stays_text():
    shown = section(kind="text", name="<img src=x>", reference="<script>", candidate="</p>")
    assert "<script>" not in shown
    assert "<img" not in shown
    assert "&lt;script&gt;" in shown


def test_a_box_is_drawn_where_it_lies():
    shown = section(kind="boxes", reference=[[0.1, 0.2, 0.5, 1.3, 7, 0.9]], candidate=[])
    assert "left:10.0%;top:20.0%;width:40.0%;height:80.0%" in shown
    assert "no box" in shown


def test_a_candidates_box_outside_the_picture_is_counted_and_not_drawn():
    strays = [[0.9, 0.9, 3, 3, 7, 0.9], [2, 2, 2, 2, 7, 0.9]]
    shown = section(kind="boxes", reference=[[0.1, 0.2, 0.5, 0.6, 7, 0.9]], candidate=strays, picture=b"jpeg")
    assert (shown.count('class="box"'), shown.count('class="picture"')) == (1, 2)
    assert "2 boxes; 2 mostly outside" in shown


def test_boxes_on_another_scale_are_not_drawn_on_the_picture():
    """One of them fits it by chance."""
    boxes = [[0, 0, 1, 1, 7, 0.9], [5, 5, 10, 10, 7, 0.8]]
    shown = section(kind="boxes", reference=boxes, candidate=boxes[1:], picture=b"jpeg")
    assert (shown.count('class="box"'), shown.count("picture blank"), shown.count("<img")) == (3, 2, 1)
    assert shown.count("left:50.0%;top:50.0%;width:45.5%") == 2
    assert "their place in the picture is not known" in shown


def test_a_limit_inside_its_interval_is_called_uncertain():
    def is_uncertain(limit):
        task = TaskResult(name="detection", figures={"f1": 0.5}, intervals={"f1": (0.4, 0.7)}, limits={"f1": limit})
        return "Not certain" in page(replace(result_with(), tasks=[task]))

    assert [is_uncertain(limit) for limit in (0.3, 0.6, 0.8)] == [False, True, False]


@pytest.mark.parametrize("kind", ["boxes", "mask", "classes", "tokens", "unheard of"])
def test_answers_of_another_form_are_left_out(kind):
    shown = section(kind=kind, reference=[['"><b>']], candidate=[[]])
    assert "error_rate" in shown
    assert "<figure>" not in shown


def test_masks_are_drawn_on_the_picture_that_the_model_saw(tmp_path):
    pixels = np.zeros((16, 16, 3), np.uint8)
    pixels[:8, :, 0] = pixels[8:, :, 1] = 200
    Image.fromarray(pixels).save(tmp_path / "lawn.png")
    reference, candidate = (
        write(tmp_path / f"{op}.onnx", f"(float[1,3,16,16] x) => (float[1,3,16,16] y) {{ y = {op}(x) }}")
        for op in ("Relu", "Neg")
    )
    images = {"channel_order": "bgr"}
    result = bringup.compare(reference, candidate, tmp_path / "lawn.png", task="segmentation", images=images)
    (sample,) = result.tasks[0].worst
    assert sample.name == "lawn.png"
    np.testing.assert_allclose(np.asarray(Image.open(io.BytesIO(sample.picture)))[1, 1], [200, 0, 0], atol=20)
    assert page(result).count('<img class="mask"') == 2


def test_samples_are_shared_only_when_asked_for():
    result = result_with(kind="text", reference="my diagnosis", candidate="", picture=b"\xff\xd8")
    assert b"diagnosis" not in parcel(result).content
    assert decode(parcel(result).content, "shared").tasks[0].figures == {"error_rate": 0.5}
    assert decode(parcel(result, with_samples=True).content, "shared").tasks[0].worst == result.tasks[0].worst


def test_a_repair_leaves_out_the_samples_of_its_comparisons():
    comparison = result_with(kind="text", reference="my diagnosis", candidate="")
    repair = FixResult(reference="a", candidate="b", diagnosis=comparison, verification=comparison)
    shared = without_samples(repair)
    assert shared.diagnosis.tasks[0].worst == shared.verification.tasks[0].worst == []
