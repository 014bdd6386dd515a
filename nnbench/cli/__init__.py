"""The command line. Each command imports what it needs when it runs, so that `--help` is instant."""

import signal
from typing import Any

import click

from nnbench.cli.commands.compare import compare
from nnbench.cli.commands.conform import conform
from nnbench.cli.commands.debug import debug, fuzz
from nnbench.cli.commands.devices import devices
from nnbench.cli.commands.import_ import import_
from nnbench.cli.commands.list import list_
from nnbench.cli.commands.ops import ops
from nnbench.cli.commands.peak import peak
from nnbench.cli.commands.report import report
from nnbench.cli.commands.run import run
from nnbench.cli.commands.tuned import tuned
from nnbench.cli.render.text import printable
from nnbench.errors import InputError, NnbenchError
from nnbench.version import __version__

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            return super().invoke(ctx)
        except NnbenchError as error:
            click.echo(f"error: {printable(str(error))}", err=True)
            ctx.exit(BAD_INPUT if isinstance(error, InputError) else FAILED)
        except KeyboardInterrupt as interrupt:
            csv = getattr(interrupt, "csv", None)
            hint = f"; to go on, run the same command with: -o {printable(str(csv))} --resume" if csv else ""
            click.echo(f"interrupted{hint}", err=True)
            ctx.exit(INTERRUPTED)
        finally:
            signal.signal(signal.SIGTERM, previous)


@click.group(
    cls=_Commands,
    commands=[run, debug, fuzz, devices, list_, ops, peak, tuned, report, compare, import_, conform],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="nnbench")
def main() -> None:
    """Check and time neural-network layers on every backend of a device."""
