"""What every planner builds on: launches, bindings, templates and the preludes."""

# mypy: implicit-reexport
# ruff: noqa: F401
from nnbench.kernels.builtin.core.binding import Binding, bind, bind_output
from nnbench.kernels.builtin.core.builder import Builder, ItemTile, Variants, around, preferring
from nnbench.kernels.builtin.core.epilogue import Epilogue, weighted_epilogue
from nnbench.kernels.builtin.core.frame import Kernel
from nnbench.kernels.builtin.core.registry import implements, variants_of
