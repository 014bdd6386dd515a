"""The spare CUDA context, against a stand-in for the driver that keeps a stack of contexts as the real one does."""

import pytest

from nnbench.measure import cuda_contexts

OWN, SPARE = 1, 2


class Driver:
    def __init__(self, refused):
        self.stack, self.made, self.work, self._refused = [OWN], 0, [], refused

    def __getattr__(self, name):
        def call(*arguments):
            if name == self._refused:
                return 2
            if name == "cuCtxCreate_v2":
                arguments[0]._obj.value, self.made = SPARE, self.made + 1
                self.stack.append(SPARE)
            elif name == "cuCtxPushCurrent_v2":
                self.stack.append(arguments[0].value)
            elif name == "cuCtxPopCurrent_v2":
                self.stack.pop()
            elif name == "cuCtxDestroy_v2":
                self.made -= 1
            elif name in ("cuMemsetD32_v2", "cuCtxSynchronize", "cuCtxSetLimit"):
                self.work.append((name, self.stack[-1]))
            return 0

        return call


def switched_twice(monkeypatch, refused=""):
    driver = Driver(refused)
    monkeypatch.setattr(cuda_contexts, "driver", lambda: driver)
    cuda_contexts.switch_context()
    cuda_contexts.switch_context()
    return driver


def test_each_switch_runs_and_waits_in_the_one_spare_context(monkeypatch):
    driver = switched_twice(monkeypatch)
    assert driver.made == 1
    assert driver.work == [("cuCtxSetLimit", SPARE), *[("cuMemsetD32_v2", SPARE), ("cuCtxSynchronize", SPARE)] * 2]
    assert driver.stack == [OWN]


@pytest.mark.parametrize("refused", ["cuCtxGetDevice", "cuCtxCreate_v2", "cuMemAlloc_v2", "cuCtxPushCurrent_v2"])
def test_a_gpu_that_refuses_a_second_context_is_left_as_it_was(refused, monkeypatch):
    driver = switched_twice(monkeypatch, refused)
    assert driver.made == (refused == "cuCtxPushCurrent_v2")
    assert driver.stack == [OWN]
    assert [each for each in driver.work if each != ("cuCtxSetLimit", SPARE)] == []
