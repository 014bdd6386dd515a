"""How to run: the settings of a config file, and the flags and variables that beat them."""

import os
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationError

from nnbench import bundled, document, schema
from nnbench.errors import InputError, shown, suggest
from nnbench.schema import Flag, Schema, Text, Texts, choice

Cache = Literal["warm", "cold"]
_Seconds = Annotated[float, BeforeValidator(lambda value: schema.number(value, 0, 86_400))]
_Tolerance = Annotated[float | None, schema.optional(lambda value: schema.number(value, 0))]


def _arguments(value: object) -> object:
    if not isinstance(value, list | tuple) or not value:
        raise ValueError("a program is a list of arguments, such as [./harness, --gpu]; no shell splits it")
    return value


def _settings(value: object) -> object:
    """A mapping, or the text of a row's `settings` cell."""
    if not isinstance(value, str):
        return value
    pairs = [word.partition("=") for word in shlex.split(value)]
    if not all(name and sign for name, sign, _ in pairs):
        raise ValueError(f"expected NAME=VALUE pairs such as 'tile=4x8 splits=2', got {shown(value)}")
    return {name: text for name, _, text in pairs}


_Rounds = Annotated[int, BeforeValidator(lambda value: schema.integer(value, 1, 1000))]
_Share = Annotated[float, BeforeValidator(lambda value: schema.number(value, 0, 1))]


class Config(Schema):
    """A config file. What it leaves out comes from the bundled `default`."""

    description: Text = ""
    backend: Texts = ()
    kernel_file: Texts = ()
    programs: dict[Text, Annotated[tuple[Text, ...], BeforeValidator(_arguments)]] = Field(default_factory=dict)
    variant: Texts = ()
    settings: Annotated[dict[Text, Text], BeforeValidator(_settings)] = Field(default_factory=dict)
    tune: Flag = False
    tune_time: _Seconds = 20.0
    tune_cache: Text = ""
    rounds: _Rounds = 3
    max_rounds: _Rounds | None = None
    interval: _Share = 0.02
    timeout: Annotated[float, BeforeValidator(lambda value: schema.number(value, 0.01, 86_400))] = 120.0
    cache: Annotated[Cache, choice(Cache)] = "warm"
    threads: Annotated[int | None, schema.optional(lambda value: schema.integer(value, 1, 4096))] = None
    seed: Annotated[int, BeforeValidator(lambda value: schema.integer(value, 0, 2**63 - 1))] = 0
    atol: _Tolerance = None
    rtol: _Tolerance = None
    check_only: Flag = False
    warmup: _Seconds = 0.05
    min_time: _Seconds = 0.1
    max_time: _Seconds = 0.5
    min_samples: Annotated[int, BeforeValidator(lambda value: schema.integer(value, 1, 10_000))] = 5
    precision: _Share = 0.01


class Options(Config):
    """Everything that one run is told, besides its workloads and overrides."""

    config: Text = "default"
    only: Texts = ()
    dim: Texts = ()
    output: Text = ""
    save_tensors: Text = ""
    retune: Flag = False
    cluster: Text = ""
    split: Flag = False
    host: Texts = ()
    resume: Flag = False
    force: Flag = False
    dry_run: Flag = False
    verbose: Flag = False


VARIABLES = {f"NNBENCH_{key.upper()}": key for key in Options.model_fields if key not in ("description", "programs")}
CK_VARIABLES = {"CK_SEED": "seed", "CK_ABS_DIFF_THRESHOLD": "atol"}
_LISTS = ("backend", "kernel_file", "only", "variant", "host", "dim")
_PLURALS = {"backends": "backend", "kernel_files": "kernel_file", "variants": "variant"}
_CK_TUNER = "CK_LWS_TUNER_TYPE"
_CK_TUNERS: dict[str, tuple[dict[str, Any], str]] = {
    "NONE": ({"tune": False, "settings": {}}, ""),
    "DEFAULT": ({"tune": True}, ""),
    "CUSTOM": ({"tune": False}, ""),
    "BIFROST": ({"tune": False, "settings": {}}, " (nnbench has no rules for Mali alone, so its general ones apply)"),
}


def resolve(flags: Mapping[str, Any], environ: Mapping[str, str]) -> tuple[Options, list[str]]:
    """The options of a run, and the variables among their sources. A flag of None was not given."""
    values: dict[str, Any] = {}
    sources: dict[str, str] = {}
    if tuner := environ.get(_CK_TUNER, "").strip().upper():
        if tuner not in _CK_TUNERS:
            raise InputError(f"{_CK_TUNER}: {shown(tuner)} is not one of {', '.join(_CK_TUNERS)}")
        values |= _CK_TUNERS[tuner][0]
        sources["tune"] = f"{_CK_TUNER}={tuner}{_CK_TUNERS[tuner][1]}"
    for name, key in (CK_VARIABLES | VARIABLES).items():
        if text := environ.get(name, "").strip():
            values[key] = [part.strip() for part in text.split(",")] if key in _LISTS else text
            sources[key] = f"{name}={text}"
    for key, value in flags.items():
        if value is not None:
            values[key], sources[key] = value, "--" + key.replace("_", "-")
    from_file = _read(str(values.get("config", "default")))
    if "rounds" in values:  # a number that was asked for by name is exact
        from_file.pop("max_rounds", None)
    try:
        options = Options.model_validate(from_file | values)
    except ValidationError as error:
        message, keys = schema.explain(error.errors()[0], Options)
        raise InputError(f"{sources[keys[0]]}: {message.removeprefix(keys[0] + ': ')}") from None
    if tuner == "CUSTOM" and not options.settings:
        raise InputError(f"{_CK_TUNER}=CUSTOM needs settings; give `settings` in a config, or --settings")
    if options.retune:
        options = options.model_copy(update={"tune": True})
    if options.resume and options.force:
        raise InputError(f"{sources['resume']} keeps earlier results and {sources['force']} discards them; use one")
    if options.resume and not options.output:
        raise InputError(f"{sources['resume']} needs the run to continue; name its CSV with -o")
    return options, [source for source in sources.values() if not source.startswith("--")]


def _read(name: str) -> dict[str, Any]:
    if not (path := bundled.find("configs", name)):
        raise InputError(
            f"config {shown(name, 200)} is neither a file nor bundled; {suggest(name, bundled.files('configs'))}"
        )
    return _read_file(bundled.files("configs")["default"]) | _read_file(path)


def _read_file(path: Path) -> dict[str, Any]:
    root = document.load(path)
    fields = root.fields("a config")
    for plural, key in _PLURALS.items():
        if plural in fields and key not in fields:
            fields[key] = fields.pop(plural)
    root.value = fields
    config = root.validate(Config, "a config")
    values = config.model_dump(exclude_unset=True)
    if config.kernel_file:
        values["kernel_file"] = [str(path.parent / file) for file in config.kernel_file]
    if config.tune_cache:
        values["tune_cache"] = str(path.parent / config.tune_cache)
    for name, (command, *rest) in config.programs.items():
        found = shutil.which(path.parent.resolve() / command if os.sep in command else command)
        if not found:
            raise fields["programs"].error(f"{shown(command)} is no executable, on the PATH or relative to this file")
        values["programs"][name] = found, *rest
    return values
