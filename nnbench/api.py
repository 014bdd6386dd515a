from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from inspect import Parameter, signature
from typing import TYPE_CHECKING, Any, cast

import pandas as pd

from nnbench.analysis.compare import compare
from nnbench.keywords import KEYWORDS, File, Function, Logged, job_of
from nnbench.results.csv_file import read_results
from nnbench.runner.config import remote_options
from nnbench.session import execute
from nnbench.support import schema
from nnbench.tools.cluster.members import list_devices
from nnbench.workload.importers import import_workload
from nnbench.workload.importers.torch.module import example_file, exported

if TYPE_CHECKING:
    import torch

__all__ = ["compare", "devices", "import_workload", "read_results", "run"]


def run(
    workload: "File | Sequence[File] | torch.nn.Module | torch.export.ExportedProgram" = (),
    *,
    example_inputs: tuple[Any, ...] | None = None,
    set: Mapping[str, object] | None = None,
    environ: Mapping[str, str] | None = None,
    kernel: Function | Sequence[Function] = (),
    reference: Callable[..., Any] | None = None,
    inputs: Any = None,
    grad: bool = False,
    input_limit: float | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Run workloads as `nnbench run` does, and return the rows. Files are written only if `output` is given.

    The workload may be a PyTorch module, which is traced and run on its `example_inputs`.
    Each flag is a keyword, as in `check_only=True` or `backend=["numpy", "opencl"]`.
    In `set`, a list or an array is a sweep, and a tuple is a pair: `{"batch": [1, 8], "conv.kernel": (3, 1)}`.
    `kernel` is a Python function of yours, a `PythonKernel`, or a list of them, and `input_limit` is theirs.
    In place of a workload, `reference`, `inputs` and `grad` make a problem for them, as in `check`.
    Overrides are read from `environ`, which is `os.environ` by default.
    A failed row is a row; bad input raises InputError.
    """
    with ExitStack() as stack:
        if hasattr(workload, "state_dict") or example_inputs is not None:
            workload = stack.enter_context(exported(workload, example_inputs))
            options["model_inputs"] = options.get("model_inputs") or example_file(workload)
        job = job_of(
            "run", cast(File, workload), set or {}, environ, kernel, options, input_limit, reference, inputs, grad
        )
        return execute(job, Logged(), save=False).frame


*_named, _ = signature(run).parameters.values()
run.__signature__ = signature(run).replace(  # type: ignore[attr-defined]
    parameters=[*_named, *(Parameter(key, Parameter.KEYWORD_ONLY, default=None) for key in KEYWORDS)]
)


def devices(
    *,
    cluster: str | None = None,
    host: str | Sequence[str] = (),
    remote: str | None = None,
    device_env: Mapping[str, str] | Sequence[str] | None = None,
    device_library: File | Sequence[File] | None = None,
    armcl_root: File | None = None,
    ggml_root: File | None = None,
) -> pd.DataFrame:
    """One row for each device, and one for each backend that has none, as `nnbench devices --json` has."""
    roots = {"device_library": device_library, "armcl_root": armcl_root, "ggml_root": ggml_root}
    config = remote_options({"cluster": cluster, "remote": remote, "device_env": device_env} | roots, {})
    rows = list_devices(config, list(map(str, schema.listed(host))), Logged().note)
    return pd.DataFrame(rows).astype({"device_index": "Int64"})
