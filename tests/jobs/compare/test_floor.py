"""Each layer is held against what its declared rounding costs, in every number format."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper

import bringup
from bringup.core.tensor import Quantization
from bringup.jobs.compare.collect.stats import Doubt, LayerStats
from bringup.jobs.compare.floor.schedule import layers_by_sample
from bringup.runtimes import isolation
from tests.support.tiny import blamed, normal, write

PRODUCT = "(float[n,64] x) => (float[n,48] y) { y = MatMul(x, w) }"
WEIGHTS, ROWS = normal(64, 48, seed=1), normal(32, 64)


@pytest.fixture(autouse=True)
def in_this_process(monkeypatch):
    monkeypatch.setattr(isolation, "isolated", lambda function, request, *, progress, **_: function(request, progress))


def compare(reference, candidate, inputs=ROWS, **options):
    """The inputs are one sample."""
    np.savez(reference.with_name("x.npz"), x=inputs[None])
    return bringup.compare(reference, candidate, reference.with_name("x.npz"), layer_times=False, **options)


def steps(values, levels, axis=None):
    return (np.abs(values).max(axis) / levels).astype(np.float32)


def stored(values, scale, dtype):
    return np.rint(values / scale).astype(np.float32).astype(dtype)


def with_contrib(path):
    model = onnx.load(path)
    model.ir_version = 10
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    onnx.save(model, path)
    return path


def qdq(path, weights, dtype=np.int8, output_scale=1.0, tail="y = Identity(d)", inputs=ROWS, **more):
    levels = np.iinfo(dtype).max
    text = f"""(float[n,64] x) => (float[n,48] y) {{
        q = QuantizeLinear(x, xs, zero) r = DequantizeLinear(q, xs, zero) v = DequantizeLinear<axis=1>(w, ws)
        m = MatMul(r, v) mq = QuantizeLinear(m, ms, zero) d = DequantizeLinear(mq, read, zero) {tail} }}"""
    scale, last = steps(weights, 63, 0), steps(inputs @ WEIGHTS, levels)
    scales = {"xs": steps(inputs, levels), "ws": scale, "ms": last, "read": last * np.float32(output_scale)}
    constants = {"w": stored(weights, scale, np.int8), "zero": dtype(0), **scales, **more}
    return with_contrib(write(path, text, opset=21, **constants))


def qoperator(path, weights):
    text = """(float[n,64] x) => (float[n,48] y) { q = QuantizeLinear(x, xs, mid)
        m = QLinearMatMul(q, xs, mid, w, ws, zero, ms, mid) y = DequantizeLinear(m, ms, mid) }"""
    scales = {"xs": steps(ROWS, 127), "ws": steps(weights, 63), "ms": steps(ROWS @ WEIGHTS, 127)}
    return write(path, text, w=stored(weights, scales["ws"], np.int8), mid=np.uint8(128), zero=np.int8(0), **scales)


def dynamic(path, weights):
    text = "(float[n,64] x) => (float[n,48] y) { y = com.microsoft.DynamicQuantizeMatMul(x, w, ws) }"
    scale = steps(weights, 63)
    return with_contrib(write(path, text, w=stored(weights, scale, np.int8), ws=scale))


def n_bits(path, weights, bits=4, accuracy_level=0, offset=0, codes=None):
    blocks = weights.T.reshape(48, 2, 32)
    scale = steps(blocks, 2 ** (bits - 1) - 2, -1)
    codes = np.rint(blocks / scale[..., None]) if codes is None else codes(blocks / scale[..., None])
    codes = (codes + 2 ** (bits - 1) + offset).clip(0, 2**bits - 1).astype(np.uint8)
    packed = codes[..., ::2] | codes[..., 1::2] << 4 if bits == 4 else codes
    attributes = f"K=64, N=48, bits={bits}, block_size=32, accuracy_level={accuracy_level}"
    text = f"(float[n,64] x) => (float[n,48] y) {{ y = com.microsoft.MatMulNBits<{attributes}>(x, w, ws) }}"
    return with_contrib(write(path, text, w=packed, ws=scale.ravel()))


def float8(path, weights):
    text = "(float[n,64] x) => (float[n,48] y) { v = DequantizeLinear(w, ws) y = MatMul(x, v) }"
    scale = steps(weights, 448)
    return with_contrib(write(path, text, opset=21, w=(weights / scale).astype(ml_dtypes.float8_e4m3fn), ws=scale))


def float16(path, weights):
    text = "(float[n,64] x) => (float[n,48] y) { h = Cast<to=10>(x) m = MatMul(h, w) y = Cast<to=1>(m) }"
    return write(path, text, w=weights.astype(np.float16))


def bfloat16(path, weights):
    text = """(float[n,64] x) => (float[n,48] y) { h = Cast<to=16>(x) r = Cast<to=1>(h) v = Cast<to=1>(w)
        m = MatMul(r, v) b = Cast<to=16>(m) y = Cast<to=1>(b) }"""
    return write(path, text, w=weights.astype(ml_dtypes.bfloat16))


SCHEMES = {
    "qdq": qdq,
    "16-bit": lambda path, weights: qdq(path, weights, np.int16),
    "qoperator": qoperator,
    "dynamic": dynamic,
    "int4": n_bits,
    "int8 blocks": lambda path, weights: n_bits(path, weights, 8),
    "int8 blocks and inputs": lambda path, weights: n_bits(path, weights, 8, accuracy_level=4),
    "float8": float8,
    "float16": float16,
    "bfloat16": bfloat16,
}


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_sound_layer_lies_near_its_floor_and_one_12_db_over_it_fails(tmp_path, scheme):
    reference = write(tmp_path / "a.onnx", PRODUCT, w=WEIGHTS)
    sound = compare(reference, SCHEMES[scheme](tmp_path / "b.onnx", WEIGHTS))
    layer = sound.layers[-1]
    assert sound.verdict == "pass" and -6.1 < layer.own_sqnr_db - layer.expected_sqnr_db < 3

    off = WEIGHTS + normal(64, 48, seed=2) * np.float32(10 ** (-(layer.own_sqnr_db - 12) / 20))
    faulty = compare(reference, SCHEMES[scheme](tmp_path / "c.onnx", off))
    assert faulty.verdict == "fail" and "rounding alone would give" in faulty.suspects[0].evidence
    assert -6 < faulty.layers[-1].expected_sqnr_db - layer.own_sqnr_db < 2  # a runtime may skip a declared rounding


@pytest.mark.parametrize(("gain", "verdict"), [(1, "pass"), (1.6, "fail")])
@pytest.mark.parametrize(
    ("dtype", "levels"), [("float8_e4m3fn", 448), ("float8_e5m2", 57344), ("int4", 7), ("cast to float8", 1)]
)
def test_activations_may_have_a_type_that_no_runtime_hands_out(tmp_path, dtype, levels, gain, verdict):
    text = "(float[n,64] x) => (float[n,48] y) {{ {} m = MatMul(xd, w) {} y = Neg(md) }}"
    rounding, constants = "{0}q = Cast<to=17>({0}) {0}d = Cast<to=1>({0}q)", {}
    if levels > 1:
        rounding = "{0}q = QuantizeLinear({0}, {0}s, zero) {0}d = DequantizeLinear({0}q, {0}s, zero)"
        constants = {"xs": steps(ROWS, levels), "ms": steps(ROWS @ WEIGHTS, levels)}
        constants["zero"] = np.zeros((), getattr(ml_dtypes, dtype))
    reference = write(tmp_path / "a.onnx", text.format("xd = Identity(x)", "md = Identity(m)"), w=WEIGHTS)
    text = text.format(*map(rounding.format, "xm"))
    candidate = write(tmp_path / "b.onnx", text, opset=21, w=WEIGHTS * np.float32(gain), **constants)
    result = compare(reference, with_contrib(candidate))
    assert (result.verdict, blamed(result)) == (verdict, [(["m"], "weights")] * (verdict == "fail"))


def test_a_zero_point_that_is_off_by_one_fails(tmp_path):
    result = compare(write(tmp_path / "a.onnx", PRODUCT, w=WEIGHTS), n_bits(tmp_path / "b.onnx", WEIGHTS, offset=1))
    assert blamed(result) == [(["y"], "weights")]


def test_weights_may_move_by_several_steps_if_the_output_does_not(tmp_path):
    """As under GPTQ. Neighbouring inputs are equal here, so their weights can trade steps."""

    def traded(exact):
        trade = np.where(np.abs(exact).reshape(48, 2, 16, 2).max(-1) < 4.5, 2, 0)
        return np.rint(exact) + np.stack([trade, -trade], -1).reshape(exact.shape)

    paths = write(tmp_path / "a.onnx", PRODUCT, w=WEIGHTS), n_bits(tmp_path / "b.onnx", WEIGHTS, codes=traded)
    assert compare(*paths, ROWS[:, :32].repeat(2, axis=1)).verdict == "pass"
    assert compare(*paths, ROWS).verdict == "fail"


def test_a_scale_that_is_folded_into_quantised_weights_is_no_fault(tmp_path):
    """As under SmoothQuant, which divides the input by it."""
    gains = np.geomspace(0.1, 10, 64, dtype=np.float32)
    inputs, smoothed = ROWS * gains, WEIGHTS * gains[:, None]
    text = """(float[n,64] x) => (float[n,48] y) { s = Mul(x, shrink) q = QuantizeLinear(s, xs, zero)
        r = DequantizeLinear(q, xs, zero) v = DequantizeLinear<axis=1>(w, ws) y = MatMul(r, v) }"""
    scale = steps(smoothed, 63, 0)
    constants = {"shrink": 1 / gains, "xs": steps(ROWS, 127), "ws": scale, "zero": np.int8(0)}
    candidate = write(tmp_path / "b.onnx", text, w=stored(smoothed, scale, np.int8), **constants)
    result = compare(write(tmp_path / "a.onnx", PRODUCT, w=WEIGHTS), candidate, inputs)
    layer = result.layers[-1]
    assert result.verdict == "pass" and layer.expected_sqnr_db == pytest.approx(layer.own_sqnr_db, abs=2)


@pytest.mark.parametrize("output_scale", [1, 1.05])
def test_a_quantised_reference_is_held_to_its_own_steps(tmp_path, output_scale):
    paths = qdq(tmp_path / "a.onnx", WEIGHTS), qdq(tmp_path / "b.onnx", WEIGHTS, output_scale=output_scale)
    assert compare(*paths).verdict == ("pass" if output_scale == 1 else "fail")


@pytest.mark.parametrize("scheme", ["qoperator", "dynamic", "int4", "float16"])
def test_two_sound_conversions_of_one_model_agree(tmp_path, scheme):
    first, second = qdq(tmp_path / "a.onnx", WEIGHTS), SCHEMES[scheme](tmp_path / "b.onnx", WEIGHTS)
    assert compare(first, second).suspects == compare(second, first).suspects == []


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("shift", [0, 2])
def test_a_dump_of_raw_integers_takes_the_references_scales(tmp_path, dtype, shift):
    reference, zero = qdq(tmp_path / "a.onnx", WEIGHTS), np.zeros((), np.int8)
    scale, inputs, outputs = steps(WEIGHTS, 63, 0), steps(ROWS, 127), steps(ROWS @ WEIGHTS, 127)
    q = stored(ROWS, inputs, np.int8)
    mq = Quantization(outputs, zero).encode((q * inputs) @ (stored(WEIGHTS, scale, np.int8) * scale), "int8")
    mq = (mq.astype(int) + shift).clip(-128, 127)
    (tmp_path / "dump").mkdir()
    for name, values in {"q": q.astype(int), "mq": mq}.items():
        np.save(tmp_path / "dump" / name, (values + (128 if dtype == np.uint8 else 0)).astype(dtype))
    np.save(tmp_path / "dump" / "y", (mq * outputs).astype(np.float32))
    assert compare(reference, tmp_path / "dump").verdict == ("fail" if shift else "pass")


def test_float16_may_lose_what_rounding_a_large_mean_costs(tmp_path):
    text = "(float[n,64] x) => (float[n,64] y) {{ h = Cast<to={}>(x) n = LayerNormalization(h, g) y = Cast<to=1>(n) }}"
    reference = write(tmp_path / "a.onnx", text.format(1), g=np.ones(64, np.float32))
    result = compare(reference, write(tmp_path / "b.onnx", text.format(10), g=np.ones(64, np.float16)), ROWS + 50)
    layer = min(result.layers, key=lambda layer: layer.own_sqnr_db or 999)
    assert result.verdict == "pass" and layer.own_sqnr_db < 42
    assert layer.expected_sqnr_db == pytest.approx(layer.own_sqnr_db, abs=1)


def test_float16_may_not_lose_more_than_its_rounding_however_little(tmp_path):
    reference = write(tmp_path / "a.onnx", "(float[n,64] x) => (float[n,64] y) { y = Mul(x, k) }", k=1.7)
    text = """(float[n,64] x) => (float[n,64] y) {
        h = Cast<to=10>(x) m = Mul(h, k) r = LeakyRelu<alpha=0.996>(m) y = Cast<to=1>(r) }"""
    result = compare(reference, write(tmp_path / "b.onnx", text, k=np.float16(1.7)))
    assert result.layers[-1].own_sqnr_db > 50 and blamed(result) == [(["y"], "operator")]


def test_float16_is_known_from_the_run_where_the_file_states_no_type(tmp_path):
    """Types are not inferred past an operator of another domain."""
    text = """(float[n,64] x) => (float[n,48] y) {{ h = Cast<to={}>(x) g = com.microsoft.Gelu(h)
        m = MatMul(g, w) t = com.microsoft.Gelu(m) y = Cast<to=1>(t) }}"""
    weights = WEIGHTS.astype(np.float16)
    reference = write(tmp_path / "a.onnx", text.format(1), w=weights.astype("f"))
    candidate = write(tmp_path / "b.onnx", text.format(10), w=weights)
    result = compare(with_contrib(reference), with_contrib(candidate))
    assert result.verdict == "pass" and not any(layer.excused_by for layer in result.layers)


def test_float16_weights_may_be_split_and_joined_on_their_way(tmp_path):
    """As OpenVINO reorders an LSTM's gates."""
    text = """(float[n,64] x) => (float[n,48] y) {
        wide = Cast<to=1>(w) low, high = Split(wide) v = Concat<axis=0>(high, low) y = MatMul(x, v) }"""
    candidate = write(tmp_path / "b.onnx", text, w=np.roll(WEIGHTS, 32, axis=0).astype(np.float16))
    assert compare(write(tmp_path / "a.onnx", PRODUCT, w=WEIGHTS), candidate).verdict == "pass"


