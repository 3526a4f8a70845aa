"""The contract of `bringup compare`: its result, its folder and its exit codes."""

import csv
import hashlib

import numpy as np
import onnx
import onnxruntime
import pytest

import bringup
from tests.support import conversions
from tests.support.networks import save_model, small_transformer
from tests.support.surgery import Surgery
from tests.support.tiny import normal, write

CULPRIT = "/layer2/layer2.1/conv1/Conv"


def test_a_fault_is_named_first_and_the_layers_below_inherit_it(cli, resnet, tmp_path):
    outcome = cli(
        "compare",
        resnet.reference,
        resnet.converted("int8", "padding"),
        "--inputs",
        resnet.inputs,
        "--json",
        "-o",
        "out",
    )
    result = outcome.json
    assert (outcome.code, result["verdict"], result["kind"], result["complete"]) == (1, "fail", "compare", True)
    assert [(suspect["nodes"], suspect["cause"]) for suspect in result["suspects"]] == [([CULPRIT], "attribute")]
    assert "pads [0, 0, 2, 2] where the reference has [1, 1, 1, 1]" in result["suspects"][0]["evidence"]
    assert result["suspects"][0]["output_error_share"] > 0.5
    statuses = [layer["status"] for layer in result["layers"]]
    at = statuses.index("suspect")
    assert set(statuses[:at]) == {"ok"} and statuses[at + 1] == "inherited"
    assert result["layers"][at]["candidate_time_us"] > 0
    assert result["coverage"] == 1 and result["unpaired"] == {"reference": [], "candidate": []}
    assert result["sources"][0]["sha256"] == hashlib.sha256(resnet.reference.read_bytes()).hexdigest()
    assert result["versions"]["onnxruntime"] == onnxruntime.__version__
    assert bringup.load(tmp_path / "out").to_dict() == result
    with (tmp_path / "out" / "layers.csv").open() as table:
        assert len(list(csv.DictReader(table))) == len(statuses)


def test_the_terminal_leads_with_the_verdict_and_the_suspect(cli, resnet):
    outcome = cli(
        "compare", resnet.reference, resnet.converted("float", "padding"), "--inputs", resnet.inputs, "--no-layer-times"
    )
    opening = "\n".join(outcome.stdout.splitlines()[:8])
    assert "FAIL" in opening.upper() and CULPRIT in opening
    assert "\x1b" not in outcome.stdout


def test_figures_are_over_all_samples_with_the_worst_one(resnet):
    candidate = resnet.converted("int8")
    result = bringup.compare(resnet.reference, candidate, resnet.inputs, metrics="all")
    sessions = [onnxruntime.InferenceSession(path) for path in (resnet.reference, candidate)]
    truth, made = (np.array([session.run(None, feed)[0][0] for feed in resnet.feeds], float) for session in sessions)
    (output,) = result.outputs
    by_sample = np.square(truth).sum(1) / np.square(made - truth).sum(1)
    assert (result.verdict, result.suspects, result.samples, result.undisturbed) == ("pass", [], 6, True)
    assert output.metrics.sqnr_db == pytest.approx(
        10 * np.log10(np.square(truth).sum() / np.square(made - truth).sum()), abs=0.01
    )
    assert output.metrics.std_candidate == pytest.approx(made.std(), rel=1e-5)
    assert output.worst_sample.index == by_sample.argmin()
    assert output.top1_agreement == np.mean(truth.argmax(1) == made.argmax(1))
    assert output.metrics.kl > 0


def test_limits_gate_a_sound_model(cli, resnet):
    arguments = ("compare", resnet.reference, resnet.converted("int8"), "--inputs", resnet.inputs, "--json")
    met = cli(*arguments, "--min-cosine", 0.9, "--min-sqnr", 10, "--min-top1", 0.3, "--min-coverage", 1)
    assert met.code == 0
    assert met.json["outputs"][0]["metrics"]["kl"] is None
    missed = cli(*arguments, "--min-cosine", 0.99999999, "--min-sqnr", 90)
    assert (missed.code, missed.json["suspects"]) == (1, [])
    assert ["--min-cosine" in missed.json["reasons"][0], "--min-sqnr" in missed.json["reasons"][1]] == [True, True]


def test_external_data_and_links_give_the_same_result(resnet, tmp_path):
    plain = bringup.compare(resnet.reference, resnet.converted("float16"), resnet.inputs)
    onnx.save(
        onnx.load(resnet.reference),
        tmp_path / "模型 a.onnx",
        save_as_external_data=True,
        size_threshold=64,
        location="w.bin",
    )
    (tmp_path / "link.onnx").symlink_to(resnet.converted("float16"))
    moved = bringup.compare(tmp_path / "模型 a.onnx", tmp_path / "link.onnx", resnet.inputs)
    assert moved.verdict == "pass" and moved.method == "own-error"
    assert moved.layers == plain.layers


