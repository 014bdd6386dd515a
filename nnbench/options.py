"""Every option of a run, each declared once. Its flag, variable, config key and API keyword follow from its field."""

import re
import shlex
from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, Literal, NamedTuple, get_origin

from pydantic import BeforeValidator, Field

from nnbench.support import address, cores, schema
from nnbench.support.errors import shown
from nnbench.support.schema import File, Files, Flag, Schema, Text, Texts, choice

Cache = Literal["warm", "weights", "cold", "rotate"]
Group = Literal["Cases", "Devices", "Kernels", "Checking", "Timing", "Models", "Output"]
"""The headings of `--help`, in their order."""
ALL_COLD = ("cold", "rotate")
MOST_THREADS = 4096
_Seconds = Annotated[float, BeforeValidator(lambda value: schema.number(value, 0, 86_400))]
_Tolerance = Annotated[float | None, schema.optional(lambda value: schema.number(value, 0))]


def _arguments(value: object) -> object:
    if not isinstance(value, list | tuple) or not value:
        raise ValueError("a program is a list of arguments, such as [./harness, --gpu]; no shell splits it")
    return value


def _settings(value: object) -> object:
    """The value is a mapping, or the text of a row's `settings` cell."""
    if not isinstance(value, str):
        return value
    pairs = [word.partition("=") for word in shlex.split(value)]
    if not all(name and sign for name, sign, _ in pairs):
        raise ValueError(f"expected NAME=VALUE pairs such as 'tile=4x8 splits=2', got {shown(value)}")
    return {name: text for name, _, text in pairs}


def _url(value: object) -> str:
    return address.parse(schema.text(value)).url if value else ""


def _cores(value: object) -> str:
    text = ",".join(map(str, schema.listed(value)))
    return schema.word(text) if schema.word(text) in (cores.FAST, cores.ALL) else cores.spell(cores.parse(text))


def variables(value: object) -> list[str]:
    """Returns NAME=VALUE assignments, given either those or a mapping."""
    pairs = [f"{name}={text}" for name, text in value.items()] if isinstance(value, Mapping) else schema.listed(value)
    if bad := [each for each in pairs if not re.fullmatch(r"[A-Za-z_]\w*=[^\n\0]*", str(each), re.ASCII)]:
        raise ValueError(f"expected NAME=VALUE on one line, got {shown(str(bad[0]).partition('=')[0])}")
    return list(map(str, pairs))


_Rounds = Annotated[int, BeforeValidator(lambda value: schema.integer(value, 1, 1000))]
_Share = Annotated[float, BeforeValidator(lambda value: schema.number(value, 0, 1))]


def _dims(value: object) -> object:
    if not isinstance(value, Mapping):
        return value
    return [f"{name}={','.join(map(str, schema.listed(sizes)))}" for name, sizes in value.items()]


def _option(group: Group, default: object, metavar: str, meaning: str, short: str = "", api: bool = True) -> Any:
    """A switch has no `metavar`. Without `api`, the option is about the terminal, and `nnbench.run` lacks it."""
    extra: dict[str, Any] = {"group": group, "metavar": metavar, "short": short, "api": api}
    return Field(default, description=meaning, json_schema_extra=extra)