def test_float64_is_held_to_more_than_float32(tmp_path):
    text = "(double[n,64] x) => (double[n,64] y) { y = Mul(x, k) }"
    paths = [
        write(
            tmp_path / f"{name}.onnx",
            text.replace("k", "c").replace("{", f"{{ c = Constant<value=double {{{value}}}>()", 1),
        )
        for name, value in (("a", 1.5), ("b", 1.500001))
    ]
    result = compare(*paths, ROWS.astype(float))
    assert (result.verdict, result.layers[-1].precision) == ("fail", "float64")
    assert compare(paths[0], paths[0], ROWS.astype(float)).verdict == "pass"


def test_one_ruined_row_fails_inside_a_layer_that_is_at_its_floor(tmp_path):
    inputs, keep = normal(4096, 64), np.ones((4096, 1), np.float32)
    keep[77] = 0
    inputs[77] /= 2
    candidate = qdq(tmp_path / "b.onnx", WEIGHTS, tail="y = Mul(d, keep)", inputs=inputs, keep=keep)
    result = compare(write(tmp_path / "a.onnx", PRODUCT, w=WEIGHTS), candidate, inputs)
    assert "is right, but not row 77 of axis 0" in result.suspects[0].evidence


def test_one_ruined_channel_fails_however_small(tmp_path):
    weights = WEIGHTS * np.where(np.arange(48) == 5, np.float32(0.002), 1)
    reference = write(tmp_path / "a.onnx", PRODUCT, w=weights)
    assert compare(reference, float16(tmp_path / "b.onnx", weights)).verdict == "pass"
    result = compare(reference, float16(tmp_path / "c.onnx", weights * (np.arange(48) != 5)))
    assert result.layers[-1].own_sqnr_db > 65 and "channel 5" in result.suspects[0].evidence


