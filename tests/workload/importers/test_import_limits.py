"""A file cannot make a reader quote another file, wait for ever, or fill the memory."""

import json
import os
import struct
import threading
import tracemalloc
import zipfile
from contextlib import contextmanager
from pathlib import Path

import flatbuffers
import numpy as np
import onnx
import pytest
from ai_edge_litert import schema_py_generated as tflite
from importing import IMAGE, Net, dataset, imported
from onnx import helper
from support import cases_of

from nnbench import InputError, import_workload
from nnbench.support import document

SECRET = "hunter2"


@contextmanager
def within(nbytes):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < nbytes
    finally:
        tracemalloc.stop()


def all_that_is_said(source):
    try:
        return str(import_workload(source, "out.yaml", force=True)) + Path("out.yaml").read_text()
    except InputError as error:
        return str(error)


@pytest.mark.parametrize("text", ["{}", "--{}", "--token={}", '"{}', "--mb={}", "--alg={}", "--batch={}", "--rnn {}"])
@pytest.mark.parametrize("after", ["", "ic5_ih7kh7"])
def test_an_included_file_is_not_quoted(text, after):
    Path("private").write_text(text.format(SECRET) + f"\n{SECRET}\n")
    Path("shapes").write_text(f"--batch={Path('private').resolve()}\n{after}\n")
    said = all_that_is_said("shapes")
    assert SECRET not in said
    assert "private:" in said


@pytest.mark.parametrize("content", [{SECRET: SECRET, "CK_IN_SHAPE_C": 2}, [SECRET], SECRET])
def test_a_file_that_a_dataset_names_is_not_quoted(content):
    folder = dataset("a", "softmax", s=IMAGE)
    Path("private.json").write_text(json.dumps(content))
    (folder / ".cm/meta.json").write_text(json.dumps({"tags": ["softmax"], "dataset_files": ["../../private"]}))
    said = all_that_is_said(folder).lower()
    assert SECRET not in said
    assert "private" in said


def test_a_file_that_a_workload_names_is_not_quoted(workload):
    Path("private").write_text(f"--token={SECRET}\n")
    with zipfile.ZipFile("private.zip", "w") as archive:
        archive.writestr(SECRET, SECRET * 9)
    for text, message in (
        ("model: {file: private}\ncases: [{op: norm, channels: 3}]", "w.yaml: model: private: not a model"),
        ("cases: [{op: norm, channels: 3, tensors: private.zip}]", "w.yaml:1: private.zip: holds something"),
    ):
        with pytest.raises(InputError, match=message) as caught:
            cases_of(workload(text), whole_model="model" in text)
        assert SECRET not in str(caught.value)


@pytest.mark.parametrize("kind", ["pipe", "device"])
def test_a_path_that_is_no_regular_file_is_never_opened(kind, workload):
    """The pipe has no writer, so opening it would never return."""
    os.mkfifo("odd") if kind == "pipe" else os.symlink("/dev/zero", "odd")
    Path("shapes").write_text("ic2oc2\n--batch=odd")
    (folder := dataset("a", "softmax", s=None)).joinpath("shape-s.json").symlink_to(Path("odd").resolve())
    net = Net()
    net.Mul(net.input(2), net.draw(2))
    onnx.save(net.model(), "plain.onnx")
    net.constants[0].external_data.add(key="location", value="odd")
    places = {
        "t.yaml:2: odd": lambda: cases_of(workload("cases:\n- {op: norm, channels: 3, tensors: odd}", "t.yaml")),
        "t.csv:2: odd": lambda: cases_of(workload("op,channels,tensors\nnorm,3,odd", "t.csv")),
        "w.yaml:1: odd": lambda: cases_of(workload("model: {file: odd}\ncases: [{op: norm, channels: 3}]")),
        "--model-inputs: odd": lambda: cases_of("plain.onnx", whole_model=True, model_inputs="odd"),
        "net.onnx: its external data: odd": lambda: imported(net.save()),
        "shapes:2: odd": lambda: imported("shapes"),
        f"{folder}/shape-s.json": lambda: imported(folder),
        "odd": lambda: import_workload("odd", "out.yaml"),
    }
    for place, read in places.items():
        with pytest.raises(InputError, match=f"^{place}: is a {kind}; save the data in a regular file"):
            read()


