"""The lines of a journal."""

import statistics
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from nnbench.measure.sampling import Samples
from nnbench.options import Cache
from nnbench.problems.arithmetic import STRICT, Math
from nnbench.problems.coverage import Coverage
from nnbench.problems.models.language import LanguageStep
from nnbench.results.migrations import FORMAT
from nnbench.support.columns import Column, distinct
from nnbench.support.device import Device

Status = Literal["ok", "unchecked", "wrong", "unsupported", "compile_error", "run_error", "timeout", "crashed"]
COMPLETED = ("ok", "unchecked")
"""The statuses of a row that ran to its end, and so may have a time."""
PASSING = ("ok", "unsupported")
_OUTPUT_ERROR = "The relative L2 distance of the outputs from those of `--compare-to`, or of the other side in `ab`."
_CPU_FALLBACK = "The share of a whole model's nodes that its provider or delegate left to the CPU."


class Record(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="strings")


class ModelSource(Record):
    """Where a replay finds a whole model."""

    file: str
    dim: tuple[str, ...]
    inputs: str


class CaseRecord(Record):
    workload: Annotated[str, Column("The workload's name.")]
    case: Annotated[str, Column("The case's name, which the cases of a sweep share.")]
    case_id: Annotated[str, Column("A hash of the op, the parameters that are not at their defaults, and `tensors`.")]
    op: Annotated[str, Column("The op, or `model` for a whole model.")]
    count: Annotated[int, Column("How often the case occurs in its network.")]
    tensors: Annotated[str, Column("The file of your own tensors, if there is one.")]
    parameters: dict[str, bool | int | float | str]
    flops: int
    bytes: int
    coverage: Coverage | None = None
    step: LanguageStep | None = None
    model: ModelSource | None = None


class TargetRecord(Record):
    host: Annotated[str, Column("The machine that ran the row.")]
    device: Device
    implementation: Annotated[str, Column("`builtin`, a variant that you forced, or your kernel's name.")]
    op: str | None
    """The only op that a user's kernel runs."""
    digest: str
    """It is a hash of a user's kernel or program."""
    math: Math = STRICT
    """What a user's kernel allows itself."""
    input_limit: Annotated[float | None, Column("The largest magnitude that your kernel is meant for.")] = None
    threads: int | None = None
    """It is set only in a sweep over threads."""


class Start(Record):
    """The first line: what is to be run. A resumed run adds another, without the cases."""

    type: Literal["start"] = "start"
    format: Annotated[int, Column("The version of the files' format.")] = FORMAT
    nnbench_version: Annotated[str, Column("The version of nnbench.")]
    run_id: Annotated[str, Column("A random name for the run.")]
    started: Annotated[str, Column("When the run began, in UTC.")]
    provenance: dict[str, Any]
    config: Annotated[str, Column("The config's name or file.")]
    settings: dict[str, Any]
    overrides: list[str]
    targets: list[TargetRecord]
    cases: list[CaseRecord]
    cluster: Literal["", "whole", "split"] = ""
    """Whether each host runs the whole workload, or equal ones share it. Hosts bring their own targets."""
    label: Annotated[str, Column("Your own name for what was tested, from `--label`.")] = ""
    paired_with: Annotated[str, Column("The `run_id` of the other side of an A/B test.")] = ""


class End(Record):
    """Every row has had all its rounds."""

    type: Literal["end"] = "end"


class Retried(Record):
    """A row failed and is run again, and its rounds so far no longer count."""

    type: Literal["retried"] = "retried"
    case: int
    target: int


class HostRecord(Record):
    """A host has joined a cluster's run. Its targets follow those of earlier lines."""

    type: Literal["host"] = "host"
    name: str
    threads: int
    processor: str
    provenance: dict[str, Any]
    targets: list[TargetRecord]
    ops: list[list[str]]
    """For each target, it lists the ops that the target runs."""


class Dropped(Record):
    """A case is begun again on another host, and its rounds so far on this one no longer count."""

    type: Literal["dropped"] = "dropped"
    case: int
    host: str


class Ceiling(Record):
    """What the device could do at best, for one case's type and size."""

    peak_gflops: Annotated[float, Column("The best rate that any backend reached on that chip in the row's type.")]
    peak_gb_per_s: Annotated[float, Column("The best bandwidth for data of the row's size.")]
    launch_floor_us: Annotated[float | None, Column("The time of the backend's smallest launch.")]


class CandidateRecord(Record):
    variant: str
    settings: str
    status: Status
    """Of the built-in kernels' candidates, only those that led the search are checked."""
    message: str
    time_us: float | None
    """The least that the search saw, even if the results then proved wrong."""

    @property
    def faulty(self) -> bool:
        return self.status in ("wrong", "crashed")


class Round(Record):
    """One case on one target in one process. `case` and `target` index the journal's lists."""

    type: Literal["round"] = "round"
    case: int
    target: int
    round: int
    status: Annotated[Status, Column("Whether the row is right, or how it failed.")] = "ok"
    message: Annotated[str, Column("The reason for the status, and the details of any doubt.")] = ""
    # A library may choose another algorithm in each process.
    variant: Annotated[str, Column("The algorithm that ran.", distinct)] = ""
    settings: Annotated[str, Column("Its settings, as `--settings` takes them back.", distinct)] = ""
    wanted: dict[str, str] = Field(default_factory=dict)
    """What the planner was asked for, which later rounds ask for again."""
    tuned: Annotated[bool, Column("Whether a search chose them.")] = False
    kernel_hash: Annotated[str, Column("A hash of the kernels' source and launches.", distinct)] = ""
    resources: dict[str, int] = Field(default_factory=dict)
    tolerance: Annotated[str, Column("Where the allowance came from.", distinct)] = ""
    max_abs_err: Annotated[float | None, Column("The worst error.", max)] = None
    err_ratio: Annotated[float | None, Column("The worst error over its allowance. Above 1 is wrong.", max)] = None
    output_error: Annotated[float | None, Column(_OUTPUT_ERROR, max)] = None
    input_shapes: Annotated[str, Column("A whole model's inputs.")] = ""
    output_shapes: Annotated[str, Column("Its outputs, in its first run.")] = ""
    cpu_fallback: Annotated[float | None, Column(_CPU_FALLBACK, max)] = None
    cores: Annotated[str, Column("The cores that the row could run on, where the system numbers them.", distinct)] = ""
    cache: Cache | None = None
    """It is what was asked for, and the samples say what they were taken with."""
    # Later rounds find the compiler's cache warm, so these two are the first round's.
    compile_ms: Annotated[float | None, Column("The time of allocating, compiling and loading.")] = None
    first_run_us: Annotated[float | None, Column("The time of the first run.")] = None
    upload_us: Annotated[
        float | None, Column("The time of the upload, with any packing of weights.", statistics.median)
    ] = None
    download_us: Annotated[float | None, Column("The time of the download.", statistics.median)] = None
    samples: Samples | None = None
    ceiling: Ceiling | None = None
    note: str = ""
    warnings: dict[str, str] = Field(default_factory=dict)
    candidates: list[CandidateRecord] = Field(default_factory=list)


RunEntry = Round | HostRecord | Dropped | Retried | End
