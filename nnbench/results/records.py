"""The lines of a journal."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from nnbench.measure.sampling import Samples
from nnbench.problems.coverage import Coverage
from nnbench.problems.ops.arithmetic import STRICT, Math
from nnbench.support.device import Device
from nnbench.support.errors import InputError

FORMAT = 1

Status = Literal["ok", "unchecked", "wrong", "unsupported", "compile_error", "run_error", "timeout", "crashed"]
COMPLETED = ("ok", "unchecked")
"""The statuses of a row that ran to its end, and so may have a time."""
PASSING = ("ok", "unsupported")


def require_format(line: dict[str, Any], path: object) -> None:
    if (newer := line.get("format", FORMAT)) != FORMAT:
        raise InputError(f"{path} has format {newer}, and this nnbench knows {FORMAT}; upgrade nnbench")


class Record(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="strings")


class CaseRecord(Record):
    workload: str
    case: str
    case_id: str
    op: str
    count: int
    tensors: str
    parameters: dict[str, bool | int | float | str]
    flops: int
    bytes: int
    coverage: Coverage | None = None


class TargetRecord(Record):
    host: str
    device: Device
    implementation: str
    op: str | None
    """The only op that a user's kernel runs."""
    digest: str
    """Of a user's kernel or program."""
    math: Math = STRICT
    """What a user's kernel allows itself."""
    input_limit: float | None = None


class Start(Record):
    """The first line: what is to be run. A resumed run adds another, without the cases."""

    type: Literal["start"] = "start"
    format: int = FORMAT
    nnbench_version: str
    run_id: str
    started: str
    provenance: dict[str, Any]
    config: str
    settings: dict[str, Any]
    overrides: list[str]
    targets: list[TargetRecord]
    cases: list[CaseRecord]
    cluster: Literal["", "whole", "split"] = ""
    """Whether each host runs the whole workload, or equal ones share it. Hosts bring their own targets."""
    marks_end: bool = False
    """Whether an `End` follows once the run is complete. The first release wrote none."""
    label: str = ""
    paired_with: str = ""
    """The `run_id` of the run that this one takes turns with."""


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
    """For each target, those that it runs."""


class Dropped(Record):
    """A case is begun again on another host, and its rounds so far on this one no longer count."""

    type: Literal["dropped"] = "dropped"
    case: int
    host: str


class Ceiling(Record):
    """What the device could do at best, for one case's type and size."""

    peak_gflops: float
    peak_gb_per_s: float
    launch_floor_us: float | None


class Tried(Record):
    """One of a search's candidates."""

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
    status: Status = "ok"
    message: str = ""
    variant: str = ""
    settings: str = ""
    wanted: dict[str, str] = Field(default_factory=dict)
    """What the planner was asked for, which later rounds ask for again."""
    tuned: bool = False
    kernel_hash: str = ""
    resources: dict[str, int] = Field(default_factory=dict)
    """What the compiled kernels take, by column."""
    tolerance: str = ""
    max_abs_err: float | None = None
    err_ratio: float | None = None
    compile_ms: float | None = None
    first_run_us: float | None = None
    upload_us: float | None = None
    download_us: float | None = None
    samples: Samples | None = None
    ceiling: Ceiling | None = None
    least_us: float | None = None
    """A shorter time is impossible, by the stored peaks."""
    note: str = ""
    warnings: dict[str, str] = Field(default_factory=dict)
    """Those about its results, each with its details."""
    candidates: list[Tried] = Field(default_factory=list)


RunEntry = Round | HostRecord | Dropped | Retried | End
LINE: TypeAdapter[Start | RunEntry] = TypeAdapter(Annotated[Start | RunEntry, Field(discriminator="type")])