def test_one_ruined_sample_fails_among_louder_ones(tmp_path):
    text = "(float[1,64] x) => (float[1,64] y) {{ a = Abs(x) y = {} }}"
    paths = (
        write(tmp_path / "a.onnx", text.format("Identity(a)")),
        write(tmp_path / "b.onnx", text.format("Max(a, k)"), k=1e-6),
    )
    inputs = np.abs(ROWS) + 1
    inputs[20] *= 1e-9
    result = bringup.compare(*paths, inputs, layer_times=False)
    assert result.layers[-1].own_sqnr_db > 100 and "on sample 20" in result.suspects[0].evidence


def test_nan_that_rounding_starts_has_a_layer(tmp_path):
    """Each layer does with its inputs just what the reference's would."""
    text = "(float[n,64] x) => (float[n,64] y) {{ t = Tanh(x) {} r = Div(d, d) y = Relu(r) }}"
    rounded = text.format("q = QuantizeLinear(t, step, zero) d = DequantizeLinear(q, step, zero)")
    reference = write(tmp_path / "a.onnx", text.format("d = Identity(t)"))
    result = compare(reference, write(tmp_path / "b.onnx", rounded, step=1 / 127, zero=np.int8(0)))
    assert result.suspects[0].nodes == ["r"] and "NaN" in result.suspects[0].evidence


def test_floors_are_measured_on_few_samples_that_show_each_layer_at_its_worst():
    def doubts(*levels):
        return LayerStats(doubts={sample: Doubt(db, -np.inf) for sample, db in enumerate(levels) if db > 0})

    layers = {0: doubts(9, 10, 8), 1: doubts(1, 5, 6), 2: doubts(1, 1, 40), 3: doubts(-1, -1, -1), 4: doubts(2, 9, 1)}
    assert layers_by_sample(layers) == {1: [0, 1, 4], 2: [2]}


def test_a_faulty_input_is_named_as_the_input_and_not_as_its_reader(tmp_path, cli):
    text = """(float[n,64] x) => (float[n,48] y) {
        q = QuantizeLinear(x, xs, zero) r = DequantizeLinear(q, xs, zero) y = MatMul(r, w) }"""
    candidate = write(tmp_path / "b.onnx", text, xs=np.float32(3), zero=np.int8(0), w=WEIGHTS)
    compare(write(tmp_path / "a.onnx", PRODUCT, w=WEIGHTS), candidate).save(tmp_path / "out")
    assert "at the input 'x'" in cli("runs", "show", "out").stdout
