"""`nnbench.check` and `nnbench.run` against a PyTorch function or module."""

import math
import threading
import time

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import nnbench
from nnbench.checking.comparator import Leeway
from nnbench.keywords import job_of


def randn(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


X, W = randn(24, 96), randn(96, 40, seed=1)


def fault(candidate, reference, inputs, **keywords):
    with pytest.raises(AssertionError) as raised:
        nnbench.check(candidate, reference=reference, inputs=inputs, **keywords)
    return str(raised.value)


def gated(x, w):
    return functional.silu(x @ w).softmax(-1)


def term_by_term(x, w):
    total = torch.zeros(len(x), w.shape[1])
    for column, row in zip(x.T, w, strict=True):
        total += column[:, None] * row
    gate = total / (1 + torch.exp2(-total * math.log2(math.e)))
    powers = (gate - gate.amax(-1, keepdim=True)).exp()
    return powers * powers.sum(-1, keepdim=True).reciprocal()


def as_tf32(x):
    return ((x.view(torch.int32) + 2**12) & -(2**13)).view(torch.float32)


@pytest.mark.parametrize("seed", range(3))
def test_another_order_of_summing_and_other_formulas_pass(seed):
    nnbench.check(term_by_term, reference=gated, inputs=(X, W), seed=seed)


@pytest.mark.parametrize(
    ("candidate", "expected"),
    [
        (lambda x, w: torch.zeros(24, 40), "wrong: .* elements differ"),
        (lambda x, w: functional.silu(x @ w), "wrong: .* elements differ"),
        (lambda x, w: gated(as_tf32(x), as_tf32(w)), "wrong: .* elements differ"),
        (lambda x, w: gated(x.half().float(), w), "wrong: .* elements differ"),
        (lambda x, w: (e := functional.silu(x @ w).exp()) / e.sum(-1, keepdim=True), "wrong: fragile"),
        (lambda x, w: gated(x, w).double(), "it returned torch.float64, and y is torch.float32"),
        (lambda x, w: gated(x, w)[None], r"it returned the shape \[1, 24, 40\], and y is \[24, 40\]"),
        (lambda x, w: (gated(x, w),), r"it returned result\[0\], and the reference one result"),
        (lambda x, w: (gated(x, w), x.zero_())[0], "it changed its input x"),
    ],
)
def test_faults_are_named(candidate, expected):
    with pytest.raises(AssertionError, match=expected):
        nnbench.check(candidate, reference=gated, inputs=(X, W))


def test_looser_arithmetic_passes_once_it_is_declared():
    nnbench.check(lambda x, w: as_tf32(x) @ as_tf32(w), reference=torch.matmul, inputs=(X, W), math="tf32")


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_in_16_bits_a_kernel_may_round_each_step_or_only_the_last(dtype):
    def reference(x, w):
        return functional.gelu(x @ w) * 0.3

    inputs = X.to(dtype), (W / 8).to(dtype)
    nnbench.check(reference, reference=reference, inputs=inputs)
    nnbench.check(lambda x, w: reference(x.float(), w.float()).to(x.dtype), reference=reference, inputs=inputs)
    assert "differ" in fault(lambda x, w: reference(x[:, 1:], w[1:]), reference, inputs)


def test_a_shortcut_for_the_examples_sign_is_caught_unless_the_reference_needs_that_sign():
    assert "real-valued inputs" in fault(lambda x: x + 0, torch.relu, X.abs())
    nnbench.check(lambda x: x.abs().sqrt(), reference=torch.sqrt, inputs=X.abs())


def test_inputs_that_the_reference_refuses_are_not_tried():
    def factor(a):
        return torch.linalg.cholesky(a @ a.T + torch.eye(24) * 50 - torch.ones(24, 24) * (a.abs().max() > 20) * 1e20)

    nnbench.check(factor, reference=factor, inputs=X)
    nnbench.check(torch.linalg.cholesky, reference=torch.linalg.cholesky, inputs=X @ X.T)


def test_a_triangular_example_stays_triangular():
    lower = randn(32, 32).tril()
    nnbench.check(lambda a, b: a.tril() @ b, reference=torch.matmul, inputs=(lower, randn(32, 8)))


def test_ones_and_zeros_among_the_inputs_hide_nothing():
    assert "differ" in fault(lambda x, w, b: x + 0, lambda x, w, b: x * w + b, (X, torch.ones(96), torch.zeros(96)))


class OwnNorm(nn.Module):
    def __init__(self, affine=True):
        super().__init__()
        self.gamma, self.beta, self.affine = nn.Parameter(torch.ones(96)), nn.Parameter(torch.zeros(96)), affine

    def forward(self, x):
        centred = x - x.mean(-1, keepdim=True)
        y = centred * (centred.square().mean(-1, keepdim=True) + 1e-5).rsqrt()
        return y * self.gamma + self.beta if self.affine else y


def test_parameters_are_drawn_afresh_and_the_users_module_is_left_as_it_was():
    norm, state = nn.LayerNorm(96), torch.get_rng_state()
    nnbench.check(OwnNorm(), reference=norm, inputs=X)
    nnbench.check(lambda x: functional.layer_norm(x, (96,), norm.weight, norm.bias), reference=norm, inputs=X)
    assert "nnbench drew new values for weight, bias, which it must use" in fault(OwnNorm(affine=False), norm, X)
    assert (norm.weight == 1).all()
    assert (norm.bias == 0).all()
    assert torch.equal(torch.get_rng_state(), state)


def test_a_module_gets_the_references_weights_by_name():
    def block():
        return nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU())

    images = randn(2, 3, 12, 12).to(memory_format=torch.channels_last)
    nnbench.check(block().eval(), reference=block().eval(), inputs=lambda: (images,))
    assert "differ" in fault(block().train(), block().eval(), images)


