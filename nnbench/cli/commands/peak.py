import json
import os
import sys
from typing import Any

import click

from nnbench.cli.flags import REACHING, WithOptions, given
from nnbench.cli.render.text import duration, echo_columns


@click.command(
    cls=WithOptions,
    options=dict.fromkeys(("backend", "threads", "cores", *REACHING), ""),
)
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list, with the bandwidth at every size.")
def peak(as_json: bool, **flags: Any) -> None:
    """Measure each device's bandwidth, arithmetic rates and launch floor.

    They are kept, and later runs give each row's share of the roofline.
    """
    from nnbench.cli.render.progress import Progress, ProgressBar
    from nnbench.results.peaks import RATED, keep
    from nnbench.tools.peak import jobs_by_kind, measure, prepare_peak

    whole = prepare_peak(given(flags), os.environ)
    peaks = []
    for job, targets in jobs_by_kind(whole, ProgressBar(verbose=False)):
        with Progress(job) as progress:
            peaks += measure(job, targets, progress)
    if as_json:
        click.echo(json.dumps([each.model_dump(mode="json") for each in peaks], indent=2))
    else:
        rows: list[tuple[str, ...]] = [
            ("-b", "memory", "cache", *RATED, "launch"),
            ("", "GB/s", "GB/s", *("GFLOP/s" if each.is_float else "GOP/s" for each in RATED), ""),
        ]
        for each in peaks:
            rates = (each.memory_gb_per_s, max(each.gb_per_s.values(), default=None), *map(each.gflops.get, RATED))
            figures = ("-" if rate is None else f"{rate:,.{0 if rate >= 100 else 1}f}" for rate in rates)
            launch = duration(each.launch_us) if each.launch_us else "-"
            rows.append((f"{each.device.backend}:{each.device.index}", *figures, launch))
        echo_columns(rows)
    keep(peaks)
    sys.exit(0 if any(each.gb_per_s or each.gflops for each in peaks) else 1)
