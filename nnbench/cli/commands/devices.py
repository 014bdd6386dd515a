import json
import os
from functools import partial
from typing import Any

import click

from nnbench.cli.flags import REACHING, WithOptions, given
from nnbench.cli.render.text import echo_columns, say
from nnbench.support.errors import InputError


@click.command(cls=WithOptions, options=dict.fromkeys(REACHING, ""))
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list.")
@click.option("--cluster", metavar="ADDRESS", envvar="NNBENCH_CLUSTER", help="Ask every host of this Dask scheduler.")
@click.option("--host", "globs", multiple=True, metavar="GLOB", help="With --cluster, only such hosts. Repeatable.")
def devices(as_json: bool, cluster: str | None, globs: tuple[str, ...], **flags: Any) -> None:
    """List every device, and say how to get each missing backend."""
    from nnbench.runner.config import remote_options
    from nnbench.tools.cluster.members import list_devices

    config = remote_options(given(flags | {"cluster": cluster}), os.environ)
    if globs and not cluster:
        raise InputError("--host is for a cluster's hosts; add --cluster ADDRESS")
    findings = list_devices(config, globs, partial(say, err=True))
    if as_json:
        click.echo(json.dumps(findings, indent=2))
        return
    rows = [("host", "-b", "kind", "device", "driver")]
    problems: dict[str, list[str]] = {}
    for each in findings:
        host, backend, index = each.get("host", ""), each["backend"], each["device_index"]
        name = backend if index is None else f"{backend}:{index}"
        if each["available"]:
            rows.append((host, name, each["device_kind"], each["device"], each["driver"]))
        else:
            fault = f"({each['device']}) cannot run a kernel" if each["device"] else "is not available"
            problems.setdefault(f"{name} {fault}: {each['message']}", []).append(host)
    echo_columns(rows if cluster else [row[1:] for row in rows])
    for problem, names in problems.items():
        say(f"{', '.join(names)}: {problem}" if cluster else problem)