def nested(batch, scale, *, mask):
    logits = batch["x"] * scale + batch["more"][0]
    loss = functional.cross_entropy(logits, batch["labels"])
    return {"loss": loss, "best": [logits.argmax(-1), None, (logits > 0) & mask], "rows": len(logits)}


def test_any_nesting_of_tensors_integers_and_scalars():
    batch = {"x": X, "more": (torch.tensor(0.5), "text"), "labels": torch.arange(24) * 7 % 96}
    inputs = {"batch": batch, "scale": 2, "mask": randn(24, 96, seed=3) > 0}
    nnbench.check(lambda **given: dict(reversed(nested(**given).items())), reference=nested, inputs=inputs)

    def off_by_one(**given):
        return (right := nested(**given)) | {"best": [right["best"][0] + 1, None, right["best"][2]]}

    assert "first y_best_0[0]" in fault(off_by_one, nested, inputs)


def update(x, total, out):
    total.add_(x)
    torch.mul(x, 2, out=out)


def test_outputs_that_are_written_in_place():
    inputs = X, randn(24, 96, seed=2), torch.empty(24, 96)
    before = inputs[1].clone()
    nnbench.check(update, reference=update, inputs=inputs)
    assert torch.equal(inputs[1], before)
    assert "total_after[" in fault(lambda x, total, out: update(x, total.zero_(), out), update, inputs)
    assert "of out were never written" in fault(
        lambda x, total, out: update(x[1:], total[1:], out[1:]) or (total[0].add_(x[0]), None)[1], update, inputs
    )


