"""`nnbench tuned`."""

from pathlib import Path

import click

from nnbench.cli.render.text import counted, echo_columns, printable
from nnbench.errors import InputError


@click.command()
@click.argument("file", required=False, envvar="NNBENCH_TUNE_CACHE", default="")
@click.option("-o", "--output", metavar="FILE.jsonl", help="Add the winners to this file, for `run --tune-cache`.")
def tuned(file: str, output: str | None) -> None:
    """List or export the winners that `run --tune` has kept.

    FILE is a tuning cache. The default is the one in your cache folder.
    """
    from nnbench.results.tuning_cache import TuningCache

    if file and not Path(file).exists():
        raise InputError(f"{file}: no such file; name a tuning cache, or leave it out for the default one")
    cache = TuningCache(file)
    winners = list(cache.winners.values())
    if output:
        target = TuningCache(output)
        target.add(*(winner for winner in winners if target.winners.get(winner.key) != winner))
        click.echo(printable(f"{counted(len(winners), 'winner')} exported to {output}"))
        return
    rows = [("case", "case_id", "backend", "device", "speed-up", "winner")]
    for each in winners:
        asked, gain = each.key, f"{each.speed_up:.2f}" if each.speed_up else "-"
        rows.append((each.case, asked.case_id, asked.backend, asked.device, gain, f"{each.variant} {each.settings}"))
    if winners:
        echo_columns(rows)
    click.echo(printable(f"{counted(len(winners), 'winner')} in {cache.path}"))
