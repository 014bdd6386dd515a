"""References on a device. PyTorch's CPU stands in for a GPU, and NumPy is kept from reading its tensors."""

import numpy as np
import pytest
import torch
from on_a_device import FAULTS, LARGE, as_floats, assert_like_the_host, statuses_of_a_problem
from shapes import every_further_kind, every_kind
from support import cases_of, failures

import nnbench
from nnbench.checking.comparator import Leeway
from nnbench.checking.oracle import Oracle
from nnbench.problems.case import Case
from nnbench.problems.ops import OPS
from nnbench.problems.pytorch import placement
from nnbench.runner import reference_device
from nnbench.support.device import Device
from nnbench.tensors import gpu_memory
from nnbench.tensors.array_api import rounded
from nnbench.tensors.bitwise import digest

DEVICE = "cpu"


@pytest.fixture(autouse=True)
def gpu(monkeypatch):
    def refuse(*_, **__):
        raise TypeError("NumPy cannot read a GPU's memory")

    monkeypatch.setattr(torch.Tensor, "__array__", refuse)
    monkeypatch.setattr(reference_device, "_cuda_name", lambda device: DEVICE)
    for name in ("total", "free"):
        monkeypatch.setattr(gpu_memory, name, lambda device: 2**33)


@pytest.fixture
def _no_default_device():
    """A tensor that is made without naming its device cannot be combined with the others."""
    with torch.device("meta"):
        yield


def test_every_bundled_op_uses_the_array_api():
    assert [name for name, op in OPS.items() if not op.uses_array_api] == []


@pytest.mark.usefixtures("_no_default_device")
@pytest.mark.parametrize("kinds", [every_kind, every_further_kind])
def test_a_device_makes_the_hosts_hard_inputs_references_and_allowances(kinds, workload, sampled):
    assert_like_the_host(sampled(cases_of(workload(kinds("device"))), 3), DEVICE)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float8_e4m3", "uint8"])
def test_a_device_draws_values_as_the_host_does(dtype):
    (case,) = cases_of("matmul", sets=[f"dtype={dtype}", "m=200", "n=200", "k=200"])
    for which in ("integer", "real"):
        there, here = (as_floats(Oracle(case, device=each).inputs(which)["a"]) for each in (DEVICE, ""))
        assert np.array_equal(there, as_floats(Oracle(case, device=DEVICE).inputs(which)["a"]))
        assert not np.array_equal(there, as_floats(Oracle(case, 1, device=DEVICE).inputs(which)["a"]))
        assert [there.min(), there.max(), there.std()] == pytest.approx([here.min(), here.max(), here.std()], 0.02)


def test_a_faulty_driver_cannot_vouch_for_itself(monkeypatch):
    op = OPS["softmax"](**LARGE)
    monkeypatch.setattr("array_api_compat.torch.exp", torch.exp2)
    oracle = Oracle(Case("w", "c", op), device=DEVICE)
    agreeing = rounded(op.reference({"x": oracle.inputs("real")["x"].double()}), op.dtype)
    assert "elements differ" in oracle.comparator("real").compare({"y": agreeing}, Leeway()).message


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16, torch.uint8])
def test_a_digest_on_a_device_sees_any_bit_and_any_swap(dtype):
    random, values = np.random.default_rng(0), (torch.arange(3 * 4096 + 5) % 251).to(dtype)
    digests = {digest({"y": values}), digest({"y": values.clone()})}
    assert len(digests) == 1
    for at in random.choice(values.nbytes - 8, 40, replace=False).tolist():
        changed = values.clone()
        changed.view(torch.uint8)[[at, at + 8]] ^= 0x80
        digests.add(digest({"y": changed}))
    assert len(digests | {digest({"y": values.roll(1)})}) == 42


def test_only_a_large_case_that_can_be_sampled_goes_to_the_gpu():
    def device(op, **options):
        config = nnbench.options.Config(**options)
        return reference_device.device_for(op, [Device("cuda", 0, "GPU", "gpu", "")], config)

    large = OPS["softmax"](**LARGE)
    assert device(large) == DEVICE
    assert device(OPS["softmax"](channels=1000)) == device(OPS["softmax"](channels=2**22)) == ""
    assert device(large, sanitize=True) == device(large, device_env=["CUDA_VISIBLE_DEVICES=1"]) == ""
    assert device(OPS["softmax"](batch=2**16, channels=2**12)) == ""


def test_a_run_on_the_device_serves_backends_with_and_without_its_arrays(timed):
    flags = {"backend": ["numpy", "torch"], "set": LARGE, "save_tensors": "saved"}
    rows = nnbench.run("softmax", **flags, **timed | {"rounds": 2})
    assert failures(rows) == []
    assert (rows["err_ratio"] > 0).all()


def test_the_host_takes_over_if_the_gpu_runs_out_of_memory(monkeypatch):
    tries = []

    def exhausted(values):
        tries.append(values.shape)
        raise torch.OutOfMemoryError

    monkeypatch.setattr("array_api_compat.torch.exp", exhausted)
    assert failures(nnbench.run("softmax", backend="torch", set=LARGE, check_only=True)) == []
    assert len(tries) == 1


@pytest.mark.parametrize("function", FAULTS)
def test_a_fault_is_found_and_explained_on_the_device(function):
    with pytest.raises(AssertionError, match=FAULTS[function]):
        nnbench.check(function, "softmax", backend="torch", **LARGE)


def test_a_problem_is_judged_on_the_device(workload, timed):
    assert statuses_of_a_problem(workload, backend="torch:cpu", **timed) == ["ok", "ok", "wrong"]


def test_the_host_confirms_a_problems_products(monkeypatch):
    x, mode = torch.rand(4, 4, dtype=torch.float64), placement.HostVerifiedMode()
    with mode:
        x @ x + x[0]
    monkeypatch.setattr(placement.Float64Mode, "_call", lambda _, func, args, kwargs: func(*args) * (1 + 1e-7))
    with pytest.raises(placement.HostFallbackError, match="differs from the host's"), mode:
        x @ x


def test_an_operator_that_may_assert_is_kept_off_a_gpu():
    x, at = torch.ones(4, device="meta"), torch.zeros(2, dtype=torch.int64, device="meta")
    with placement.DeviceMode("meta"):
        assert (x[:2] * at).argmax().shape == ()
        with pytest.raises(placement.HostFallbackError, match="index"):
            x[at]
