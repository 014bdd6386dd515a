"""`nnbench devices`."""

import json
from dataclasses import asdict

import click

from nnbench.cli.text import echo_columns, printable


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list.")
def devices(as_json: bool) -> None:
    """List every device, and say how to get each missing backend."""
    from nnbench.runner.discovery import survey

    findings = survey()
    if as_json:
        click.echo(json.dumps([asdict(finding) for finding in findings], indent=2))
        return
    rows = [("-b", "kind", "device", "driver")]
    problems = []
    for each in findings:
        name = each.backend if each.device_index is None else f"{each.backend}:{each.device_index}"
        if each.available:
            rows.append((name, each.device_kind or "", each.device or "", each.driver or ""))
        elif each.device:
            problems.append(f"{name} ({each.device}) cannot run a kernel: {each.message}")
        else:
            problems.append(f"{name} is not available: {each.message}")
    echo_columns(rows)
    for problem in problems:
        click.echo(printable(problem))
