"""Works out a run's options from its config file, and the variables and flags that beat it."""

import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from nnbench.options import MOST_THREADS, REMOTE, Config, Options, declared, flag
from nnbench.support import bundled, document, schema
from nnbench.support.errors import InputError, shown, suggest
from nnbench.support.redaction import redacted
from nnbench.workload.compat import ck
from nnbench.workload.faults import reported_at

VARIABLES = {f"NNBENCH_{key.upper()}": key for key in declared()}
_PLURALS = {"backends": "backend", "kernel_files": "kernel_file", "op_files": "op_file", "variants": "variant"}


class Resolved(NamedTuple):
    options: Options
    variables: list[str]
    notes: list[str]


def resolve(flags: Mapping[str, Any], environ: Mapping[str, str]) -> Resolved:
    """A flag of None was not given."""
    values: dict[str, Any] = {}
    sources: dict[str, str] = {}
    if tuner := ck.tuner(environ):
        values |= tuner.options
        sources["tune"] = tuner.source
    for name, key in (ck.OPTIONS | VARIABLES).items():
        if text := environ.get(name, "").strip():
            parts = re.split(",(?=[^,]*=)" if key == "dim" else ",", text)
            values[key] = [part.strip() for part in parts] if declared()[key].repeatable else text
            sources[key] = without_secrets(f"{name}={text}")
    for key, value in flags.items():
        if value is not None:
            values[key], sources[key] = value, flag(key)
    notes = list[str]()
    file = _find(os.path.expanduser(str(values["config"])), notes) if "config" in values else None
    chosen = _read_file(file, bool(values.get("remote"))) if file else {}
    from_file = _read_file(bundled.files("configs")["default"]) | chosen
    if "rounds" in values:  # a number that was asked for by name is exact
        from_file.pop("max_rounds", None)
        from_file["model_time"] = 0
    if "threads" in values:
        values |= _thread_sweep(values["threads"], sources["threads"])
    try:
        options = Options.model_validate(from_file | values)
    except ValidationError as error:
        message, keys = schema.explain(error.errors()[0], Options)
        raise InputError(f"{sources[keys[0]]}: {message.removeprefix(keys[0] + ': ')}") from None
    if tuner and tuner.needs_settings and not options.settings:
        raise InputError(f"{tuner.source} needs settings; give `settings` in a config, or --settings")
    if options.min_time > options.max_time and "max_time" not in values:
        lengthened = "min_time" in values or "max_time" not in chosen
        options = options.model_copy(update={"max_time": options.min_time} if lengthened else {})
    _require_one_place(options, sources)
    if options.retune:
        options = options.model_copy(update={"tune": True})
    if options.sanitize:
        options = options.model_copy(update={"check_only": True, "tune": False})
    if options.resume and options.force:
        raise InputError(f"{sources['resume']} keeps earlier results and {sources['force']} discards them; use one")
    if options.retry_failed and not options.resume:
        raise InputError(f"{sources['retry_failed']} is for a run that is continued; add --resume")
    if options.resume and not options.output:
        raise InputError(f"{sources['resume']} needs the run to continue; name its CSV with -o")
    return Resolved(options, [source for source in sources.values() if not source.startswith("--")], notes)


def _thread_sweep(value: object, source: str) -> dict[str, object]:
    if len(typed := value.split(",") if isinstance(value, str) else schema.listed(value)) < 2:
        return {"threads": typed[0] if typed else None}
    with reported_at(source):
        counts = tuple(dict.fromkeys(schema.integer(each, 1, MOST_THREADS) for each in typed))
    return {"threads": max(counts), "thread_counts": counts if counts[1:] else ()}


def require_one_thread_count(options: Options, user: str) -> None:
    if options.thread_counts:
        raise InputError(f"{user} takes one number of threads; run it once for each")


def without_secrets(assignment: str) -> str:
    """A variable as results and messages may show it. Only an option's value or a driver's is known to be no secret."""
    name, _, text = assignment.partition("=")
    if (key := (ck.OPTIONS | VARIABLES).get(name)) == "device_env":
        return f"{name}={','.join(redacted(each.strip()) if '=' in each else '...' for each in text.split(','))}"
    return assignment if key else redacted(assignment)


def remote_options(flags: Mapping[str, Any], environ: Mapping[str, str]) -> Options:
    """For a command that heeds only the options that say how devices are reached."""
    return resolve(flags, {name: text for name, text in environ.items() if VARIABLES.get(name) in REMOTE}).options


def _require_one_place(options: Options, sources: Mapping[str, str]) -> None:
    def given(key: str) -> str:
        return sources.get(key, f"the config's {key}")

    for key in ("cluster", "sanitize"):
        if options.remote and getattr(options, key):
            raise InputError(f"{given(key)} does not work on a remote device; leave out it or {given('remote')}")
    for key in ("cool_to", "device_library"):
        if getattr(options, key) and not options.remote:
            raise InputError(f"{given(key)} is for a remote device; add --remote URL, which may be local://")
    if absent := [each for each in options.device_library if not os.path.exists(each)]:
        raise InputError(f"{given('device_library')}: there is no {absent[0]}; name a file or a folder on this machine")


def _find(name: str, notes: list[str]) -> Path:
    if own := bundled.named("configs", name):
        notes += bundled.passed_over(name, f"the bundled config {name}")
        return own
    if not os.path.exists(name) or os.path.isdir(name):
        raise InputError(
            f"config {shown(name, 200)} is neither a file nor bundled; {suggest(name, bundled.files('configs'))}"
        )
    return Path(name)


def _read_file(path: Path, remote: bool = False) -> dict[str, Any]:
    root = document.load(path)
    fields = root.fields("a config")
    for plural, key in _PLURALS.items():
        if plural in fields and key not in fields:
            fields[key] = fields.pop(plural)
    root.value = fields
    config = root.validate(Config, "a config")
    values = config.model_dump(exclude_unset=True)
    for key in values.keys() & {"kernel_file", "op_file"}:
        values[key] = [str(path.parent / file) for file in values[key]]
        for file in values[key]:
            document.require_regular(Path(file), str(path))
    if "device_library" in values:
        values["device_library"] = [str(path.parent / each) for each in values["device_library"]]
    for key in ("tune_cache", "armcl_root", "ggml_root"):
        if values.get(key):
            values[key] = str(path.parent / values[key])
    for name, (command, *rest) in config.programs.items():
        if (remote or config.remote) and not os.path.dirname(command):  # it is on the device's own PATH
            continue
        found = shutil.which(path.parent.resolve() / command if os.path.dirname(command) else command)
        if not found:
            raise fields["programs"].error(f"{shown(command)} is no executable, on the PATH or relative to this file")
        values["programs"][name] = found, *rest
    return values
