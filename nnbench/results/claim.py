"""Chooses the names of a run's files, and keeps a second run out of them."""

import itertools
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from nnbench.options import Options
from nnbench.support.errors import InputError, writing
from nnbench.support.file_names import file_name


@contextmanager
def claimed(options: Options, name: str, save: bool = True, sources: Sequence[str] = ()) -> Iterator[Path | None]:
    """Holds the CSV's path and its journal's, if there are to be any. Without `-o`, they are new ones under `results/`.

    `sources` are the workloads, as the user named them.
    """
    output, overwrite = options.output, options.resume or options.force
    if not (save or output):
        yield None
        return
    if output and Path(output).suffix.lower() != ".csv":
        raise InputError(f"{output}: the output's name must end in .csv")
    written = [os.path.realpath(each) for each in (output, Path(output).with_suffix(".jsonl"))] if output else []
    for each in (*sources, options.config, options.tune_cache):
        if os.path.realpath(each) in written:
            raise InputError(f"{each} is an input of this run, and -o {output} would replace it; choose another -o")
    stem = f"results/{file_name(name)}-{time.strftime('%Y%m%d-%H%M%S')}"
    names = [output] if output else (f"{stem}{f'-{n}' if n > 1 else ''}.csv" for n in itertools.count(1))
    for csv in map(Path, names):
        with writing(csv):
            csv.parent.mkdir(parents=True, exist_ok=True)
            if csv.is_dir():
                raise InputError(f"{csv} is a folder; name a file")
            lock = FileLock(csv.with_suffix(".lock"), timeout=0)
            try:
                lock.acquire()
            except Timeout:
                if not output:
                    continue
                raise InputError(f"{csv}: another run is writing it; wait for that, or choose another -o") from None
        try:
            taken = next((path for path in (csv, csv.with_suffix(".jsonl")) if path.exists()), None)
            if taken and output and not overwrite:
                raise InputError(f"{taken} exists; add --resume to continue it, or --force to replace it")
            if output or not taken:
                yield csv
                return
        finally:
            with suppress(OSError):
                os.unlink(lock.lock_file)
            lock.release()
