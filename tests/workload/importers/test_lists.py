"""ck-nntest's datasets and benchdnn's problem files."""

import os
import random
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from importing import IMAGE, dataset, imported

from nnbench import InputError


def problems(text, name="shapes"):
    Path(name).write_bytes(text.encode())
    return imported(name)


@pytest.mark.parametrize(
    ("text", "op", "expected"),
    [
        ("ic3ih8oc4oh4kh3sh2ph1", "conv", {"batch": 2, "width": 8, "stride": (2, 2), "pad": (1, 1, 1, 1)}),
        ("g2mb1ic4iw9oc6kw3dw1", "conv", {"height": 1, "groups": 2, "dilation": (1, 2), "out_size": (1, 5)}),
        ("g4ic4oc8_ih5kh1_iw6kw3", "depthwise", {"multiplier": 2, "kernel": (1, 3), "width": 6}),
        ("ic2oc2_id1kd1_ih5kh3_iw5kw3", "conv", {"out_size": (3, 3)}),
        ("ic5_ih32oh16kh3sh2", "pool", {"mode": "max", "pad": (0, 0, 1, 1)}),
        ('ic5_ih7kh7n"net:ave_pool5"', "pool", {"mode": "avg", "count_pad": False}),
        ('--alg=avg_p --mb=7 ic5_ih7kh3ph1n"max"', "pool", {"mode": "avg", "count_pad": True, "batch": 7}),
        ("--mb=7 --reset ic5_iw9kw3_iw15kw5", "pool", {"batch": 2, "width": 15, "kernel": (1, 5)}),
        ("mb3ic8ih7iw5oc10", "dense", {"batch": 3, "channels": 280, "out_channels": 10}),
        ("ic8_ih9kh3_dh1dw2", "pool", {"width": 9, "dilation": (2, 2)}),
        ("--dt=f32,f16, \\\n u8:s8:u8\nmb1ic4ih6\\\n  oc4kh3", "conv", {"out_size": (4, 4)}),
        ("--grouped=0:2:3+5 8x16:2x16x4 --reset 8x16:16x4", "matmul", {"m": 8, "batch": 1}),
        ("$ OMP_NUM_THREADS=1 ./benchdnn --conv \\\n --mb=3 ic4ih12oc6kh3 > out.txt", "conv", {"batch": 3}),
        ("0:PASSED __REPRO: --ip mb5ic8oc2", "dense", {"batch": 5}),
        ("ic8ih7oc10", "dense", {"channels": 392}),
        ("2x3x4x5:2x3x5x6", "matmul", {"batch": 2, "heads": 3, "m": 4, "k": 5, "n": 6}),
        ("3x4x5:1x5x6:3x4x6", "matmul", {"batch": 1, "m": 12}),
        ("240x20", "softmax", {"batch": 240, "channels": 20}),
        ("--axis=3 2x3x4x5", "softmax", {"channels": 5, "layout": "NHWC"}),
    ],
)
def test_what_a_problem_means(text, op, expected):
    (case,), _ = problems(text)
    assert (case.op.name, {key: getattr(case.op, key) for key in expected}) == (op, expected)


