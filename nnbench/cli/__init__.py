"""The command line. Each command imports what it needs when it runs, so that `--help` is instant."""

import os
import re
from typing import Any

import click

from nnbench.cli.commands.ab import ab
from nnbench.cli.commands.compare import compare
from nnbench.cli.commands.conform import conform
from nnbench.cli.commands.debug import debug, fuzz
from nnbench.cli.commands.devices import devices
from nnbench.cli.commands.history import history
from nnbench.cli.commands.import_ import import_
from nnbench.cli.commands.list import list_
from nnbench.cli.commands.new import new
from nnbench.cli.commands.ops import ops
from nnbench.cli.commands.peak import peak
from nnbench.cli.commands.replay import replay
from nnbench.cli.commands.report import report
from nnbench.cli.commands.run import run
from nnbench.cli.commands.tuned import tuned
from nnbench.cli.render.text import say
from nnbench.cli.streams import output_errors_handled
from nnbench.support.errors import InputError, NnbenchError
from nnbench.support.interrupts import interrupted_once
from nnbench.support.threads import SHORT_SPIN
from nnbench.version import __version__

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130
_HOME = re.compile(r"^(--[\w-]+=|-\w|)~(?=[/\\])")


class _Commands(click.Group):
    def main(self, *arguments: Any, **keywords: Any) -> Any:
        with output_errors_handled(FAILED):
            return super().main(*arguments, **keywords)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """A shell leaves the `~` in `--output=~/a.csv` as it is."""
        return super().parse_args(ctx, [_HOME.sub(lambda found: found[1] + os.path.expanduser("~"), x) for x in args])

    def invoke(self, ctx: click.Context) -> Any:
        with interrupted_once("SIGINT", "SIGTERM", "SIGHUP"):
            try:
                return super().invoke(ctx)
            except NnbenchError as error:
                say(f"error: {error}", err=True)
                ctx.exit(BAD_INPUT if isinstance(error, InputError) else FAILED)
            except KeyboardInterrupt as interrupt:
                csv = getattr(interrupt, "csv", None)
                fix = f"; to go on, run the same command with: -o {csv} --resume" if csv else ""
                say(f"interrupted{fix}", err=True)
                ctx.exit(INTERRUPTED)


@click.group(
    cls=_Commands,
    commands=[
        *(run, new, debug, fuzz, devices, list_, ops, peak, tuned),
        *(report, compare, replay, ab, history, import_, conform),
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="nnbench")
def main() -> None:
    """Check and time neural-network layers on every backend of a device."""
    os.environ.update(SHORT_SPIN)  # for the references; NumPy is not loaded yet
