"""Has LiteRT work out a model's shapes for other input sizes, in a process of its own since it may crash."""

import json
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

_TIMEOUT = 120


def resized(path: Path, inputs: Mapping[int, list[int]], run: bool) -> dict[int, list[int]]:
    """Returns each tensor's shape by its index. A model that computes shapes has to `run`, which it does on zeros."""
    from nnbench.support.errors import InputError  # the other process runs this file, and may not find nnbench

    request = json.dumps([str(path), list(inputs.items()), run])
    try:
        done = subprocess.run(
            [sys.executable, "-P", __file__], input=request, capture_output=True, text=True, timeout=_TIMEOUT
        )
        if not done.returncode:
            return dict(json.loads(done.stdout.splitlines()[-1]))
        cause = (done.stderr.strip().splitlines() or ["it crashed"])[-1]
    except subprocess.TimeoutExpired:
        cause = f"it took more than {_TIMEOUT} s"
    raise InputError(
        f"{path}: LiteRT cannot size it for inputs of {', '.join(map(str, inputs.values()))} ({cause}); "
        "check --dim, or convert it with fixed sizes"
    )


def _answer() -> None:
    import numpy as np
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    path, inputs, run = json.load(sys.stdin)
    interpreter = Interpreter(path, experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)
    for index, shape in inputs:
        interpreter.resize_tensor_input(index, shape)
    interpreter.allocate_tensors()
    if run:
        for each in interpreter.get_input_details():
            interpreter.set_tensor(each["index"], np.zeros(each["shape"], each["dtype"]))
        interpreter.invoke()
    print(json.dumps([(each["index"], each["shape"].tolist()) for each in interpreter.get_tensor_details()]))


if __name__ == "__main__":
    _answer()