def test_a_workload_may_still_be_piped():
    os.mkfifo("piped")
    writer = threading.Thread(target=Path("piped").write_text, args=["cases: [{op: norm, channels: 3}]"], daemon=True)
    writer.start()
    assert [case.op.channels for case in cases_of("piped")] == [3]


def packed(name, member, data, method, stated=None):
    with zipfile.ZipFile(name, "w", method) as archive:
        archive.writestr(member, data)
        archive.infolist()[0].file_size = stated or len(data)
    assert Path(name).stat().st_size < 100_000
    return name


@pytest.mark.parametrize(
    ("method", "stated", "message"),
    [
        (zipfile.ZIP_DEFLATED, None, "unpacks to over 20 times"),
        (zipfile.ZIP_DEFLATED, 100, "not a .pt2 archive"),
        (zipfile.ZIP_BZIP2, 100, "not a .pt2 archive"),
    ],
)
def test_a_small_pt2_is_not_unpacked(method, stated, message):
    name = packed("m.pt2", "m/models/model.json", b"[" + b"{}," * 2_000_000 + b"0]", method, stated)
    with within(10**6), pytest.raises(InputError, match=message):
        imported(name)


def test_a_graph_of_too_many_values_is_not_parsed():
    with zipfile.ZipFile("m.pt2", "w") as archive:
        archive.writestr("m/models/model.json", b"[" + b"{}," * 3_000_000 + b"0]")
    with within(3 * 10**7), pytest.raises(InputError, match="limit of 5,000,000 values"):
        imported("m.pt2")


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2])
def test_a_small_npz_is_not_unpacked(method, workload):
    packed("t.npz", "x.npy", b"\x93NUMPY\2\0" + struct.pack("<I", 3 * 10**7) + b" " * 3 * 10**7, method)
    source = workload("cases: [{op: norm, channels: 3, tensors: t.npz}]")
    with within(document.MAX_BYTES + 10**6), pytest.raises(InputError, match=r"save it again with numpy\.savez"):
        imported(source)


def test_onnx_functions_that_double_are_not_inlined():
    net, opsets = Net(), [helper.make_opsetid("", 20), helper.make_opsetid("local", 1)]
    for depth in range(40):
        kind, domain = (f"f{depth - 1}", "local") if depth else ("Relu", "")
        body = [helper.make_node(kind, [x], [y], domain=domain) for x, y in ("xh", "hy")]
        net.functions.append(helper.make_function("local", f"f{depth}", ["x"], ["y"], body, opsets))
    net.f2(x := net.input(4), domain="local")
    assert imported(net.save())[0][0].count == 8
    net.f39(x, domain="local")
    with pytest.raises(InputError, match="would add more than the limit of 20 MB"):
        imported(net.save())


def test_onnx_shapes_cost_no_memory():
    net = Net()
    y = net.input(values=np.zeros((1, 1), "int64"))
    for _ in range(40):
        y = net.Gather(y, y)
    with pytest.raises(InputError, match="limit of 64 dimensions"):
        imported(net.save())

    net = Net()
    q, k, v = (net.input(1, declared=shape) for shape in ([1, 1, 2**20, 8], [1, 1, 8, 2**12], [1, 1, 2**12, 8]))
    net.Conv(net.draw(1, 1, 1, 1), net.draw(1, 1, 1, 1), pads=[2**13] * 4, strides=[2**15] * 2)
    net.MatMul(net.Softmax(net.Add(net.MatMul(q, k), net.draw(2**12))), v)
    with within(10**8):
        assert imported(net.save())[0][0].op.mask


def test_a_litert_table_that_is_listed_many_times_is_not_unpacked():
    builder = flatbuffers.Builder(0)

    def holding(kind, field, table):
        builder.StartVector(4, 1000, 4)
        for _ in range(1000):
            builder.PrependUOffsetTRelative(table)
        vector = builder.EndVector()
        getattr(tflite, f"{kind}Start")(builder)
        getattr(tflite, f"{kind}Add{field}")(builder, vector)
        return builder.EndObject()

    graph = holding("SubGraph", "Tensors", tflite.TensorT().Pack(builder))
    builder.Finish(holding("Model", "Subgraphs", graph), b"TFL3")
    Path("m.tflite").write_bytes(builder.Output())
    with within(10**7), pytest.raises(InputError, match="damaged"):
        imported("m.tflite")
