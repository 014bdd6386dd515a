"""Workers on one device that share a queue of tasks, and split a task that fails until the culprit stands alone."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from itertools import groupby
from typing import Any, NamedTuple, Protocol

from nnbench.options import Config
from nnbench.runner.workers.pool import Pool, Unopened
from nnbench.runner.workers.process import Failure, Worker
from nnbench.support.device import Device
from nnbench.tools.conform.cases import Row
from nnbench.tools.conform.service import Converter


class Watcher(Protocol):
    def note(self, text: str) -> None: ...

    def printed(self, text: str) -> None: ...

    def start(self, devices: Iterable[Device], headline: str, steps: int, done: int) -> None: ...

    def doing(self, heading: str) -> None: ...

    def advance(self, steps: int) -> None: ...


class Task(NamedTuple):
    """One call to a worker, which answers with one value for each row."""

    call: Callable[[Worker[Converter], Sequence[Row]], Sequence[object]]
    rows: tuple[Row, ...]

    @property
    def label(self) -> str:
        first, *others = dict.fromkeys(row.case for row in self.rows)
        return f"{first} and {len(others)} more" if others else first

    def pieces(self) -> list["Task"]:
        """Conversions, then widths. Halving would wait out a hang at each of six levels."""
        cases = [tuple(rows) for _, rows in groupby(self.rows, lambda row: row.case)]
        return [self._replace(rows=rows) for rows in (cases if len(cases) > 1 else [(row,) for row in self.rows])]


class TaskQueue:
    """Runs one list of tasks. `answered` gets each row's value or its Failure, and `then` follows each task."""

    def __init__(
        self,
        device: Device,
        config: Config,
        size: int,
        watcher: Watcher,
        service: type[Converter],
        answered: Callable[[Row, Any], None],
        then: Callable[[], None],
    ) -> None:
        self._device, self._watcher, self._answered, self._then = device, watcher, answered, then
        self._pool = Pool(service, config, watcher.printed)
        self._queue, self._idle, self._failed = deque[Task](), list(range(size)), set[Row]()
        self._busy: dict[Future[Sequence[object]], tuple[int, Task]] = {}

    def run(self, tasks: Iterable[Task]) -> None:
        self._queue.extend(tasks)
        # The threads only wait for answers, and closing the pool releases them.
        with ThreadPoolExecutor(len(self._idle)) as threads, self._pool:
            while self._queue or self._busy:
                if not self._queue or not self._idle:
                    self._collect(wait(self._busy, return_when=FIRST_COMPLETED).done.pop())
                    continue
                task = self._queue.popleft()
                if (task := task._replace(rows=tuple(row for row in task.rows if row not in self._failed))).rows:
                    self._pool.start(key := self._idle.pop(), self._device)
                    self._watcher.doing(f"{task.label} on {self._device.backend}")
                    self._busy[threads.submit(self._call, key, task)] = key, task

    def _call(self, key: int, task: Task) -> Sequence[object]:
        return task.call(self._pool.ready(key), task.rows)

    def _collect(self, future: Future[Sequence[object]]) -> None:
        key, task = self._busy.pop(future)
        try:
            answers = future.result()
        except Unopened as failure:
            self._queue.appendleft(task)  # a device may admit only so many processes, so the others go on
            while self._queue and not self._busy and not self._idle:
                self._fail(self._queue.popleft(), failure)
            return
        except Failure as failure:
            self._split_or_fail(task, failure)
        else:
            self._deliver(task, answers)
        self._idle.append(key)

    def _split_or_fail(self, task: Task, failure: Failure) -> None:
        if failure.status == "unsupported" or len(task.rows) == 1:
            if failure.status == "compile_error":
                self._watcher.printed(failure.detail)
            self._fail(task, failure)
        else:
            self._watcher.note(f"{task.label} on {self._device.backend}: {failure.status}; splitting the batch")
            self._queue.extendleft(reversed(task.pieces()))

    def _fail(self, task: Task, failure: Failure) -> None:
        self._deliver(task, [failure] * len(task.rows))
        self._failed.update(task.rows)

    def _deliver(self, task: Task, answers: Sequence[object]) -> None:
        for row, answer in zip(task.rows, answers, strict=True):
            if row not in self._failed:
                self._answered(row, answer)
        self._then()
