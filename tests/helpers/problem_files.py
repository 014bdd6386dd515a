"""A problem in KernelBench's form, a sound candidate, and how tests run such files."""

from pathlib import Path

from made import invoke

import nnbench

PROBLEM = """
import torch
from torch import nn

class Model(nn.Module):
    def __init__(self, features, hidden):
        super().__init__()
        self.linear, self.norm = nn.Linear(features, hidden), nn.LayerNorm(hidden)

    def forward(self, x):
        return self.norm(self.linear(x)).relu()

batch_size, features = 8, 16  # é
hidden = (
    4 * features
)

def get_inputs():
    return [torch.rand(batch_size, features)]

def get_init_inputs():
    return [features, hidden]
"""
CANDIDATE = """
import torch
from torch import nn

class ModelNew(nn.Module):
    def __init__(self, features, hidden):
        super().__init__()
        layer = nn.Linear(features, hidden)
        self.packed, self.offset = nn.Parameter(layer.weight.T.contiguous()), layer.bias
        self.gamma, self.beta = nn.Parameter(torch.ones(hidden)), nn.Parameter(torch.zeros(hidden))

    def forward(self, x):
        y = torch.addmm(self.offset, x, self.packed)
        return nn.functional.layer_norm(y, y.shape[1:], self.gamma, self.beta).clamp(0)
"""


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text, "utf-8")


def run(*arguments):
    return invoke("run", *arguments, "-o", "r.csv", "--force")


def statuses():
    rows = nnbench.read_results("r.csv")
    return dict(zip(rows["workload"] + ": " + rows["implementation"], rows["status"], strict=True))
