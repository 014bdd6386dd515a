"""What the tests of references on a device share, with a stand-in and with a real GPU."""

import numpy as np

import nnbench
from nnbench.checking.comparator import Leeway, Tolerance
from nnbench.checking.elements import ElementComparator, check
from nnbench.checking.hard import HardPass, hardened
from nnbench.checking.oracle import Oracle
from nnbench.tensors.array_api import all_on_host, on_host

LARGE = {"batch": 1024, "channels": 3000}
PROBLEM = """
import torch

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.dense, self.norm = torch.nn.Linear(96, 80), torch.nn.LayerNorm(80)

    def forward(self, x):
        return self.norm(torch.tanh(self.dense(x)))

def get_inputs():
    return [torch.randn(12, 96)]

def get_init_inputs():
    return []
"""


def as_floats(array):
    return on_host(array).astype(np.float64)


def assert_like_the_host(cases, device):
    for number, case in enumerate(each for each in cases if not each.op.unsupported_reason()):
        oracle = Oracle(case, tolerance=Tolerance(1e-3, 1e-3) if number % 7 == 0 else None, device=device)
        for which in ("integer", "real", *oracle.hard_passes()):
            inputs, there = all_on_host(oracle.inputs(which)), oracle.comparator(which)
            if isinstance(which, HardPass):
                made = hardened(case, which, all_on_host(oracle.inputs("real")))
                for each in case.op.inputs():
                    close = 8 * each.dtype.unit_roundoff if each.dtype.is_float else 0
                    pair = as_floats(inputs[each.name]), as_floats(made[each.name])
                    np.testing.assert_allclose(*pair, close, err_msg=f"{case} {which}")
            here = ElementComparator(case, which, 0, oracle.tolerance, inputs.copy)
            for leeway in (Leeway(), Leeway(8.0, True)):
                pair = (as_floats(_allowance(each, leeway)) for each in (there, here))
                np.testing.assert_allclose(*pair, 1e-3, 1e-30, err_msg=f"{case} {which}")
            assert not check(all_on_host(there.values), here).message, (case, which)
            assert not check(here.values, there).message, (case, which)


def _allowance(expected, leeway):
    return expected.whole(lambda block, output: block.allowance(output, leeway))["y"]


def statuses_of_a_problem(workload, **options):
    """They are those of the reference, of a sound candidate, and of one that rounds to 16 bits."""
    workload(PROBLEM, "p.py")
    workload(PROBLEM + "class ModelNew(Model):\n    pass", "p_right.py")
    workload(PROBLEM.replace("class Model", "class ModelNew").replace("(x)))", "(x.half().float())))"), "p_half.py")
    return list(nnbench.run(problem="p.py", candidate=["p_right.py", "p_half.py"], **options)["status"])


def no_peak(x):
    return x.exp() / x.exp().sum(1, keepdim=True)


def leaves_one(x, y):
    y[:, 1:] = x.softmax(1)[:, 1:]


FAULTS = {no_peak: "fragile: .* is nan", leaves_one: "only the first channel.* 1,024 elements of y were never written"}
