import itertools
import random
from pathlib import Path

import numpy as np
import pytest
from shapes import DTYPES, fuzzed
from support import cases_of

from nnbench import InputError
from nnbench.problems.ops import OPS
from nnbench.results.columns import AFTER_PARAMETERS, BEFORE_PARAMETERS
from nnbench.runner import config
from nnbench.runner.job import prepare
from nnbench.support import bundled, schema
from nnbench.workload.overrides import variables_for

CONV = "op: conv, channels: 4, height: 8, width: 8, out_channels: 4"
SMALL = f"""defaults: {{batch: 2}}
cases:
  - {{name: a, {CONV}, kernel: 3}}
  - {{name: b, op: matmul, m: 1, n: 2, k: 3}}
"""


@pytest.mark.parametrize(
    ("name", "multiply_adds", "convolutions"),
    [("resnet50", 4089, 53), ("mobilenet-v1", 569, 15), ("mobilenet-v2", 301, 35), ("inception-v3", 5713, 94)],
)
def test_networks_have_their_published_size(name, multiply_adds, convolutions):
    cases = cases_of(name)
    total = sum(case.count * case.op.flops() for case in cases if case.op.name in ("conv", "depthwise", "dense"))
    assert round(total / 2e6) == multiply_adds
    assert sum(case.count for case in cases if case.op.name == "conv") == convolutions


def test_lists_are_whole():
    counts = {name: sum(case.count for case in cases_of(name)) for name in bundled.files("workloads")}
    assert (counts["deepbench-gemm"], counts["deepbench-conv"], counts["ck-nntest"]) == (75, 107, 461)
    assert sum(case.count for case in cases_of("resnet50") if getattr(case.op, "fn", "") == "relu") == 49
    assert {case.op.name for case in cases_of("edge-cases", "edge-cases-2", "edge-cases-3")} == set(OPS)


def test_golden_ids():
    assert {name: cases_of(name)[0].id for name in OPS} == {
        "conv": "c6552277d6558",
        "depthwise": "c4cea5bf709d8",
        "pool": "c98a3760850dd",
        "matmul": "ceafdc5f7e49d",
        "dense": "c57c416622105",
        "softmax": "c4406fce14011",
        "elementwise": "cdba260e2d130",
        "reshape": "c34973587b183",
        "resize": "c69b24953850d",
        "norm": "cfe03a6770660",
        "lstm": "c2da219359d0b",
        "attention": "cf8e2b3e1ecff",
        "rope": "c127904c77d86",
        "deconv": "c08bf6dbfcea3",
        "reduce": "c10895370e79b",
        "transpose": "c49377b1f7b44",
        "concat": "c696feec4822e",
        "slice": "ceedf2c7fe41e",
        "pad": "c940b2fe4fe65",
        "gather": "c399329b991ef",
        "cast": "c00adfe2dfa8b",
        "moe_dense": "c89f5dec73262",
        "topk": "c11711622e8d2",
        "cumsum": "ca4620f9327d2",
        "gated_delta": "c88f26d60bbb4",
        "selective_scan": "c36e337598b98",
    }
    assert cases_of("conv", sets=["dtype=uint8", "x_range=0x6", "pad=same"])[0].id == "c7366237026e1"


def test_an_id_ignores_names_counts_defaults_and_spelling(workload):
    text = f"cases:\n - {{{CONV}, kernel: 3, pad: 1}}\n"
    text += f" - {{name: x, count: 9, {CONV}, kernel: 3X3, pad: SAME, bias: yes, x_scale: 2}}"
    first, second = cases_of(workload(text))
    assert first.id == second.id


@pytest.mark.parametrize("name", OPS)
def test_recorded_parameters_give_the_same_case(name):
    for op in itertools.islice(fuzzed(name, name, 2**30), 60):
        again = OPS[name].model_validate({key: schema.spell(value) for key, value in op.parameters().items()})
        assert again.identity() == op.identity()


def test_a_name_has_one_meaning():
    options, columns = set(config.Options.model_fields), set(BEFORE_PARAMETERS | AFTER_PARAMETERS)
    assert not set(OPS.parameters) & (options | columns)
    shared = {"backend", "cache", "config", "host", "label", "rounds", "seed", "settings", "threads", "variant"}
    assert options & columns == shared | {"cores"}
    meanings = {name: {key} for name, key in config.VARIABLES.items()}
    for op in OPS.values():
        for key in op.model_fields:
            for variable in variables_for(op, key)[:2]:
                meanings.setdefault(variable, set()).add(key)
    assert all(len(keys) == 1 for keys in meanings.values())


