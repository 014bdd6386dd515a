"""From YAML, sweeps and overrides to cases."""

from nnbench.workload.expand import Expansion, expand
from nnbench.workload.overrides import Overrides, variables_for
from nnbench.workload.reader import read_workload

__all__ = ["Expansion", "Overrides", "expand", "read_workload", "variables_for"]