class Config(Schema):
    """The options that a config file may hold. What it leaves out comes from the bundled `default`."""

    description: Text = ""
    programs: dict[Text, Annotated[tuple[Text, ...], BeforeValidator(_arguments)]] = Field(default_factory=dict)
    backend: Texts = _option(
        "Devices",
        (),
        "NAME[:DEVICE]",
        "DEVICE is an index, part of a name, or all. NAME may be all, which adds the software GPU drivers and the "
        "nearly idle libraries that the default leaves out.",
        "-b",
    )
    remote: Annotated[str, BeforeValidator(_url)] = _option(
        "Devices", "", "URL", "Run on a phone or a board: adb://[SERIAL] or ssh://[USER@]HOST[:PORT]."
    )
    device_env: Annotated[tuple[str, ...], BeforeValidator(variables)] = _option(
        "Devices", (), "NAME=VALUE", "Set a variable for the drivers and libraries, here or on the remote device."
    )
    device_library: Files = _option(
        "Devices", (), "PATH", "With --remote, a runtime's library, or an archive, wheel or folder that holds it."
    )
    cool_to: Annotated[float | None, schema.optional(lambda value: schema.number(value, 1, 150))] = _option(
        "Devices", None, "CELSIUS", "Before timing a row, wait until the remote device is no hotter than this."
    )
    cool_time: _Seconds = _option("Devices", 300.0, "SECONDS", "With --cool-to, the longest wait. Default: 300.")
    armcl_root: File = _option("Devices", "", "PATH", "Where Arm Compute Library's headers and libraries are.")
    ggml_root: File = _option("Devices", "", "PATH", "Where the libraries of ggml and llama.cpp are.")
    kernel_file: Files = _option("Kernels", (), "FILE.yaml", "Run your own kernel too.")
    op_file: Files = _option("Cases", (), "FILE.py", "Run this file, which defines ops of your own.")
    variant: Texts = _option("Kernels", (), "NAME|all", "Force an algorithm, such as winograd.")
    settings: Annotated[dict[Text, Text], BeforeValidator(_settings)] = _option(
        "Kernels", {}, "'NAME=V ...'", "Force kernel settings, as the CSV spells them."
    )
    tune: Flag = _option("Kernels", False, "", "Search kernel settings first, unless a winner is cached.")
    tune_time: _Seconds = _option(
        "Kernels", 20.0, "SECONDS", "The search's budget for each case on each device. Default: 20."
    )
    tune_cache: File = _option("Kernels", "", "FILE.jsonl", "Keep winners here, and not in your cache folder.")
    check_only: Flag = _option("Checking", False, "", "Check results and time nothing.")
    strict: Flag = _option(
        "Checking",
        True,
        "",
        "Fail a row that is fragile, biased or unchecked, or has a wrong tuning candidate. On by default.",
    )
    sanitize: Flag = _option(
        "Checking", False, "", "Check under Oclgrind, the validation layers or compute-sanitizer; time nothing."
    )
    seed: Annotated[int, BeforeValidator(lambda value: schema.integer(value, 0, 2**63 - 1))] = _option(
        "Checking", 0, "N", "Seed of the generated inputs."
    )
    atol: _Tolerance = _option("Checking", None, "X", "Absolute tolerance, in place of the derived one.")
    rtol: _Tolerance = _option("Checking", None, "X", "Relative tolerance, in place of the derived one.")
    timeout: Annotated[float, BeforeValidator(lambda value: schema.number(value, 0.01, 86_400))] = _option(
        "Checking", 120.0, "SECONDS", "The longest that one compilation or launch may take."
    )
    cache: Annotated[Cache, choice(Cache)] = _option(
        "Timing",
        "warm",
        "warm|weights|cold|rotate",
        "What comes from memory and not from a cache. The default is weights for a network, and otherwise warm.",
    )
    threads: Annotated[int | None, schema.optional(lambda value: schema.integer(value, 1, MOST_THREADS))] = _option(
        "Devices", None, "N[,N...]", "Threads for CPU devices; several make a sweep. Default: one for each core."
    )
    cores: Annotated[str, BeforeValidator(_cores)] = _option(
        "Devices", cores.FAST, "fast|all|LIST", "The cores to run on, such as 4-7. Default: all but the little ones."
    )
    rounds: _Rounds = _option("Timing", 3, "N", "Fresh processes to time each row in.")
    max_rounds: _Rounds | None = _option(
        "Timing", None, "N", "Add rounds up to this many while a row's interval is too wide."
    )
    interval: _Share = _option(
        "Timing", 0.02, "SHARE", "With --max-rounds, the half-width of the interval that is wanted."
    )
    warmup: _Seconds = _option("Timing", 0.01, "SECONDS", "How long to launch before the first sample.")
    min_time: _Seconds = _option("Timing", 0.01, "SECONDS", "Sample each round for at least this long.")
    max_time: _Seconds = _option("Timing", 0.03, "SECONDS", "Sample each round for at most this long.")
    min_samples: Annotated[int, BeforeValidator(lambda value: schema.integer(value, 1, 10_000))] = _option(
        "Timing", 5, "N", "The fewest samples in a round, however long they take."
    )
    precision: _Share = _option("Timing", 0.01, "SHARE", "End a round once its median is known this closely.")
    model_time: _Seconds = _option(
        "Models",
        60.0,
        "SECONDS",
        "Add rounds of a whole model for up to this long, for a clear lead and percentiles. Default: 60.",
    )
    energy: Flag = _option("Timing", False, "", "Also measure the energy of one run, where the device has a counter.")


