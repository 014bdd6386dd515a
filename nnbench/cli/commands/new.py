import shlex
from pathlib import Path

import click

from nnbench.cli.render.text import say
from nnbench.kernels.user import starters
from nnbench.support import atomic
from nnbench.support.errors import InputError, StorageError, writing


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
    with writing(output, StorageError):
        if not force and (taken := next((path for path in files if path.exists()), None)):
            raise InputError(f"{taken} exists; choose another -o, or add --force to replace it")
        Path(output).mkdir(parents=True, exist_ok=True)
        for path, text in files.items():
            atomic.write(path, text.encode())
    kernel, source = map(str, files)
    command = shlex.join(["nnbench", "run", op, "-b", starters.LANGUAGES[language].backend, "--kernel-file", kernel])
    say(f"Wrote {source} and {kernel}. To check and time the kernel, run:", f"  {command}")
    if language == "triton":
        click.echo("Triton needs a GPU. With TRITON_INTERPRET=1 it runs small cases on a CPU.")
