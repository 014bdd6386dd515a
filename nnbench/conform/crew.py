"""Workers on one device that share a queue of tasks, and split a task that fails until the culprit stands alone."""

from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from itertools import groupby
from typing import Any, NamedTuple, Protocol

from nnbench.config import Config
from nnbench.conform.cases import Row
from nnbench.device import Device
from nnbench.workers.process import START_SECONDS, Failure, Worker
from nnbench.workers.service import Service


class Watcher(Protocol):
    def note(self, text: str) -> None: ...

    def printed(self, text: str) -> None: ...

    def start(self, devices: Iterable[Device], headline: str, steps: int, done: int) -> None: ...

    def doing(self, heading: str) -> None: ...

    def advance(self, steps: int) -> None: ...


class Task(NamedTuple):
    """One call to a worker's method, which answers with one value for each row."""

    method: str
    rows: tuple[Row, ...]
    arguments: tuple[object, ...]

    @property
    def label(self) -> str:
        first, *others = dict.fromkeys(row.case for row in self.rows)
        return f"{first} and {len(others)} more" if others else first

    def pieces(self) -> list["Task"]:
        """Conversions, then widths. Halving would wait out a hang at each of six levels."""
        cases = [tuple(rows) for _, rows in groupby(self.rows, lambda row: row.case)]
        return [self._replace(rows=rows) for rows in (cases if len(cases) > 1 else [(row,) for row in self.rows])]


class _Unopened(Failure):
    pass


class Crew:
    """Runs one list of tasks. `answered` gets each row's value or its Failure, and `then` follows each task."""

    def __init__(
        self,
        device: Device,
        config: Config,
        size: int,
        watcher: Watcher,
        service: type[Service],
        answered: Callable[[Row, Any], None],
        then: Callable[[], None],
    ) -> None:
        self._device, self._config, self._size = device, config, size
        self._watcher, self._service, self._answered, self._then = watcher, service, answered, then
        self._queue, self._idle, self._failed = deque[Task](), list[Worker](), set[Row]()
        self._busy: dict[Future[list[Any]], tuple[Worker, Task]] = {}

    def run(self, tasks: Iterable[Task]) -> None:
        self._queue.extend(tasks)
        # The threads only wait for answers, and closing the workers releases them.
        with ThreadPoolExecutor(self._size) as threads, ExitStack() as workers:
            while self._queue or self._busy:
                if not self._queue or len(self._busy) >= self._size:
                    self._collect(wait(self._busy, return_when=FIRST_COMPLETED).done.pop())
                    continue
                task = self._queue.popleft()
                if (task := task._replace(rows=tuple(row for row in task.rows if row not in self._failed))).rows:
                    fresh = not self._idle
                    worker = workers.enter_context(self._hire()) if fresh else self._idle.pop()
                    self._watcher.doing(f"{task.label} on {self._device.backend}")
                    self._busy[threads.submit(self._call, worker, task, fresh)] = worker, task

    def _hire(self) -> Worker:
        return Worker(self._config.threads or 1, self._watcher.printed, self._service)

    def _call(self, worker: Worker, task: Task, fresh: bool) -> list[Any]:
        if fresh:
            try:
                worker.call(max(START_SECONDS, self._config.timeout), "open", self._device, self._config)
            except Failure as failure:
                reported = failure.on_opening()
                raise _Unopened(reported.status, reported.detail) from None
        answers: list[Any] = worker.call(self._config.timeout, task.method, task.rows, *task.arguments)
        return answers

    def _collect(self, future: Future[list[Any]]) -> None:
        worker, task = self._busy.pop(future)
        try:
            answers = future.result()
        except _Unopened as failure:
            worker.close()
            self._queue.appendleft(task)
            self._size = len(self._busy) + len(self._idle)  # a device may admit only so many processes
            while self._queue and not self._size:
                self._fail(self._queue.popleft(), failure)
        except Failure as failure:
            if failure.status in ("unsupported", "compile_error"):
                self._idle.append(worker)
            else:
                worker.close()
            self._split_or_fail(task, failure)
        else:
            self._idle.append(worker)
            self._deliver(task, answers)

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

    def _deliver(self, task: Task, answers: list[Any]) -> None:
        for row, answer in zip(task.rows, answers, strict=True):
            if row not in self._failed:
                self._answered(row, answer)
        self._then()