def test_several_inputs_and_outputs_with_free_dimensions(tmp_path):
    text = """(float[n,t,8] a, float[n,t,8] b) => (float[n,t,8] y, float[n,t,8] z) {{
        s = Add(a, b) y = MatMul(s, w) z = {}(s) }}"""
    reference, candidate = (
        write(tmp_path / f"{op}.onnx", text.format(op), w=normal(8, 8)) for op in ("Tanh", "Sigmoid")
    )
    samples = [{"a": normal(1, length, 8), "b": normal(1, length, 8, seed=1)} for length in (3, 11)]
    result = bringup.compare(reference, candidate, samples, layer_times=False, examine="z", top=3)
    assert [(suspect.nodes, suspect.cause) for suspect in result.suspects] == [(["z"], "operator")]
    assert [(output.name, output.metrics.max_abs > 0) for output in result.outputs] == [("y", False), ("z", True)]
    assert result.examined[0].by_abs_error[0].abs_error <= result.outputs[1].metrics.max_abs * (1 + 1e-6)
    assert len(result.examined[0].by_abs_error) == 3


def test_random_inputs_are_seeded_and_said(resnet):
    first, second = (bringup.compare(resnet.reference, resnet.converted("int8")) for _ in range(2))
    assert first.verdict == "pass" and first.layers == second.layers
    assert any("random" in note for note in first.notes)


def damaged(resnet, folder):
    whole = resnet.reference.read_bytes()
    onnx.save(onnx.load(resnet.reference), folder / "split.onnx", save_as_external_data=True, location="lost.bin")
    (folder / "lost.bin").unlink()
    save_model(small_transformer(), folder / "other.onnx")
    files = {
        "cut.onnx": whole[: len(whole) // 2],
        "empty.onnx": b"",
        "pointer.onnx": b"version https://git-lfs.github.com/spec/v1\n",
        "notes.txt": b"not a model\n",
    }
    for name, content in files.items():
        (folder / name).write_bytes(content)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("absent.onnx", "no such file"),
        ("cut.onnx", "truncated"),
        ("empty.onnx", "empty"),
        ("pointer.onnx", "LFS"),
        ("notes.txt", "not a model"),
        ("split.onnx", "lost.bin"),
        ("other.onnx", "unrelated"),
    ],
)
def test_a_bad_model_gets_one_message(cli, resnet, tmp_path, store, name, cause):
    damaged(resnet, tmp_path)
    outcome = cli("compare", resnet.reference, name, "--inputs", resnet.inputs)
    assert (outcome.code, outcome.stdout, outcome.stderr.count("error:")) == (2, "", 1)
    assert name in outcome.stderr and cause in outcome.stderr
    assert list(store.iterdir()) == []


def test_inputs_of_the_wrong_shape_get_one_message(cli, resnet, tmp_path):
    np.save(tmp_path / "wide.npy", normal(2, 3, 32, 48))
    outcome = cli("compare", resnet.reference, resnet.reference, "--inputs", "wide.npy")
    assert outcome.code == 2 and "wide.npy" in outcome.stderr and "48" in outcome.stderr


def test_a_result_is_never_overwritten(cli, resnet, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "result.json").write_text("earlier")
    assert cli("compare", resnet.reference, resnet.reference, "-o", "out").code == 2
    assert (tmp_path / "out" / "result.json").read_text() == "earlier"


def test_a_lost_filter_is_found_although_the_quantiser_gives_it_a_huge_scale(resnet, tmp_path):
    def lose_one(weights):
        weights[1] = 0
        return weights

    edit = Surgery(conversions.folded(resnet.model))
    edit.change(CULPRIT, 1, lose_one)
    candidate = save_model(conversions.int8(edit.finished(), resnet.feeds), tmp_path / "lost.onnx")
    (suspect,) = bringup.compare(resnet.reference, candidate, resnet.inputs, layer_times=False).suspects
    assert CULPRIT in suspect.nodes and suspect.cause == "weights"


def test_random_inputs_stay_inside_the_calibrated_range(resnet, tmp_path):
    narrow = [{"input": np.tanh(feed["input"]) / 4} for feed in resnet.feeds]
    candidate = save_model(conversions.int8(conversions.folded(resnet.model), narrow), tmp_path / "narrow.onnx")
    assert bringup.compare(resnet.reference, candidate).verdict == "pass"


@pytest.mark.parametrize("content", ["another tensor", "noise"])
def test_one_bad_file_in_the_dump_of_a_sound_model(resnet, tmp_path, content):
    bringup.dump(resnet.reference, resnet.feeds[:1], output=tmp_path / "dump")
    victim, later = (next((tmp_path / "dump").rglob(f"*layer2_{block}_act1*.npy")) for block in (0, 1))
    np.save(victim, normal(*np.load(later).shape) if content == "noise" else np.load(later))
    result = bringup.compare(resnet.reference, tmp_path / "dump")
    assert result.verdict == "pass"
    assert any("read it are right" in note for note in result.notes)


def test_the_process_that_waits_for_two_models_does_not_load_numpy(cli, resnet):
    with cli.start("compare", resnet.reference, resnet.reference, env={"PYTHONPROFILEIMPORTTIME": "1"}) as process:
        imported = {line.rpartition("|")[2].strip() for line in process.communicate()[1].splitlines()}
    assert process.returncode == 0
    assert "jinja2" in imported and "numpy" not in imported
