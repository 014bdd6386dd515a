"""Users' kernels, right and wrong, through `--kernel-file`."""

from pathlib import Path

import pytest
import yaml
from support import INSTANT, cases_of, cli, failures

import nnbench
from nnbench import InputError
from nnbench.kernels.user.expression import evaluate

pytestmark = pytest.mark.slow

SHAPE = {"m": 16, "n": 16, "k": 4096}
GEMM = """
float tf32(float v) {{ return as_float((as_uint(v) + 0x1000u) & 0xffffe000u); }}
float to_half(float v) {{ ushort h; vstore_half(v, 0, (half*)&h); return vload_half(0, (half*)&h); }}
#define A(i) a[row * NN_K + (i)]
#define B(i) b[(i) * NN_N + column]
__kernel void gemm(__global float* a, __global const float* b, __global float* y) {{
    int column = get_global_id(0), row = get_global_id(1), at = row * NN_N + column;
    float sum = 0;
    {loop}
    {store}
}}
"""
LOOP, STORE = "for (int i = 0; i < NN_K; ++i) sum += A(i) * B(i);", "y[at] = sum;"

RIGHT = {
    "forwards": {},
    "backwards": {"loop": "for (int i = NN_K; i-- > 0;) sum = fma(A(i), B(i), sum);"},
    "blocks": {
        "loop": "for (int j = 0; j < 64; ++j) {"
        "float s = 0; for (int i = j; i < NN_K; i += 64) s += A(i) * B(i); sum += s; }"
    },
}
FAULTS = {
    "dropped_term": (
        "wrong",
        "1 of 256 elements differ on integer inputs (only row 1, only column 4); first y[0, 1, 4] is",
        {"loop": "for (int i = at == 20; i < NN_K; ++i) sum += A(i) * B(i);"},
    ),
    "unwritten": ("wrong", "1 element of y was never written", {"store": "if (at < 255) y[at] = sum;"}),
    "nan": ("wrong", "first y[0, 0, 7] is nan, expected", {"store": "y[at] = at == 7 ? NAN : sum;"}),
    "transposed": (
        "wrong",
        "elements differ",
        {"loop": "for (int i = 0; i < NN_K; ++i) sum += A(i) * b[column * NN_K + i];"},
    ),
    "past_the_end": ("wrong", "wrote past the end of y, from 0 bytes", {"store": "y[at] = sum; y[256] = 0;"}),
    "before_the_start": ("wrong", "wrote before the start of a", {"store": "y[at] = sum; a[-1] = 0;"}),
    "tf32": (
        "wrong",
        "on real-valued inputs",
        {"loop": "for (int i = 0; i < NN_K; ++i) sum += tf32(A(i)) * tf32(B(i));"},
    ),
    "half_sums": (
        "wrong",
        "elements differ",
        {"loop": "for (int i = 0; i < NN_K; ++i) sum = to_half(sum + A(i) * B(i));"},
    ),
    "accumulates": ("wrong", "it depends on what y held", {"store": "y[at] = isnan(y[at]) ? sum : y[at] + sum;"}),
    "segfault": ("crashed", "SIGSEGV", {"store": "*(volatile __global float*)16 = sum;"}),
    "syntax": ("compile_error", ":10:", {"store": "y[at] = summ;"}),
}


def kernel_file(name, code=None, *, loop=LOOP, store=STORE, **keys):
    Path(f"{name}.src").write_text(code or GEMM.format(loop=loop, store=store))
    content = {"backend": "opencl", "op": "matmul", "source": f"{name}.src", "entry": "gemm", "global": ["n", "m"]}
    Path(f"{name}.yaml").write_text(yaml.safe_dump(content | {"local": [4, 4]} | keys))
    return f"{name}.yaml"


def test_planted_faults_are_caught_and_other_orders_pass(pocl, workload):
    files = [kernel_file(name, **code) for name, code in RIGHT.items()]
    files += [kernel_file(name, **code) for name, (_, _, code) in FAULTS.items()]
    frame = nnbench.run("matmul", backend=pocl, set=SHAPE, kernel_file=files, config=workload(INSTANT, "c.yaml"))
    rows = frame.set_index("implementation")
    assert failures(rows.loc[["builtin", *RIGHT]]) == []
    for name, (status, message, _) in FAULTS.items():
        row = rows.loc[name]
        assert (row["status"]) == (status), row["message"]
        assert message in row["message"], row["message"]
        assert status != "wrong" or row["err_ratio"] > 1
    assert rows.loc[list(FAULTS), "median_us"].isna().all()


@pytest.mark.full
def test_the_run_goes_on_after_a_hang_or_a_crash(pocl):
    store = "if (NN_M == 4) for (;;) ((volatile __global float*)y)[0] = 1;"
    store += "if (NN_M == 8) *(volatile __global float*)16 = 1; y[at] = sum;"
    arguments = ["-s", "m=4,8,12", "-s", "n=4", "-s", "k=4", "--timeout", "15", "--check-only", "-o", "r.csv"]
    done = cli("run", "matmul", "-b", pocl, "--kernel-file", kernel_file("mine", store=store), *arguments)
    assert done.returncode == 1
    assert list(nnbench.read_results("r.csv")["status"]) == ["ok", "timeout", "ok", "crashed", "ok", "ok"]
    assert "matmul m=4 on opencl mine: timeout: no answer in 15 s" in done.stdout