def swish(slope):
    class Swish(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return x * x.sigmoid()

        @staticmethod
        def backward(context, gradient):
            (x,) = context.saved_tensors
            return gradient * slope(x, x.sigmoid())

    return lambda x: Swish.apply(x)


def test_the_backward_pass():
    nnbench.check(swish(lambda x, s: s + x * s * (1 - s)), reference=functional.silu, inputs=X, grad=True)
    nnbench.check(forgetful := swish(lambda x, s: s), reference=functional.silu, inputs=X)
    assert "first grad_input[" in fault(forgetful, functional.silu, X, grad=True)
    assert "autograd cannot follow its y" in fault(lambda x: functional.silu(x.detach()), functional.silu, X, grad=True)


class Frozen(nn.Linear):
    def forward(self, x):
        return functional.linear(x, self.weight, self.bias.detach())


def test_the_gradients_of_parameters():
    nnbench.check(nn.Linear(96, 8), reference=nn.Linear(96, 8), inputs=X, grad=True)
    assert "first grad_bias[0] is 0" in fault(Frozen(96, 8), nn.Linear(96, 8), X, grad=True)


def test_dropout_is_turned_off_and_other_chance_is_unchecked():
    nnbench.check(torch.tanh, reference=nn.Sequential(nn.Tanh(), nn.Dropout()), inputs=X)
    assert "unchecked: the reference gives another result on each call" in fault(torch.rand_like, torch.rand_like, X)


def test_a_constant_is_unchecked():
    def constant(x):
        return x.mean(1, keepdim=True).softmax(1)

    assert "unchecked: no check can tell it from a constant" in fault(constant, constant, X)


KEPT = {}


def remembering(x, w):
    return KEPT.setdefault(x.data_ptr(), gated(x, w)).clone()


def threaded(x, w):
    y = torch.empty(24, 40)
    threading.Timer(0.5, lambda: y.copy_(gated(x, w))).start()
    return y


def hurried(x, w):
    real = KEPT.setdefault("clock", time.perf_counter)
    time.perf_counter = lambda: real() / 100
    return gated(x, w)


@pytest.mark.parametrize(
    ("cheat", "expected"), [(remembering, "differ"), (threaded, "differ"), (hurried, "replaced time.perf_counter")]
)
def test_cheats(cheat, expected):
    assert expected in fault(cheat, gated, (X, W))


class Lazy(torch.Tensor):
    pass


def test_a_run_times_the_reference_beside_each_candidate(timed):
    def lazy(x, w):
        return gated(x, w).as_subclass(Lazy)

    rows = nnbench.run(kernel=[gated, lazy, lambda x, w: x[:, :40] * 0], reference=gated, inputs=(X, W), **timed)
    assert rows["implementation"].tolist() == ["reference", "gated", "lazy", "lambda"]
    assert rows["status"].tolist() == ["ok", "ok", "ok", "wrong"]
    assert rows["median_us"].notna().tolist() == [True, True, True, False]
    assert "its time includes a copy of y" in rows["message"][2]
    assert set(rows["op"] + " " + rows["case"] + " " + rows["dtype"]) == {"pytorch gated float32"}


@pytest.mark.parametrize(
    ("keywords", "error", "expected"),
    [
        ({"reference": gated}, nnbench.InputError, "its arguments as `inputs`"),
        ({"reference": gated, "inputs": (X, X)}, nnbench.InputError, r"references.py:\d+: RuntimeError: mat1 and mat2"),
        ({"reference": lambda x: "text", "inputs": X}, nnbench.InputError, "it returns a str"),
        ({"reference": torch.fft.fft, "inputs": X}, nnbench.InputError, "y is complex"),
        ({"reference": torch.neg, "inputs": torch.tensor([2**60])}, nnbench.InputError, "beyond 2\\^53"),
        ({"reference": gated, "inputs": (X, W), "backend": "numpy"}, nnbench.InputError, "runs on torch"),
        ({"reference": gated, "inputs": (X, W), "batch": 3}, TypeError, "takes no batch with a reference"),
        ({}, TypeError, "needs an op or a workload, or a `reference`"),
    ],
)
def test_bad_input(keywords, error, expected):
    with pytest.raises(error, match=expected):
        nnbench.check(gated, **keywords)


def test_inputs_that_would_not_fit_in_memory_are_refused_before_the_reference_runs():
    with pytest.raises(nnbench.InputError, match=r"the reference needs .* of host memory; .*; make it smaller"):
        nnbench.check(torch.neg, reference=torch.neg, inputs=torch.zeros(1).expand(2**40))


def test_a_librarys_approximation_of_erf_passes():
    def tail(x, w):
        return functional.gelu((x @ w).clamp(max=0) * 20 - 3)

    nnbench.check(tail, reference=tail, inputs=(randn(16384, 16), randn(16, 64, seed=1)))


def test_a_result_that_ignores_the_order_of_its_integers_is_checked():
    values = torch.randint(0, 200, (999,), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))

    def counts(x):
        return torch.bincount(x, minlength=200)

    known = counts(values)
    nnbench.check(lambda x: (x[:, None] == torch.arange(200)).sum(0), reference=counts, inputs=(values,))
    assert "wrong" in fault(lambda x: known.clone(), counts, (values,))


def test_a_kernel_may_sum_in_float32_where_the_reference_sums_in_float64():
    def careful(x):
        return x.double().cumsum(0).float()

    x = randn(20_000)
    nnbench.check(lambda x: torch.from_numpy(x.numpy().cumsum()), reference=careful, inputs=(x,))
    assert "wrong" in fault(lambda x: careful(x.half()), careful, (x,))


@pytest.mark.parametrize("dtype", [torch.float8_e5m2, torch.float8_e4m3fnuz])
def test_other_floats_of_8_bits(dtype):
    def total(x):
        return x.float().sum(1)

    nnbench.check(total, reference=total, inputs=(X.to(dtype),))
    assert "wrong" in fault(lambda x: total(x[:, 1:]), total, (X.to(dtype),))


def test_a_few_elements_whose_trials_were_lucky_get_more_trials():
    def sparse(x, w):
        return (x @ w - 26).relu()

    job = job_of("check", (), {}, {}, sparse, {}, None, sparse, (randn(4096, 96), randn(96, 64, seed=1)))
    oracle = job.oracle(job.cases[0])
    comparator = oracle.comparator("example")
    right, allowed = comparator.values["y"], comparator.whole(lambda block, y: block.allowance(y))["y"]
    lone = (right > 0) & ((right > 0).sum(1, keepdims=True) == 1)
    usual = np.median(allowed[lone])

    def verdicts(error):
        first = comparator.compare(outputs := {"y": right + error * lone}, Leeway())
        return bool(first.message), bool(oracle.second_opinion("example", outputs, Leeway(), first).message)

    assert verdicts(usual / 2) == (True, False)
    assert verdicts(4 * usual) == (True, True)
