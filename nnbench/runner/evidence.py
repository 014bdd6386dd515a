"""The tensors that show how a row failed, in the form that a case's `tensors` takes back."""

import numpy as np

from nnbench.checking.oracle import Oracle
from nnbench.runner.examination import Evidence
from nnbench.tensors.tensor import Arrays
from nnbench.workload.tensors import got_name


def failing_tensors(evidence: Evidence, oracle: Oracle) -> Arrays:
    """The failing pass's inputs, the expected outputs under their own names, and what was got."""
    op, values = oracle.case.op, oracle.expected(evidence.which).values
    with np.errstate(over="ignore"):
        expected = {each.name: values[each.name].astype(each.dtype.numpy) for each in op.outputs()}
    return oracle.inputs(evidence.which) | expected | {got_name(name): each for name, each in evidence.got.items()}