class _OneRun(Schema):
    """The options that no config file holds, since they differ from one run to the next."""

    config: File = _option("Timing", "default", "NAME|FILE", "quick, default, thorough, or your own.", "-c")
    problem: Files = _option("Cases", (), "FILE|DIR", "Run this code, which is a problem from a suite of kernels.")
    candidate: Files = _option("Kernels", (), "FILE|DIR", "Run this solution to a problem. Files are matched by name.")
    only: Texts = _option("Cases", (), "GLOB", "Run the cases with such a name.", "-k")
    dim: Annotated[Texts, BeforeValidator(_dims)] = _option(
        "Cases", (), "NAME=N[,N...]", "The size of a model's dynamic dimension; several make a sweep."
    )
    whole_model: Flag = _option(
        "Models", True, "", "Run a model itself, on each runtime that can load it. On by default."
    )
    model_inputs: File = _option("Models", "", "FILE.npz", "Give a model these inputs in place of generated ones.")
    compare_to: File = _option("Models", "", "MODEL", "Say how far the model's outputs are from this other model's.")
    output: File = _option("Output", "", "FILE.csv", "Default: results/<workload>-<time>.csv.", "-o")
    junit: File = _option("Output", "", "FILE.xml", "Also write each row as a test, for a CI server.", api=False)
    label: Text = _option(
        "Output", "", "TEXT", "Record what is being measured, such as a commit, for compare and history."
    )
    resume: Flag = _option("Output", False, "", "Continue the run that wrote the output.")
    retry_failed: Flag = _option("Output", False, "", "With --resume, run the failed rows again.")
    force: Flag = _option("Output", False, "", "Replace an existing output.")
    dry_run: Flag = _option("Output", False, "", "Show the cases, and your kernels' macros and buffers.", api=False)
    verbose: Flag = _option(
        "Output",
        False,
        "",
        "Show a run's full table, compiler logs, kernels' printf and small tensors.",
        "-v",
        api=False,
    )
    save_tensors: File = _option("Output", "", "DIR", "Save each row's inputs and output as .npz.")
    emit_source: File = _option("Output", "", "DIR", "Write each kernel's source as it is compiled.")
    retune: Flag = _option("Kernels", False, "", "Search kernel settings even if a winner is cached.")
    cluster: Text = _option("Devices", "", "ADDRESS", "Run on every host of this Dask scheduler.")
    split: Flag = _option("Devices", False, "", "With --cluster, let equal hosts share the cases.")
    host: Texts = _option("Devices", (), "GLOB", "With --cluster, use the hosts with such a name.")
    thread_counts: tuple[int, ...] = ()
    """It holds a sweep over `threads`, which is then the largest of them."""


class Options(Config, _OneRun):
    """Everything that one run is told, besides its workloads and overrides."""


class Declaration(NamedTuple):
    meaning: str
    repeatable: bool
    group: Group
    metavar: str
    short: str
    api: bool


@cache
def declared() -> dict[str, Declaration]:
    return {
        key: Declaration(field.description or "", get_origin(field.annotation) is tuple, **extra)  # type: ignore[arg-type]
        for key, field in Options.model_fields.items()
        if isinstance(extra := field.json_schema_extra, dict)
    }


def flag(key: str) -> str:
    return "--" + key.replace("_", "-")


REMOTE = ("remote", "device_env", "device_library", "armcl_root", "ggml_root")
"""The options that say how devices are reached."""

FOLDERS = tuple(key for key, each in declared().items() if each.metavar == "DIR")
"""The options that name a folder for the rows' files."""
