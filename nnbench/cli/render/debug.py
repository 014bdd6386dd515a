"""What `debug` and `fuzz` show as they find a failure and shrink it."""

from nnbench.cli.render.progress import Progress, row_name
from nnbench.cli.render.text import counted, say
from nnbench.results.records import COMPLETED
from nnbench.runner.files import make_folders
from nnbench.runner.job import Job
from nnbench.runner.problem_files import file_of
from nnbench.runner.trial import Trial
from nnbench.support import schema
from nnbench.tools.debug import write_up
from nnbench.tools.debug.folder import DebugFolder
from nnbench.tools.debug.reducer import Reducer, first_failure


def debug_first_failure(job: Job, folder: DebugFolder) -> int:
    make_folders(job.options)
    with Progress(job := job.with_options(rounds=1, max_rounds=None)) as progress:
        for line in (*job.left_out, *(f"override: {each}" for each in job.overrides)):
            progress.note(line)
        failed, passed, gaps = first_failure(job, progress)
        if failed:
            progress.note(f"{row_name(failed.case, failed.target)}: {_fault(failed)}")
            progress.note("Shrinking it.")
            with Reducer(job, failed, progress) as reducer:
                reducer.shrink()
                program = reducer.program()
    if not failed:
        say(f"No row failed: {', '.join(f'{count:,} {name}' for name, count in passed.items())}.", *gaps)
        if passed.keys() & {"fragile", "biased", "wrong_candidate"}:
            say("To debug a row that has such a warning, leave out --no-strict.")
        return 0 if passed.keys() & set(COMPLETED) and not gaps else 1

    trial, how = reducer.smallest, write_up.how_to_run(program)

    def rerun(workload: object) -> str:
        return write_up.command(job, trial, reducer.wanted, reducer.timed, str(workload))

    folder.write(write_up.write_up(trial, program, rerun("case.yaml")), replacing=True)
    op, file = trial.case.op, file_of(trial.case.op)
    name, values = (file.name, file.sizes()) if file else (op.name, op.identity())
    sizes = f"{name} {schema.spell_pairs(values)}".rstrip()
    say(f"The smallest failing case, after {counted(reducer.tries, 'trial')}: {sizes}", _fault(trial))
    say(*write_up.maps(trial), "")
    say(f"Wrote {folder.path}. To see the fault again:", f"  {rerun(folder.path / 'case.yaml')}")
    say(f"  {how}   (in that folder, without nnbench)" if how else "There is no stand-alone program.")
    return 1


def _fault(trial: Trial) -> str:
    return f"{trial.record.status}: {trial.record.message}"
