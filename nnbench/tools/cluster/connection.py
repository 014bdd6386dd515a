"""The client's link to a Dask scheduler: which hosts it has, and calls to their workers.

Every call is a `Client.run`. Unlike a task, Dask never repeats one or moves it to another worker, and the scheduler
needs no nnbench.
"""

import asyncio
import logging
import pkgutil
import platform
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from nnbench.support.errors import InputError, NnbenchError, shown, suggest
from nnbench.tools.cluster import agent
from nnbench.version import __version__

CONNECT_SECONDS = 5.0
CALL_SECONDS = 20.0
_CHECK_SECONDS = 2.0
RETURN_SECONDS = 5.0
"""How long workers may take to appear: those that were just started, or one that Dask's nanny is restarting."""


class Lost(NnbenchError):
    """A worker or the scheduler has died or fallen silent."""


class Host(NamedTuple):
    name: str
    machine: str
    worker: str
    """The address of the one that serves it."""


class Cluster:
    def __init__(self, address: str, client: Any) -> None:
        self.address, self._client = address, client

    def hosts(self, globs: Sequence[str], note: Callable[[str], None]) -> list[Host]:
        deadline = time.monotonic() + RETURN_SECONDS
        while not (workers := self._workers()) and time.monotonic() < deadline:
            time.sleep(0.2)
        names = self._names(workers)
        for worker in sorted(set(workers) - set(names)):
            note(f"the worker at {worker} does not answer, and is left out")
        if not names:
            raise InputError(
                f"the cluster at {self.address} has no workers; run `dask worker {self.address}` on a host"
            )
        for glob in globs:
            if not any(_matches(name, [glob]) for name in names.values()):
                raise InputError(f"--host {shown(glob)} matches no host; {suggest(glob, sorted({*names.values()}))}")
        return self._identify({worker: name for worker, name in names.items() if _matches(name, globs or ["*"])})

    def find_again(self, host: Host) -> Host | None:
        """The same host through any of its workers. Raises Lost if it is the scheduler that has gone."""
        deadline = time.monotonic() + RETURN_SECONDS
        while time.monotonic() < deadline:
            time.sleep(0.5)
            names = {worker: name for worker, name in self._names(self._workers()).items() if name == host.name}
            with suppress(NnbenchError):
                for found in self._identify(names):
                    if found.machine == host.machine:
                        return found
        return None

    def call(self, worker: str, function: Callable[..., object], *arguments: object, seconds: float = 0) -> Any:
        answer = self._ask([worker], seconds or CALL_SECONDS, function, *arguments)[worker]
        if isinstance(answer, Exception):
            raise Lost(_reason(answer))
        return answer

    def _workers(self) -> list[str]:
        async def ask() -> Any:
            return await asyncio.wait_for(self._client.nthreads(), CONNECT_SECONDS)

        try:
            return sorted(self._on_loop(ask))
        except Exception:  # what a closed client raises depends on how far it has got
            raise Lost(f"the scheduler at {self.address} does not answer") from None

    def _names(self, workers: list[str]) -> dict[str, str]:
        """Names the workers that answer. This and the version are asked in terms that need no nnbench there."""
        import dask.config

        hostnames = self._ask(workers, CONNECT_SECONDS, platform.node)
        alive = [worker for worker, name in hostnames.items() if isinstance(name, str)]
        return {
            worker: ("" if name is None else str(name).strip()) or hostnames[worker]
            for worker, name in self._ask(alive, CONNECT_SECONDS, dask.config.get, "nnbench.host", None).items()
            if not isinstance(name, Exception)
        }

    def _identify(self, names: dict[str, str]) -> list[Host]:
        versions = self._ask(list(names), CALL_SECONDS, pkgutil.resolve_name, "nnbench.version:__version__")
        machines = self._ask([each for each in names if versions[each] == __version__], CALL_SECONDS, agent.machine)
        hosts: dict[str, Host] = {}
        for worker, name in names.items():
            version, machine = versions[worker], machines.get(worker)
            if isinstance(fault := machine or version, OSError):
                raise Lost(f"{name} was lost: {_reason(fault)}")
            if not isinstance(machine, str):
                has = "no nnbench" if isinstance(version, Exception) else f"nnbench {version}"
                has += " without --cluster" if machine else ""
                raise InputError(
                    f"{name} ({worker}) has {has}, and this is nnbench {__version__}; install the same there and "
                    "restart its Dask worker, or choose other hosts with --host"
                )
            if (first := hosts.setdefault(name, Host(name, machine, worker))).machine != machine:
                raise InputError(
                    f"two machines are both named {shown(name)} ({first.worker} and {worker}); "
                    f"start each worker as: DASK_NNBENCH__HOST=ITS-NAME dask worker {self.address}"
                )
        return sorted(hosts.values())

    def _ask(self, workers: list[str], seconds: float, *call: object) -> dict[str, Any]:
        """Each worker's answer, or the exception that took its place."""

        async def one(worker: str) -> Any:
            answer = asyncio.ensure_future(self._client.run(*call, workers=[worker]))
            try:
                # The scheduler would go on trying to reach a worker that it knows is dead.
                while not (await asyncio.wait([answer], timeout=_CHECK_SECONDS))[0]:
                    if worker not in await self._client.nthreads():
                        raise ConnectionError("its worker has left the cluster")
                return answer.result()[worker]
            finally:
                if not answer.cancel():
                    answer.exception()  # or asyncio logs one that came too late

        async def every() -> list[Any]:
            answers = (asyncio.wait_for(one(worker), seconds) for worker in workers)
            return await asyncio.gather(*answers, return_exceptions=True)

        try:
            return dict(zip(workers, self._on_loop(every), strict=True))
        except Exception as error:
            return dict.fromkeys(workers, error)

    def _on_loop(self, work: Callable[[], Any]) -> Any:
        return self._client.sync(work, asynchronous=False)


@contextmanager
def connect(address: str) -> Iterator[Cluster]:
    try:
        import distributed
    except ImportError:
        raise InputError("--cluster needs Dask, here and on each host: pip install 'nnbench[cluster]'") from None
    logger = logging.getLogger("distributed")
    level = logger.level
    logger.setLevel(logging.CRITICAL + 1)  # it logs a traceback for each fault that is reported here in a line
    try:
        client = _client(distributed, address.strip())
        try:
            yield Cluster(address, client)
        finally:
            with suppress(Exception):
                client.close(timeout=1)
    finally:
        logger.setLevel(level)


def _client(distributed: Any, address: str) -> Any:
    try:
        with warnings.catch_warnings():
            # A farm's machines seldom have the same NumPy or pandas, and Dask is given only bytes to carry.
            warnings.simplefilter("ignore", distributed.versions.VersionMismatchWarning)
            return distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False, name="nnbench")
    except Exception as error:  # a bad address, certificate or peer each has exceptions of its own
        raise InputError(
            f"--cluster {shown(address, 200)}: no scheduler can be reached: {_cause(error)}. Give the address that "
            "`dask scheduler` printed, such as tcp://127.0.0.1:8786; tls:// needs certificates in Dask's configuration"
        ) from None


def _matches(name: str, globs: Sequence[str]) -> bool:
    return any(glob == name or fnmatchcase(name.lower(), glob.lower()) for glob in globs)


def _cause(error: BaseException) -> str:
    text = str(error.__cause__ or error).strip().partition("\n")[0]
    return text.rpartition(">: ")[2].rstrip(".") or "no answer"


def _reason(error: Exception) -> str:
    return "the connection closed" if type(error).__name__ == "CommClosedError" else _cause(error)
