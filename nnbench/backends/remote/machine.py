"""The machine that a run's devices are in: this one, or the one that `remote` names."""

from functools import cache

from nnbench.measure.meters.temperature import temperature
from nnbench.options import Config
from nnbench.support import host
from nnbench.support.errors import Crashed, Disconnected, InputError, Unavailable
from nnbench.support.host import Machine


def machine_of(config: Config) -> Machine:
    if config.remote:
        return _visit(config.remote, config.device_env, config.cool_to is not None)
    return host.machine()


def threads_of(config: Config) -> int:
    """Raises InputError for cores that the machine lacks."""
    usual = machine_of(config).threads_for(config.cores)
    return config.threads or usual


@cache
def _visit(url: str, variables: tuple[str, ...], cooling: bool) -> Machine:
    """It also builds and pushes the agent, before any worker wants it."""
    from nnbench.backends.remote.devices.base import NATIVE
    from nnbench.backends.remote.transport.connection import Agent

    try:
        with Agent(url, NATIVE, variables) as agent:
            if cooling and temperature(agent.read_files) is None:
                raise InputError(f"{url} shows no temperature, so nnbench cannot wait for it to cool; remove cool_to")
            return agent.machine
    except Disconnected as error:
        raise InputError(str(error)) from None
    except (Crashed, Unavailable, RuntimeError) as error:
        raise InputError(f"{url} cannot be used: {str(error).splitlines()[0]}") from None