def test_scalars_are_typed_by_the_schema(workload):
    text = f"cases:\n - {{name: no, {CONV}, batch: 010, kernel: [3, 1], pad: 0x3, bias: no}}\n"
    text += " - {op: norm, channels: 2, epsilon: 1e-3}"
    conv, norm = cases_of(workload(text))
    assert (conv.name) == ("no")
    assert (conv.op.batch) == (10)
    assert (conv.op.kernel) == ((3, 1))
    assert (conv.op.pad) == ((0, 3, 0, 3))
    assert not (conv.op.bias)
    assert norm.op.epsilon == 0.001


def test_ranges_set_scales_and_zero_points():
    for dtype, zero_point in (("uint8", 64), ("int8", -64)):
        (case,) = cases_of("pool", sets=[f"dtype={dtype}", "x_range=[-1,3]"])
        assert (case.op.x_scale, case.op.x_zero_point) == (np.float32(4) / np.float32(255), zero_point)
    weights = cases_of("dense", sets=["dtype=int8"])[0].op.quant("w")
    assert (weights.zero_point, len(weights.scales), len(set(weights.scales))) == (0, 1000, 5)


SWEEP = """cases:
 - name: s
   op: matmul
   sweep:
     dtype: [float32, float16]
     m,n,k: [[1, 2, 3], [4, 2, 3], [4, 5, 6]]
"""


@pytest.mark.parametrize(
    ("sets", "points"),
    [
        ([], [(t, *shape) for t in DTYPES[:2] for shape in [(1, 2, 3), (4, 2, 3), (4, 5, 6)]]),
        (["dtype=int8"], [("int8", 1, 2, 3), ("int8", 4, 2, 3), ("int8", 4, 5, 6)]),
        (["dtype=int8", "m=7"], [("int8", 7, 2, 3), ("int8", 7, 5, 6)]),
        (["dtype=int8", "m=7,8,7", "n=1", "k=1"], [("int8", 7, 1, 1), ("int8", 8, 1, 1)]),
    ],
)
def test_sweeps(sets, points, workload):
    assert [(c.op.dtype, c.op.m, c.op.n, c.op.k) for c in cases_of(workload(SWEEP), sets=sets)] == points


def test_a_sweeps_outer_list_lists_values(workload):
    cases = cases_of(workload(f"cases: [{{{CONV}, sweep: {{kernel: [3, 1, [3, 1]]}}}}]"))
    assert [case.op.kernel for case in cases] == [(3, 3), (1, 1), (3, 1)]
    assert [case.op.kernel for case in cases_of("conv", sets=["kernel=3,1,3x1"])] == [(3, 3), (1, 1), (3, 1)]


def test_overrides_from_the_strongest(workload):
    env = {"NNBENCH_CONV_BATCH": "5", "NNBENCH_BATCH": "4", "CK_IN_SHAPE_N": "3"}
    sets = ["conv.batch=7", "batch=6"]
    for batch in (7, 6, 5, 4, 3, 2):
        job = prepare([workload(SMALL)], sets, {"only": ["a"]}, env)
        assert job.cases[0].op.batch == batch
        assert [text[-1] for text in job.overrides] == ([str(batch)] if batch > 2 else [])
        sets.pop(0) if sets else env.pop(next(iter(env), None), None)


@pytest.mark.parametrize(
    ("op", "env", "expected"),
    [
        (
            "conv",
            {"CK_CONV_KERNEL": "5", "CK_OUT_SHAPE_C": "7", "CK_DATA_LAYOUT": "NHWC"},
            {"kernel": (5, 5), "out_channels": 7, "layout": "NHWC"},
        ),
        (
            "depthwise",
            {"CK_DEPTHWISE_DEPTH_MULTIPLIER": "2", "CK_CONV_KERNEL": "5"},
            {"multiplier": 2, "kernel": (3, 3)},
        ),
        ("pool", {"CK_POOL_PAD_SCHEME": "1", "CK_POOL_PAD": "0"}, {"pad": (1, 1, 1, 1)}),
        (
            "pool",
            {"CK_POOL_PAD_SCHEME": "2", "CK_POOL_PAD": "2", "CK_EXCLUDE_PADDING": "0"},
            {"pad": (2, 2, 2, 2), "count_pad": True},
        ),
        ("matmul", {"CK_GEMM_M": "3", "CK_GEMM_BETA": "0.5", "CK_ENV_UNRELATED": "x"}, {"m": 3, "beta": 0.5}),
        (
            "dense",
            {"CK_IN_SHAPE_C": "256", "CK_IN_SHAPE_H": "6", "CK_IN_SHAPE_W": "6", "CK_OUT_SHAPE_C": "9"},
            {"channels": 9216, "out_channels": 9},
        ),
        ("softmax", {"CK_BETA": "2"}, {"logit_scale": 2}),
        ("resize", {"CK_OUT_SHAPE_H": "3"}, {"out_height": 3}),
        ("lstm", {"CK_LSTM_LOGIT_COUNT": "5", "CK_LSTM_LAYERS": "3"}, {"steps": 5, "layers": 3}),
    ],
)
def test_ck_variables(op, env, expected):
    (case,) = cases_of(op, env=env)
    assert {key: getattr(case.op, key) for key in expected} == expected


