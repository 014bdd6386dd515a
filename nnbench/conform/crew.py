"""Workers on one device that share a queue of tasks, and split a task that fails until the culprit stands alone."""

from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack
from itertools import groupby
from typing import Any, NamedTuple, Protocol

from nnbench.backends import Device
from nnbench.config import Config
from nnbench.conform.cases import Row
from nnbench.runner.process import START_SECONDS, Failure, Worker
from nnbench.runner.worker import Service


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
    def __init__(self, device: Device, config: Config, size: int, watcher: Watcher, service: type[Service]) -> None:
        self._device, self._config, self._size = device, config, size
        self._watcher, self._service = watcher, service

    def run(self, tasks: Iterable[Task], answered: Callable[[Row, Any], None], then: Callable[[], None]) -> None:
        """`answered` gets a row's value or its Failure, and `then` is called after each task. Both on this thread."""
        queue, idle, failed = deque(tasks), list[Worker](), set[Row]()
        busy: dict[Future[list[Any]], tuple[Worker, Task]] = {}
        # The threads only wait, and closing the workers releases them.
        with ThreadPoolExecutor(self._size) as threads, ExitStack() as workers:
            while queue or busy:
                if queue and len(busy) < self._size:
                    task = queue.popleft()
                    if (task := task._replace(rows=tuple(row for row in task.rows if row not in failed))).rows:
                        fresh = not idle
                        worker = workers.enter_context(self._hire()) if fresh else idle.pop()
                        self._watcher.doing(f"{task.label} on {self._device.backend}")
                        busy[threads.submit(self._call, worker, task, fresh)] = worker, task
                    continue
                future = wait(busy, return_when=FIRST_COMPLETED).done.pop()
                worker, task = busy.pop(future)
                try:
                    answers = future.result()
                    idle.append(worker)
                except Failure as failure:
                    if failure.status in ("unsupported", "compile_error") and not isinstance(failure, _Unopened):
                        idle.append(worker)
                    else:
                        worker.close()
                    if retries := self._retries(task, failure, len(busy) + len(idle)):
                        queue.extendleft(reversed(retries))
                        continue
                    answers = [failure] * len(task.rows)
                for row, answer in zip(task.rows, answers, strict=True):
                    if row not in failed:
                        answered(row, answer)
                    if isinstance(answer, Failure):
                        failed.add(row)
                then()

    def _hire(self) -> Worker:
        return Worker(self._config.threads or 1, self._watcher.printed, self._service)

    def _call(self, worker: Worker, task: Task, fresh: bool) -> list[Any]:
        if fresh:
            try:
                worker.call(max(START_SECONDS, self._config.timeout), "open", self._device, self._config)
            except Failure as failure:
                status = "run_error" if failure.status == "unsupported" else failure.status
                raise _Unopened(status, f"the device could not be opened: {failure.line}") from None
        answers: list[Any] = worker.call(self._config.timeout, task.method, task.rows, *task.arguments)
        return answers

    def _retries(self, task: Task, failure: Failure, others: int) -> list[Task]:
        if isinstance(failure, _Unopened):
            self._size = max(1, others)  # a device may admit only so many processes
            return [task] if others else []
        if failure.status == "compile_error":
            self._watcher.printed(failure.detail)
        if failure.status == "unsupported" or len(task.rows) == 1:
            return []
        self._watcher.note(f"{task.label} on {self._device.backend}: {failure.status}; splitting the batch")
        return task.pieces()
