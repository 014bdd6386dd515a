"""Logs of oneDNN and MIOpen, as real programs write them."""

import random
import tracemalloc
from pathlib import Path

import pytest
from importing import imported

from nnbench.support import document

CONV = (
    "onednn_verbose,exec,cpu,convolution,jit:avx2,forward_inference,src_f32::blocked:abcd:f0 wei_f32::blocked:abcd:f0 "
    "bia_undef::undef::f0 dst_f32::blocked:abcd:f0,,alg:convolution_direct,"
    "mb1_ic4oc6_ih12oh12kh3sh1dh0ph1_iw12ow12kw3sw1dw0pw1,0.02\n"
)
MATMUL = (
    "onednn_verbose,v1,primitive,exec,cpu,matmul,gemm:jit,undef,src:f32::blocked:ab::f0 wei:f32::blocked:ab::f0 "
    "dst:f32::blocked:ab::f0,attr-scratchpad:user,,4x8:8x6,0.04\n"
)
MIOPEN = (
    "MIOpen(HIP): Command [LogCmdConvolution] ./bin/MIOpenDriver convbfp16 -n 8 -c 64 -H 56 -W 56 -k 64 -y 3 -x 3 -p 1 "
    "-q 1 -u 1 -v 1 -l 1 -j 1 --in_layout NHWC --fil_layout NHWC --out_layout NHWC -m conv -g 1 -F 1 -t 1\n"
)
SEARCH = MIOPEN.replace("LogCmd", "LogCmdFind")


def logged(*parts):
    Path("calls.log").write_bytes(b"".join(each if isinstance(each, bytes) else each.encode() for each in parts))
    return imported("calls.log")


def test_a_search_is_not_a_call():
    (case,), lines = logged(MIOPEN, SEARCH)
    assert (case.count, case.op.dtype, case.op.layout, lines) == (1, "bfloat16", "NHWC", [])
    (case,), (line,) = logged(SEARCH.replace("-n 8", "-n 4"), SEARCH, MIOPEN, MIOPEN)
    assert (case.count, case.op.batch) == (2, 8)
    assert line.startswith("left out: convbfp16 (line 1): the library searched")


@pytest.mark.parametrize(
    "before",
    [
        b"caf\xe9 progress\nonednn_verbose,info,cpu,runtime:OpenMP\n",
        b"\0\0\n",
        b"\x08\x08\x08 50%\r",
        "loading\n" * 20_000,
        "." * (2**17 - 20),
        "--lr=0.1\n3x224x224\ntest cases: 5\n",
        'Model config {\n  "model_type": "bert"\n}\n',
    ],
    ids=["latin-1", "zeros", "backspaces", "long", "one long line", "like benchdnn", "a config"],
)
@pytest.mark.parametrize("call", [CONV, MIOPEN], ids=["oneDNN", "MIOpen"])
def test_other_output_is_passed_over(before, call):
    (case,), lines = logged(before, call)
    assert (case.op.name, case.count, lines) == ("conv", 1, [])


def test_any_bytes_between_calls_change_no_count():
    rng = random.Random(0)
    for _ in range(30):
        calls = rng.choices([CONV, MATMUL, MIOPEN.replace("\n", "\r\n")], k=12)
        cases, lines = logged(*(part for call in calls for part in (rng.randbytes(rng.randrange(300)), call)))
        assert ([case.count for case in cases], lines) == ([calls.count(each) for each in dict.fromkeys(calls)], [])


def test_a_large_log_is_never_held_whole():
    logged(CONV)
    Path("calls.log").write_text(CONV + "." * document.MAX_BYTES + CONV * 999)
    tracemalloc.start()
    (case,), _ = imported("calls.log")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert case.count == 1000
    assert peak < document.MAX_BYTES / 10


def test_a_workload_that_quotes_a_call_is_still_a_workload():
    assert logged(f"# from {MIOPEN}cases:\n- {{op: norm, channels: 4}}")[0][0].op.name == "norm"


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (CONV.replace(",,", ",attr-scales:wei:1 attr-fpmath:bf16,"), "ignores its scales=wei:1, fpmath=bf16"),
        (CONV.replace(",,", ",post_ops:'eltwise_relu;sum;';,"), "its post-ops are not run"),
        (CONV.replace("direct,", "direct novel:3,"), "ignores its novel=3"),
        (CONV.replace("dst_f32::blocked:abcd", "dst_f32::blocked:acdb"), "layout acdb"),
        (MATMUL.replace("wei:f32::blocked:ab", "wei:f32::sparse:csr"), "sparse"),
        (MIOPEN.replace("-t 1", "-t 1 --wei_cast_type fp8"), "ignores its --wei_cast_type=fp8"),
        (MIOPEN.replace("--out_layout NHWC", "--out_layout NCHW"), "ignores its --out_layout=NCHW"),
        (CONV + CONV[:-30] + "\n", "cut short"),
        (CONV + "onednn_verbose,v1,graph,exec,cpu,100002,sdp,bmm1;softmax,,,fpm:strict,0.3\n", "reads no graph calls"),
    ],
    ids=range(9),
)
def test_what_a_call_states_and_its_case_lacks_is_listed(call, said):
    assert said in logged(call)[1][0]


def test_what_a_case_can_follow():
    (case,), lines = logged(MATMUL.replace("src:f32::blocked:ab", "src:f32::blocked:ba"))
    assert (case.op.transpose_a, case.op.transpose_b, lines) == (True, False, [])
    for attributes in ("attr-post-ops:eltwise_relu ", "scratchpad_mode:user;post_ops:'eltwise_relu;';"):
        (case,), lines = logged(CONV.replace(",,", f",{attributes},"))
        assert (case.op.activation, lines) == ("relu", [])
