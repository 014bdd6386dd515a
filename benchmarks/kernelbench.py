"""Judges sound and faulty candidates for KernelBench's problems, beside that suite's own rule.

Usage: python -m benchmarks kernelbench [--compiled] [--every N [--first N]] PROBLEM.py|FOLDER...

It takes the problems whose tensors fit in 256 MiB and whose products take at most 50 GFLOP, or every Nth of those.
The sound candidates are the reference and, on request, its compiled form. A planted fault counts only if it moves
a result by over 2^-18 of the largest, on the problem's own inputs and with other values for its constant parameters.
"""

import argparse
import copy
import runpy
import sys
import tempfile
import time
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode

import nnbench
from nnbench.problems.pytorch.state import redraw

MOST_BYTES, MOST_FLOPS = 2**28, 50e9
PRELUDE = """
from torch.utils._python_dispatch import TorchDispatchMode as _Mode
from torch.utils._pytree import tree_map_only as _map

def _floats(change, values):
    return _map(torch.Tensor, lambda x: change(x) if x.dtype == torch.float32 else x, values)

class _Tf32(_Mode):
    _should_skip_dynamo = classmethod(lambda cls: False)

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.overloadpacket.__name__ in ("mm", "bmm", "addmm", "convolution", "mv"):
            args = _floats(lambda x: ((x.view(torch.int32) + 2**12) & -(2**13)).view(torch.float32), args)
        return func(*args, **(kwargs or {}))

class _LastStep(_Mode):
    _should_skip_dynamo = classmethod(lambda cls: False)
    last = before = None

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        y = func(*args, **(kwargs or {}))
        first = y[0] if isinstance(y, tuple) else y
        if not (func.is_view or func._schema.is_mutable or "view" in str(func)) and torch.is_tensor(first):
            fits = args and torch.is_tensor(args[0]) and args[0].shape == first.shape
            self.last, self.before = first, args[0] if fits else None
        return y

class ModelNew(Model):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self._initial = [(x, x.detach().clone()) for x in self.parameters() if x.min() == x.max()]

    def forward(self, *x):
        right = super().forward
"""
FAULTS = {
    "zeros": "return _floats(torch.zeros_like, right(*x))",
    "dropped last step": """with _LastStep() as steps:
            y = right(*x)
        if steps.before is not None:
            steps.last.copy_(steps.before)
        return y""",
    "ignored parameters": """for each, initial in self._initial:
            each.copy_(initial)
        return right(*x)""",
    "tf32": """with _Tf32():
            return right(*x)""",
    "16 bits": "return right(*_floats(lambda x: x.half().float(), x))",
    "positive inputs": "return right(*_floats(torch.abs, x))",
}


class LargestTensor(TorchDispatchMode):
    nbytes = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        held = [each for each in tree_leaves((args, result)) if isinstance(each, torch.Tensor)]
        self.nbytes = max(self.nbytes, sum(each.numel() * each.itemsize for each in held))
        return result


def fits(path: Path) -> bool:
    try:
        names = runpy.run_path(str(path))
        with FakeTensorMode(), torch.no_grad():
            model, inputs = names["Model"](*names["get_init_inputs"]()), names["get_inputs"]()
            with FlopCounterMode(display=False) as flops, LargestTensor() as largest:  # type: ignore[no-untyped-call]
                model(*inputs)
    except Exception as error:
        print(f"{path.stem} cannot be sized: {str(error).splitlines()[0]}", file=sys.stderr)
        return False
    weights = sum(each.numel() * each.itemsize for each in model.parameters())
    return bool(largest.nbytes + weights <= MOST_BYTES and flops.get_total_flops() <= MOST_FLOPS)


def by_other_rules(file: Path) -> tuple[bool, bool]:
    """Returns whether the candidate is another function, and whether the suite's rule, at 1e-2, refuses it."""
    names, models = runpy.run_path(str(file)), []
    for kind in ("Model", "ModelNew"):
        torch.manual_seed(42)
        models.append(names[kind](*names["get_init_inputs"]()))

    def results(inputs: Any) -> Iterator[list[torch.Tensor]]:
        for model in models:
            torch.manual_seed(1)
            yield tree_leaves(model(*copy.deepcopy(inputs)))

    with torch.no_grad():
        trials = (zip(*results(names["get_inputs"]()), strict=True) for _ in range(2))
        refused = not all(torch.allclose(one, other, 1e-2, 1e-2) for pairs in trials for one, other in pairs)
        for model in models:
            redraw(model, 0)
        pairs = zip(*results(names["get_inputs"]()), strict=True)
        moved = any((one - other).abs().max() > 2**-18 * one.abs().max() for one, other in pairs)
    return moved, refused


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("problems", nargs="+", type=Path)
    parser.add_argument("--compiled", action="store_true")
    parser.add_argument("--every", type=int, default=1)
    parser.add_argument("--first", type=int, default=0)
    given, counts = parser.parse_args(), Counter[tuple[str, str]]()
    files = [file for each in given.problems for file in (sorted(each.rglob("*.py")) if each.is_dir() else [each])]
    warnings.simplefilter("ignore")
    for problem in list(filter(fits, files))[given.first :: given.every]:
        with tempfile.TemporaryDirectory() as folder:
            planted = {}
            for name, body in FAULTS.items():
                (file := Path(folder, f"{name}.py")).write_text(f"{problem.read_text()}\n{PRELUDE}        {body}\n")
                if (verdicts := by_other_rules(file))[0]:
                    planted[name] = file, verdicts[1]
            start, variants = time.perf_counter(), ["compiled"] * given.compiled
            candidates = [file for file, _ in planted.values()]
            rows = nnbench.run(problem=problem, candidate=candidates, variant=variants, check_only=True, timeout=600)
        remarks = []
        for side, status, message in zip(rows["implementation"], rows["status"], rows["message"], strict=True):
            counts[side, status] += 1
            counts[side, "refused at 1e-2"] += side in planted and planted[side][1]
            remarks += [f"\n  {side}: {status}: {message}"] * (status != ("wrong" if side in planted else "ok"))
        print(f"{problem.stem}: {time.perf_counter() - start:.1f} s", *remarks, flush=True)
    for side in dict.fromkeys(side for side, _ in counts):
        print(f"{side}:", ", ".join(f"{n} {status}" for (each, status), n in counts.items() if each == side and n))


if __name__ == "__main__":
    main()