def test_windows_read_the_pixels_that_benchdnn_reads():
    rng = random.Random(0)
    for _ in range(300):
        size, kernel, stride, gap = rng.randint(9, 20), rng.randint(1, 4), rng.randint(1, 3), rng.randint(0, 1)
        extent, pad = (kernel - 1) * (gap + 1) + 1, rng.choice([None, 0, 1, 2])
        out = max(1, (size - extent + 2 * (pad or 0)) // stride + 1 + rng.randint(-2, 1))
        text = f"mb1ic1oc1_iw{size}ow{out}kw{kernel}sw{stride}dw{gap}" + ("" if pad is None else f"pw{pad}")
        pad = int(((out - 1) * stride - size + extent) / 2) if pad is None else pad
        at = np.add.outer(np.arange(out) * stride - pad, np.arange(kernel) * (gap + 1))
        (case,), notes = problems(text)
        x = np.arange(1.0, size + 1)[max(0, -pad) :][: case.op.width].reshape(1, 1, 1, -1)
        y = case.op.reference({"x": x, "w": np.ones((1, 1, 1, kernel)), "bias": np.zeros(1)})
        assert y.ravel().tolist() == np.where((at >= 0) & (at < size), at + 1, 0).sum(axis=1).tolist(), text
        assert bool(notes) == (case.op.width != size)


def test_names_counts_and_what_is_left_out():
    Path("more").write_text("--deconv ic3ih5oc3kh3\n")
    cases, left_out = problems(
        '# title\n\nic8oc8n"net:fc #1*4" # ic9oc9\n4x4:4x4_n"mm" 4x4:4x4_nmm\n--dt=s8 ic2oc2_id5kd3n"cube"\n'
        '--mb=1,8 \\\n ic4oc4 --mb=0 ic2_iw5kw2pw2n"hollow" --batch=more'
    )
    names = [("net:fc #1", 4), ("mm", 1), ("mm-2", 1), ("cube", 1), ("ic4oc4", 1), ("ic4oc4-2", 1)]
    assert [(case.name, case.count) for case in cases] == names
    assert [line.partition("): ")[0] for line in left_out] == [
        f"left out: {what}" for what in ("option (--dt=s8", "problem (hollow", "problem (ic3ih5oc3kh3")
    ]


def test_a_file_as_people_save_it():
    clean = '# shapes\nic3ih8oc4kh3n"a"\n4x5:5x6\n'
    for text in (
        "\ufeff" + clean.replace("\n", "\r\n"),
        clean.replace("\n", " \r\r\t"),
        clean.upper().replace('A"', 'a"'),
    ):
        assert [case.op for case in problems(text)[0]] == [case.op for case in problems(clean)[0]]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("My shapes", "start a title or comment with #"),
        ("mb2ic3ih8oc4oh8", "kh is missing"),
        ("mb2ic3", "ih and kh are missing"),
        ("ic3ih2oc4kh5", "larger than the padded input"),
        ("ic3ih8oc4kh3sh0", "sh is missing or 0"),
        ("4x5:6x7", "do not multiply"),
        ("2x4x5:3x5x7", "leading sizes"),
    ],
)
def test_a_bad_problem_is_left_out_with_its_place(line, message):
    cases, left_out = problems(f"ic2oc2\n{line}\n")
    assert len(cases) == 1
    assert re.search(f"^left out: problem.* at shapes:2.*{message}", left_out[0])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('ic3ih8oc4kh3n"cut', "no closing quote"),
        ("--batch=absent", "no such file"),
        ("--batch=shapes", "remove the loop"),
    ],
)
def test_a_bad_file(line, message):
    with pytest.raises(InputError, match=f"^shapes:2: .*{message}"):
        problems(f"ic2oc2\n{line}\n")


def test_miopens_log():
    call = "MIOpen(HIP): Command ./bin/MIOpenDriver {} -n 2 -c 4 -H 12 -W 9 -k 6 -y 3 -x 1 -p 1 -q 0 {}\n"
    calls = [
        ("conv", "-F 1"),
        ("conv", "-F 1 -t 1"),
        ("conv", "-F 4"),
        ("convfp16", "-u 2 -g 2 --in_layout NHWC"),
        ("bnorm", ""),
    ]
    (first, second), left_out = problems("epoch 1\n" + "".join(call.format(*each) for each in calls))
    assert (first.count, first.op.out_size, first.op.bias) == (2, (12, 9), False)
    assert (second.op.dtype, second.op.layout, second.op.groups, second.op.out_size) == ("float16", "NHWC", 2, (6, 9))
    assert [line.partition("):")[0] for line in left_out] == ["left out: conv (line 4", "left out: bnorm (line 6"]


