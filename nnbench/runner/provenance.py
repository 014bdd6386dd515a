"""What a journal records of a run, its cases and its targets."""

import os
import platform
import uuid
from contextlib import suppress
from datetime import UTC, datetime
from importlib import metadata
from typing import Any

from nnbench.backends.common.builds import build_digest, libraries_digest
from nnbench.backends.registry import registered
from nnbench.backends.remote.machine import machine_of
from nnbench.options import Config, Options
from nnbench.problems.case import Case
from nnbench.problems.models.model import Model
from nnbench.results.records import CaseRecord, ModelSource, TargetRecord
from nnbench.runner.targets import Target
from nnbench.support import schema
from nnbench.version import __version__


def case_record(case: Case) -> CaseRecord:
    op = case.problem
    return CaseRecord(
        workload=case.workload,
        case=case.name,
        case_id=case.id,
        op=op.name,
        count=case.count,
        tensors=str(case.tensors.path) if case.tensors else "",
        parameters={
            key: schema.spell(value) if isinstance(value, tuple) else value for key, value in op.parameters().items()
        },
        flops=op.flops(),
        bytes=op.bytes_moved(),
        coverage=case.coverage,
        step=case.step,
        model=_source(op) if isinstance(op, Model) else None,
    )


def _source(model: Model) -> ModelSource:
    return ModelSource(
        file=os.path.abspath(model.file), dim=model.dim, inputs=model.given and os.path.abspath(model.given)
    )


def target_record(target: Target, options: Options) -> TargetRecord:
    kernel, listed = target.kernel, registered()[target.device.backend].devices_option
    build = ""
    if listed:
        command = getattr(options, listed)[target.device.name]
        build = build_digest(command) + ("" if options.remote else libraries_digest(command[0], options.device_env))
    return TargetRecord(
        host=target.host or machine_of(options).name,
        device=target.device,
        implementation=target.implementation,
        op=kernel.header.op if kernel else None,
        digest=kernel.digest() if kernel else build,
        math=target.math,
        input_limit=target.input_limit,
        threads=target.threads,
    )


def run_identity(options: Options, stored: bool = True) -> dict[str, Any]:
    """Returns the fields that any command's journal starts with."""
    return {
        "nnbench_version": __version__,
        "run_id": "r" + uuid.uuid4().hex[:12],
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "provenance": _provenance(options) if stored else {},
        "config": options.config,
    }


def _provenance(options: Config) -> dict[str, Any]:
    versions, machine = {}, machine_of(options)
    for package in (package for each in registered().values() for package in each.packages):
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return {
        "platform": machine.platform,
        "python": platform.python_version(),
        "cpu": machine.cpu,
        "cpus": machine.cpus,
        "packages": versions,
    } | ({"remote": options.remote} if options.remote else {})
