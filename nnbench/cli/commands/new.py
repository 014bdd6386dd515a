"""`nnbench new`."""

import shlex
from pathlib import Path

import click

from nnbench.cli.render.text import printable
from nnbench.kernels.user import starters
from nnbench.support import atomic
from nnbench.support.errors import InputError, StorageError


@click.command()
@click.argument("op", type=click.Choice(starters.OPS, case_sensitive=False), metavar="OP")
@click.option("-l", "--language", type=click.Choice(list(starters.LANGUAGES), case_sensitive=False), required=True)
@click.option("-o", "--output", default=".", metavar="DIR", help="Where to write. Default: the current folder.")
@click.option("--force", is_flag=True, help="Replace existing files.")
def new(op: str, language: str, output: str, force: bool) -> None:
    """Write a small correct kernel to start from.

    OP is matmul, conv, softmax or elementwise.
    """
    files = {Path(output, name): text for name, text in starters.files(op, language).items()}
    try:
        if not force and (taken := next((path for path in files if path.exists()), None)):
            raise InputError(f"{taken} exists; choose another -o, or add --force to replace it")
        Path(output).mkdir(parents=True, exist_ok=True)
        for path, text in files.items():
            atomic.write(path, text.encode())
    except OSError as error:
        raise StorageError(f"{output}: cannot be written: {error.strerror}; choose another -o") from None
    kernel, source = map(str, files)
    command = shlex.join(["nnbench", "run", op, "-b", starters.LANGUAGES[language].backend, "--kernel-file", kernel])
    click.echo(printable(f"Wrote {source} and {kernel}. To check and time the kernel, run:"))
    click.echo(f"  {printable(command)}")
    if language == "triton":
        click.echo("Triton needs a GPU. With TRITON_INTERPRET=1 it runs small cases on a CPU.")
