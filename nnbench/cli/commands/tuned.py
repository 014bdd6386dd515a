from pathlib import Path

import click

from nnbench.cli.render.text import counted, echo_columns, say
from nnbench.support.errors import InputError


@click.command()
@click.argument("file", required=False, envvar="NNBENCH_TUNE_CACHE", default="")
@click.option("-o", "--output", metavar="FILE.jsonl", help="Add the winners to this file, for `run --tune-cache`.")
@click.option("--candidates", metavar="FILE.csv", help="Write every candidate's settings, status and time here.")
def tuned(file: str, output: str | None, candidates: str | None) -> None:
    """List or export the winners that `run --tune` has kept.

    FILE is a tuning cache. The default is the one in your cache folder.
    With --candidates, FILE may also be a run's CSV.
    """
    from nnbench.results.tuning_cache import TuningCache

    if file and not Path(file).exists():
        raise InputError(f"{file}: no such file; name a tuning cache, or leave it out for the default one")
    if candidates:
        _export_candidates(file, Path(candidates))
        if not output:
            return
    cache = TuningCache(file)
    winners = list(cache.winners.values())
    if output:
        target = TuningCache(output)
        target.add(*(winner for winner in winners if target.winners.get(winner.key) != winner))
        say(f"{counted(len(winners), 'winner')} exported to {output}")
        return
    rows = [("case", "case_id", "backend", "device", "speed-up", "winner")]
    for each in winners:
        asked, gain = each.key, f"{each.speed_up:.2f}" if each.speed_up else "-"
        rows.append((each.case, asked.case_id, asked.backend, asked.device, gain, f"{each.variant} {each.settings}"))
    if winners:
        echo_columns(rows)
    say(f"{counted(len(winners), 'winner')} in {cache.path}")


def _export_candidates(file: str, path: Path) -> None:
    from nnbench.cli.render.output import check_output, write_output
    from nnbench.results import candidates
    from nnbench.results.csv_file import derived_csv
    from nnbench.results.tuning_cache import TuningCache

    check_output(path, [file], [".csv"])
    from_run = Path(file).suffix.lower() == ".csv"
    frame = candidates.of_run(Path(file)) if from_run else candidates.of_cache(TuningCache(file))
    write_output(path, derived_csv(frame))
    say(f"{counted(len(frame), 'candidate')} written to {path}")