def test_the_users_tolerance_replaces_the_derived_one(pocl):
    file = kernel_file("tf32", **FAULTS["tf32"][2])
    frame = nnbench.run("matmul", backend=pocl, set=SHAPE, kernel_file=file, atol=0.5, check_only=True)
    assert (list(frame["status"]), frame["tolerance"][1]) == (["ok", "ok"], "atol=0.5 rtol=0")


def test_when_dtypes_tuning_and_printf(pocl):
    keys = {"when": "k % 4 == 0", "tune": {"T": [8, 4, 2]}, "constraints": "T <= m", "local": ["T", "T"]}
    file = kernel_file("mine", store='y[at] = sum; if (at == 0) printf("tile %d\\n", T);', **keys)
    sets = ["-s", "m=4", "-s", "n=4", "-s", "k=3,4", "-s", "dtype=float32,float16"]
    done = cli("run", "matmul", "-b", pocl, "--kernel-file", file, *sets, "--check-only", "-v", "-o", "r.csv")
    mine = nnbench.read_results("r.csv").query("implementation == 'mine'")
    assert (done.returncode, list(mine["status"])) == (0, ["unsupported", "unsupported", "ok", "unsupported"])
    assert (mine["message"].iloc[0], mine["settings"].iloc[2]) == ("the kernel needs k % 4 == 0", "T=4")
    assert "tile 4" in done.stderr
    assert "expected y =" in done.stderr


SHADER = """#version {version}
layout(local_size_x = NN_LOCAL_X) in;
layout(std430, binding = 0) buffer X {{ float x[]; }};
layout(std430, binding = 1) buffer Y {{ float y[]; }};
void main() {{
    int i = int(gl_GlobalInvocationID.x);
#ifdef NN_ENTRY_NEGATE
    if (i < NN_Y_SIZE) y[i] = -x[i];
#else
    if (i < NN_Y_SIZE + SPILL) y[i] = -min(x[min(i, NN_Y_SIZE - 1)], 0.0);
#endif
}}
"""


@pytest.mark.parametrize(("name", "version"), [("vulkan", "450"), ("gles", "310 es")])
def test_shaders_with_scratch_and_prepare(name, version, require):
    keys = {"backend": name, "op": "elementwise", "global": ["y_size"], "local": [64], "scratch": {"negated": "x_size"}}
    keys |= {"prepare": [{"entry": "negate", "buffers": ["x", "negated"]}], "launches": [{"buffers": ["negated", "y"]}]}
    source = SHADER.format(version=version)
    files = [kernel_file(f"spill{n}", source, options=f"-DSPILL={n}", **keys) for n in (0, 1)]
    files.append(kernel_file("undefined", source, **keys))
    shape = {"fn": "relu", "channels": 3, "height": 5, "width": 7}
    frame = nnbench.run("elementwise", backend=require(name), set=shape, kernel_file=files, check_only=True)
    assert list(frame["status"]) == ["ok", "ok", "wrong", "compile_error"]
    assert "past the end of y" in frame["message"][2]
    assert "SPILL" in frame["message"][3]
    assert "10" in frame["message"][3]


def test_a_dry_run_prints_macros_and_buffers():
    file = kernel_file("mine", op="conv", **{"global": ["out_width", "out_height"]})
    done = cli("run", "conv", "-s", "layout=NHWC", "-s", "pad=1x2", "--kernel-file", file, "--dry-run")
    for text in ("NN_KERNEL_H=3", "NN_PAD_LEFT=2", "NN_OUT_WIDTH=58", "NN_LAYOUT_NHWC=1", "global [60, 56, 1]"):
        assert text in done.stdout
    assert "buffer 1  w     float32 [64, 3, 3, 64]" in done.stdout
    assert not Path("results").exists()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"global": ["nn", "m"]}, r"k.yaml:\d+: unknown name 'nn'; did you mean n\?"),
        ({"global": ["n // 0", "m"]}, "cannot work out"),
        ({"when": "__import__('os').system('true')"}, "is not allowed"),
        ({"entry": "a; b"}, "not a name in C"),
        ({"source": "gone.cl"}, "gone.cl: cannot be read"),
        ({"locl": [1]}, r"did you mean local\?"),
        ({"op": "pool"}, "no case is a pool"),
        ({"buffers": ["a", "bb", "y"]}, "unknown buffer 'bb'"),
        ({"backend": "vulkan", "options": "-o /tmp/x"}, "takes only -DNAME"),
    ],
)
def test_a_bad_kernel_file_is_refused_before_anything_runs(keys, message):
    with pytest.raises(InputError, match=message):
        cases_of("matmul", kernel_file=[kernel_file("k", **keys)])


def test_expressions():
    names = {"m": 10, "layout": "NHWC"}
    assert evaluate("ceil_div(m, 4) * 2 if layout == 'NHWC' and not 1 < m < 5 else -1", names) == 6
    assert evaluate("+m ** 30 + 1", names) == 10**30 + 1
    for text in ("9 ** 9 ** 9", "layout * 99", "m.real", "[m]", "(lambda: 1)()", "-" * 600 + "1", "1e308 * 10"):
        with pytest.raises(ValueError, match=r"not allowed|cannot work out|at most"):
            evaluate(text, names)