def test_options_from_flags_variables_and_configs(workload):
    env = {"NNBENCH_CONFIG": workload("Rounds: 9\nbackends: [numpy]\nseed: 1\ncache: COLD", "c.yaml"), "CK_SEED": "2"}
    options = prepare([], [], {}, env | {"CK_ABS_DIFF_THRESHOLD": "0.5"}).options
    assert (options.rounds, options.backend, options.seed, options.cache, options.atol) == (
        9,
        ("numpy",),
        2,
        "cold",
        0.5,
    )
    options = prepare(
        [], [], {"rounds": "4"}, env | {"NNBENCH_ROUNDS": "5", "NNBENCH_SEED": "3", "NNBENCH_BACKEND": "gles, torch"}
    ).options
    assert (options.rounds, options.seed, options.backend) == (4, 3, ("gles", "torch"))


@pytest.mark.parametrize(
    "saved",
    [
        SMALL.encode("utf-8-sig"),
        SMALL.encode("utf-16"),
        SMALL.replace("\n", "\r\n").encode(),
        SMALL.replace("op: conv", "Op: CONV")
        .replace("out_channels", "Out-Channels")
        .replace("cases", "CASES")
        .encode(),
        ("# Title\n\n---\n" + SMALL.replace("cases:\n", "cases:\n\n  -\n") + "\n---\n").encode(),
    ],
)
def test_files_as_people_save_them(saved, workload):
    Path("saved.yaml").write_bytes(saved)
    assert [case.id for case in cases_of("saved.yaml")] == [case.id for case in cases_of(workload(SMALL))]


