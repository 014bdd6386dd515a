"""Sets nnbench's time for each runtime beside a bare loop over the runtime's own API, in alternation.

Usage: python -m benchmarks bare_loop BACKEND [WORKLOAD]    (onnxruntime, litert, iree or clblast)
"""

import ctypes
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np

from nnbench.backends import registry
from nnbench.checking.inputs import make_inputs
from nnbench.measure.sampling import sample
from nnbench.measure.summary import summarise
from nnbench.options import Config
from nnbench.problems.ops import Matmul, Op
from nnbench.runner.job import prepare
from nnbench.support import host
from nnbench.support.errors import Unsupported
from nnbench.tensors.tensor import Arrays

Loop = Callable[[], object]
THREADS, ROUNDS = host.usable_cpus(), 31
CONFIG = Config(threads=THREADS, warmup=0.02, min_time=0.05, max_time=0.05)


def onnxruntime(op: Op, inputs: Arrays) -> Loop:
    import onnxruntime as ort

    from nnbench.backends.libraries import onnx_graph

    options = ort.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = ort.InferenceSession(onnx_graph.model(op, inputs).SerializeToString(), options, ["CPUExecutionProvider"])
    return partial(session.run, None, {each.name: inputs[each.name] for each in session.get_inputs()})


def litert(op: Op, inputs: Arrays) -> Loop:
    from ai_edge_litert.interpreter import Interpreter

    from nnbench.backends.libraries.litert.graph import Graph, tensors

    graph = Graph(op, inputs)
    interpreter = Interpreter(model_content=graph.serialise(), num_threads=THREADS)
    interpreter.allocate_tensors()
    for name, index in graph.fed.items():
        interpreter.set_tensor(index, tensors(op)[name].to_device(inputs[name]))
    return partial(interpreter.invoke)


def iree(op: Op, inputs: Arrays) -> Loop:
    from iree import runtime as rt

    from nnbench.backends.libraries import onnx_graph
    from nnbench.backends.libraries.iree import targets
    from nnbench.backends.libraries.iree.compiler import OPTIMISED, compile_model

    config = rt.Config("local-task")
    binary = compile_model(onnx_graph.model(op, inputs), [*targets.this_cpu(), OPTIMISED])
    module = rt.load_vm_module(rt.VmModule.copy_buffer(config.vm_instance, binary), config)
    fed = (rt.asdevicearray(config.device, inputs[each.name]) for each in op.inputs() if not each.constant)
    return partial(module.main, *fed)


def clblast(op: Op, inputs: Arrays) -> Loop:
    import pyopencl as cl

    assert isinstance(op, Matmul)
    context = cl.Context(cl.get_platforms()[0].get_devices()[:1])
    queue, size, flags = cl.CommandQueue(context), ctypes.c_size_t, cl.mem_flags.COPY_HOST_PTR
    arrays = inputs["a"], inputs["b"], np.zeros(op.output().shape, np.float32)
    buffers, gemm = (
        [cl.Buffer(context, flags, hostbuf=each) for each in arrays],
        ctypes.CDLL("libclblast.so.1").CLBlastSgemm,
    )

    def call() -> None:
        a, b, y = (
            [ctypes.c_void_p(each.int_ptr), size(0), size(leading)]
            for each, leading in zip(buffers, (op.k, op.n, op.n), strict=True)
        )
        handle = ctypes.byref(ctypes.c_void_p(queue.int_ptr))
        sizes = size(op.m), size(op.n), size(op.k)
        assert not gemm(101, 111, 111, *sizes, ctypes.c_float(1), *a, *b, ctypes.c_float(0), *y, handle, None)
        queue.finish()

    return call


def bare_us(loop: Loop) -> float:
    times, start = list[float](), time.perf_counter()
    while (before := time.perf_counter()) - start < CONFIG.warmup + CONFIG.max_time or len(times) < 5:
        loop()
        if before - start > CONFIG.warmup:
            times.append(time.perf_counter() - before)
    return statistics.median(times) * 1e6


def main(name: str, workload: str = "quickstart") -> None:
    backend = registry.load(name)
    backend.configure(CONFIG)
    device = backend(backend.devices()[0])
    for case in prepare([workload], (), {}, {}).cases:
        try:
            program = device.build(case.op, None)
        except Unsupported:
            continue
        program.upload(inputs := make_inputs(case, "real", 0))
        loop = {each.__name__: each for each in (onnxruntime, litert, iree, clblast)}[name](case.op, inputs)
        pairs = []
        for _ in range(ROUNDS):
            ours = summarise([sample(program, CONFIG)]).median_us
            host.settle()
            pairs.append((ours, bare_us(loop)))
            host.settle()
        program.close()
        ours, bare = map(statistics.median, zip(*pairs, strict=True))
        ratio = statistics.median(ours / bare for ours, bare in pairs)
        print(f"{name:12} {case.label:16} nnbench {ours:9.1f} us   bare {bare:9.1f} us   ratio {ratio:.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[1:] else sys.exit(__doc__)
