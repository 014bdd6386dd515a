"""Logs of oneDNN and MIOpen, as real programs write them."""

import random
import tracemalloc
from pathlib import Path

import pytest
from importing import imported, only_op

from nnbench.problems.ops import OPS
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


GGML = {
    "MUL_MAT(type_a=q4_K,type_b=f32,m=16,n=8,k=256,bs=[1,1],nr=[1,1],per=[0,1,2,3],k_v=0,o=1)": (
        "dense", {"batch": 8, "channels": 256, "out_channels": 16, "w_dtype": "q4_k", "bias": False},
    ),
    "MUL_MAT(type_a=f16,type_b=f32,m=16,n=8,k=4,bs=[2,3],nr=[4,1],per=[0,1,2,3],v=0)": (
        "matmul", {"dtype": "float16", "batch": 6, "m": 32, "n": 16, "k": 4, "transpose_b": True},
    ),
    "MUL_MAT_ID(type_a=mxfp4,type_b=f32,n_mats=32,n_used=4,b=1,m=96,n=5,k=64)": (
        "moe_dense", {"tokens": 5, "experts": 32, "top_k": 4, "channels": 64, "out_channels": 96, "w_dtype": "mxfp4"},
    ),
    "FLASH_ATTN_EXT(hsk=192,hsv=128,nh=4,nr23=[2,3],kv=512,nb=35,mask=1,sinks=1,max_bias=0.000000,"
    "logit_softcap=10.000000,prec=f32,type_K=f16,type_V=f16,permute=[0,1,2,3])": (
        "attention",
        {"dtype": "float16", "batch": 3, "heads": 8, "kv_heads": 4, "queries": 35, "keys": 512, "head_size": 192}
        | {"value_size": 128, "mask": True, "sinks": True, "softcap": 10},
    ),
    "SOFT_MAX(type=f32,ne=[16,2,32,1],mask=0,sinks=0,m_prec=f32,nr23=[1,1],scale=0.100000,max_bias=0.000000)": (
        "softmax", {"batch": 64, "channels": 16, "logit_scale": 0.1},
    ),
    "ADD(type=f16,ne=[1,1,8,1],nr=[5,4,1,2],nf=1)": (
        "elementwise",
        {"dtype": "float16", "fn": "add", "batch": 2, "channels": 8, "height": 4, "width": 5, "broadcast": "nhw"},
    ),
    "SWIGLU(type=f32,ne_a=[128,2,2,2],v=0,split)": ("elementwise", {"fn": "swiglu", "batch": 8, "channels": 128}),
    "TOP_K(type=f32,ne=[1000,2,1,1],k=40,ties=0)": ("topk", {"shape": "2x1000", "k": 40}),
    "CUMSUM(type=f32,ne=[10,5,4,3])": ("cumsum", {"shape": "60x10"}),
    "CONV_2D(ne_input=[19,17,3,2],ne_kernel=[3,5,3,8],type_kernel=f32,stride0=2,stride1=1,padding0=0,padding1=2,"
    "dilation0=1,dilation1=1,cwhn=0)": (
        "conv",
        {"batch": 2, "channels": 3, "height": 17, "width": 19, "out_channels": 8, "kernel": "5x3", "stride": "1x2"}
        | {"pad": "2x0", "bias": False},
    ),
    "GATED_DELTA_NET(type=f32,head_count=4,head_size=16,n_seq_tokens=3,n_seqs=2,v_repeat=2,permuted=0,kda=0,K=1)": (
        "gated_delta", {"batch": 2, "steps": 3, "heads": 8, "key_heads": 4, "head_size": 16},
    ),
    "SSM_SCAN(type=f32,d_state=128,head_dim=64,n_head=16,n_group=2,n_seq_tokens=32,n_seqs=4)": (
        "selective_scan", {"batch": 4, "steps": 32, "channels": 1024, "head_size": 64, "groups": 2, "d_state": 128},
    ),
}  # fmt: skip


@pytest.mark.parametrize(
    "form", ["  {}({}): \x1b[1;32mOK\x1b[0m", "{}({}):  99 runs - 8.1 us/run", '"CPU","{}","{}","test","1"']
)
@pytest.mark.parametrize("line", GGML, ids=lambda line: line[:20])
def test_a_line_of_test_backend_ops(line, form):
    Path("ops.log").write_text(f"Backend 1/2: Vulkan0\n{form.format(*line[:-1].split('('))}\n")
    name, values = GGML[line]
    assert only_op("ops.log") == OPS[name].model_validate(values)


def test_what_test_backend_ops_has_and_nnbench_lacks_is_listed():
    product = "MUL_MAT(type_a={},type_b=f32,m=16,n=1,k=256,per={}): OK\n"
    lines = product.format("iq2_s", "[0,1,2,3]"), product.format("q8_0", "[0,2,1,3]"), "ROLL(type=f32,ne=[1,2,3,4]): OK"
    Path("ops.log").write_text("".join(lines))
    (_,), said = imported("ops.log")
    assert [each.partition("): ")[2] for each in said] == [
        *("nnbench has no iq2_s dense", "nnbench reads no ROLL cases", "nnbench ignores its per=[0,2,1,3]")
    ]


def test_a_convolution_of_volumes_in_either_log():
    conv = {"batch": 2, "channels": 3, "depth": 8, "height": 9, "width": 10, "out_channels": 4, "bias": False}
    wanted = OPS["conv"](**conv, kernel="1x3x2", stride="2x1x1", pad="0x1x0", layout="NHWC")
    Path("miopen.log").write_text(
        "MIOpenDriver conv -n 2 -c 3 --in_d 8 -H 9 -W 10 -k 4 --fil_d 1 -y 3 -x 2 --pad_d 0 -p 1 -q 0 "
        "--conv_stride_d 2 --spatial_dim 3 --in_layout NDHWC --out_layout NDHWC -F 1\n"
    )
    Path("problems").write_text("mb2ic3oc4_id8kd1sd2pd0_ih9kh3ph1_iw10kw2pw0\n")
    assert only_op("miopen.log") == wanted
    assert only_op("problems") == wanted.model_copy(update={"layout": "NCHW", "bias": True})