@pytest.mark.slow
def test_onednns_log_of_a_real_model(require):
    code = (
        "import torch\n"
        "from torch.nn import Conv2d\n"
        "net = torch.nn.Sequential(Conv2d(8, 16, 3, 2, 1), Conv2d(16, 16, 3, groups=16, bias=False))\n"
        "x = torch.randn(2, 8, 20, 20).to(memory_format=torch.channels_last)\n"
        "net(x), net(x).sum().backward()\n"
    )
    require("torch")
    log = subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"ONEDNN_VERBOSE": "1"}, text=True)
    (conv, depthwise), left_out = problems(log)
    assert (conv.count, conv.op.layout, conv.op.output().shape, conv.op.bias) == (2, "NHWC", (2, 16, 10, 10), True)
    assert (depthwise.op.name, depthwise.op.out_size, depthwise.op.bias) == ("depthwise", (8, 8), False)
    assert any("only forward passes" in line for line in left_out)


def test_a_tree_of_datasets():
    out = {"OUT_SHAPE_C": 2, "OUT_SHAPE_H": 4, "OUT_SHAPE_W": 9}
    dataset("a", "avgpool", s=IMAGE | {"POOL_KERNEL": 3, "POOL_STRIDE": 2, "POOL_PAD": 0, "POOL_PAD_SCHEME": 1})
    dataset("b", "conv", s=IMAGE | {"OUT_SHAPE_C": 5, "CONV_KERNEL": 3, "CONV_PAD": 1, "SEED": 4}, gone=None)
    dataset("c", "depthwiseconv", s=IMAGE | {"DEPTHWISE_STRIDE": 1, "FUTURE": 1})
    dataset("d", "fullyconnected", s=IMAGE | out)
    dataset("e", "gemm", s={"GEMM_M": 2, "GEMM_N": 3, "GEMM_K": 4, "GEMM_ALPHA": 0.5, "PRINT_IN_TENSOR": "yes"})
    dataset("f", "lstm", s={"LSTM_HIDDEN_WIDTH": 8})
    dataset("g", "reshape", s=IMAGE | out, odd=IMAGE | out | {"OUT_SHAPE_C": 3})
    dataset("h", "resizebilinear", s=IMAGE | out)
    dataset("i", "softmax", s=IMAGE)
    dataset("j", "unheard-of", s=IMAGE)
    cases, left_out = imported("ck")
    assert [case.name for case in cases] == [f"{name}/s" for name in "abcdefghi"]
    assert [case.op.output().shape[1:] for case in cases] == [
        *[(2, 3, 3), (5, 6, 6), (2, 4, 4), (72,), (2, 3), (1, 8), (2, 4, 9), (2, 4, 9), (2, 6, 6)]
    ]
    assert (cases[0].op.mode) == ("avg")
    assert cases[0].op.count_pad
    assert (cases[3].op.channels) == (72)
    assert (cases[4].op.alpha) == (0.5)
    assert [line.partition("): ")[0] for line in left_out] == [
        *("left out: CK_SEED (b/s", "left out: shape of b (shape-gone", "left out: CK_FUTURE (c/s"),
        *("left out: shape (g/odd", "left out: dataset (j", "assumed: shape (f/s"),
    ]
    assert [case.name for case in imported("ck/tensor-i")[0]] == ["s"]


def test_bad_datasets():
    for folder, message in {
        dataset("a", "conv", s=IMAGE | {"OUT_SHAPE_C": 1}): r"shape-s.json: kernel is missing.*CK_CONV_KERNEL",
        dataset("b", "softmax", s={"IN_SHAPE_C": "many"}): r"shape-s.json: .*whole number.*CK_IN_SHAPE_C",
        dataset("c", "softmax", s=None): "holds nothing that nnbench can run.*file is missing",
        Path("ck/tensor-c/.cm"): "holds no ck-nntest dataset",
    }.items():
        with pytest.raises(InputError, match=message):
            imported(folder)
    Path("ck/tensor-c/shape-s.json").write_text('{\n"CK_IN_SHAPE_C": ')
    with pytest.raises(InputError, match=r"shape-s\.json:2: not valid JSON"):
        imported("ck/tensor-c")