BOMB = "description: &a0 [x, x]\ndefaults:\n" + "".join(
    f"  k{i}: &a{i + 1} [{', '.join([f'*a{i}'] * 9)}]\n" for i in range(9)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"cases:\n - {{{CONV},\n    kernal: 3}}", r"w.yaml:3: unknown key 'kernal' for conv; did you mean kernel\?"),
        ("case: []", r"w.yaml:1: unknown key 'case' in a workload; did you mean cases\?"),
        ("cases:\n - {op: covn}", r"w.yaml:2: unknown op 'covn'; did you mean conv\?"),
        ("cases:\n - op: matmul\n   m: 1\n   m: 2", "w.yaml:4: duplicate key 'm', first on line 3"),
        ("cases:\n - op: matmul\n   m: 1\n   M: 2", "w.yaml:4: duplicate key 'M'"),
        (
            f"cases:\n - {{{CONV}, kernel: 11, pad: 1}}",
            "w.yaml:2: .*kernel spans 11, more than the padded input's height of 10",
        ),
        (f"cases:\n - {{{CONV}, kernel: 1, groups: 3}}", r"w.yaml:2: .*groups \(3\) must divide channels \(4\)"),
        (f"cases:\n - {{{CONV}}}", "w.yaml:2: .*kernel is missing"),
        (f"defaults:\n  batch: 1.5\ncases:\n - {{{CONV}, kernel: 1}}", "w.yaml:2: batch: expected a whole number"),
        ("cases:\n - {op: pool, channels: 1, height: 4, width: 4, kernel: 2, pad: 2}", "wholly in the padding"),
        (
            "cases:\n - {op: pool, channels: 1, height: 1, width: 1, kernel: 2, dilation: 2, pad: 1}",
            "wholly in the padding",
        ),
        ("cases:\n - {op: matmul, sweep: {'m,n,k': [1, 2, 3]}}", "w.yaml:2: each point of m,n,k must be a list of 3"),
        ("cases:\n - {op: matmul, m: 1, sweep: {m: [1]}}", "m is set twice"),
        (
            "cases:\n - {name: a, op: norm, channels: 1}\n - {name: a, op: norm, channels: 1}",
            "w.yaml:3: .*repeats the one at w.yaml:2",
        ),
        ("cases:\n - {op: dense, channels: 1, out_channels: 1, dtype: int8, w_zero_point: 3}", "symmetric"),
        ("My layers\ncases: []", "w.yaml:2: not valid YAML.*title"),
        ("", "w.yaml: the file is empty"),
        ("cases: " + "[" * 30, "nested more than the limit"),
        ("cases: " + "[" * 100_000, "w.yaml:1: .*nest"),
        ("cases: &a [*a]", "refers to no earlier"),
        (BOMB, "aliases expand past the limit"),
        ("#" * 20_000_001, "larger than the limit of 20 MB"),
        ("cases:\n" + " - {op: conv}\n" * 100_001, "limit of 100,000 cases"),
        (
            "cases:\n - {op: matmul, sweep: {m: &r " + str(list(range(1, 999))) + ", n: *r, k: *r}}",
            "w.yaml:2: .*limit of 100,000 cases",
        ),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_workload_names_the_place(text, message, workload):
    with pytest.raises(InputError, match=message):
        cases_of(workload(text))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"env": {"NNBENCH_BACTH": "1"}}, r"NNBENCH_BACTH: unknown variable; did you mean NNBENCH_BATCH\?"),
        ({"env": {"NNBENCH_POOL_KERNEL": "2"}}, "NNBENCH_POOL_KERNEL=2: matches no case"),
        ({"env": {"CK_CONV_KERNEL": "99"}}, "kernel is from CK_CONV_KERNEL=99"),
        ({"env": {"NNBENCH_ROUNDS": "0"}}, "NNBENCH_ROUNDS=0: must be at least 1"),
        ({"sets": ["m=1"]}, "--set m=1: matches no case"),
        ({"sets": ["batch"]}, "expected .OP..KEY=VALUE"),
        ({"sets": ["batch=-1"]}, "--set batch=-1: batch: must be at least 1"),
        ({"sets": ["batch=1", "batch=2"]}, "already set"),
        ({"only": ["cnov"]}, r"did you mean conv\?"),
        ({"backend": ["opencel"]}, r"did you mean opencl\?"),
        ({"config": "quik"}, r"did you mean quick\?"),
        ({"resume": True}, "name its CSV with -o"),
    ],
)
def test_a_bad_override_names_its_source(given, message):
    with pytest.raises(InputError, match=message):
        cases_of("conv", **given)


def test_damaged_files_give_a_message_and_never_an_exception():
    rng, refused = random.Random(0), 0
    clean = bundled.files("workloads")["edge-cases"].read_bytes()[:1500].rpartition(b"\n  - {")[0]
    for _ in range(400):
        data = bytearray(clean)
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(data))
            data[at : at + rng.randint(0, 4)] = rng.choice(
                [b"", b"[", b"{}", b": ", b"-", b"\n", b"0", b"\xff", b"*", b"[[1]]", b"1e999"]
            )
        Path("w.yaml").write_bytes(data)
        try:
            cases_of("w.yaml")
        except InputError as error:
            refused += str(error).startswith("w.yaml")
    assert refused > 300


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.ones(4)}, r"x has shape \(4,\), but the case needs \(1, 3\)"),
        ({"X": np.ones(3)}, r"did you mean x\?"),
        ({"x": np.ones(3), "y": np.ones(3)}, "has an expected y but no scale, bias"),
        ({"x": [1, np.nan, 1]}, "holds NaN"),
        ({"x": [1, 1e60, 1]}, "too large for float32"),
        ({"x": np.array([{}, {}, {}])}, "must be an array of real numbers"),
    ],
)
def test_bad_tensors(arrays, message, workload):
    np.savez("t.npz", **arrays)
    with pytest.raises(InputError, match=f"w.yaml:2: t.npz: .*{message}"):
        cases_of(workload("cases:\n - {op: norm, channels: 3, tensors: t.npz}"))


def test_an_id_follows_the_tensors_content(workload):
    ids = []
    for save, x in ((np.savez, [1, 2, 3]), (np.savez_compressed, [[1.0, 2.0, 3.0]]), (np.savez, [1, 2, 4])):
        save("t.npz", x=x)
        ids.append(cases_of(workload("cases: [{op: norm, channels: 3, tensors: t.npz}]"))[0].id)
    assert ids[0] == ids[1] != ids[2]
