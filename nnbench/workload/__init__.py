"""From YAML, other tools' files, sweeps and overrides to cases."""

from nnbench.workload.expand import Expansion, expand
from nnbench.workload.importers import import_workload
from nnbench.workload.overrides import Overrides, variables_for
from nnbench.workload.sources import read_workload, read_workloads

__all__ = ["Expansion", "Overrides", "expand", "import_workload", "read_workload", "read_workloads", "variables_for"]
