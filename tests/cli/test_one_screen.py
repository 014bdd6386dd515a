"""What the end of a run shows of a network, and of a few cases."""

import pytest
from made import row, run_table
from support import INSTANT, cli

from nnbench.cli.render.reasons import main_reasons

BACKENDS = ["numpy", "opencl", "vulkan", "gles", "webgpu", "cuda", "torch", "iree", "onnxruntime", "openvino"]
HINT = "-v shows the full table"


@pytest.fixture(autouse=True)
def _wide(monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")


def network(backends=BACKENDS, layers=40, ops=("conv", "pool"), change=lambda layer, backend: {}):
    """The last backend is the fastest, and the last layer the costliest."""
    return [
        row(f"layer{n}", **{"time": (n + 1) * (len(backends) - at), "op": ops[n % len(ops)]} | change(n, name))
        | {"backend": name}
        for n in range(layers)
        for at, name in enumerate(backends)
    ]


def flat(text):
    return " ".join(text.split())


def height(text):
    return sum(-(-len(line) // 100) or 1 for line in text.splitlines())


def troubled(layer, backend):
    if backend == "gles" and layer % 4 == 0:
        return {"time": "wrong", "message": f"{layer + 1},096 of 90,000 elements differ; first y[0, {layer}] is -4.5"}
    if backend == "vulkan" and layer == 7:
        return {"time": "crashed", "message": "the worker died of SIGSEGV"}
    if backend == "iree" and layer < 5:
        return {"time": "unsupported", "message": f"it lacks {'abcde'[layer]}"}
    return {"warnings": "noisy drift launch_bound" if layer % 10 else ""}


def test_a_network_shows_its_totals_and_costliest_layers_and_not_each_row(capsys):
    text = run_table(network(BACKENDS[:3]), capsys)
    assert text.startswith("Fastest correct: vulkan, 820 us, 2.00x the speed of the runner-up, opencl.")
    assert "net vulkan opencl numpy" in flat(text)
    assert "total 820 us* 1.64 ms 2.46 ms rows ok 40 40 40" in flat(text)
    assert [n for n in range(40) if f"layer{n} " in text] == [35, 36, 37, 38, 39]
    assert text.count(HINT) == 1


def test_a_troubled_network_fits_on_a_screen_with_its_failures(capsys):
    text = run_table(network(change=troubled), capsys, stderr=True)
    assert height(text) <= 40
    assert "  layer0 and 9 more on gles: wrong: 1,096 of 90,000 elements differ; first y[0, 0] is -4.5\n" in text
    assert "  layer7 on vulkan: crashed: the worker died of SIGSEGV\n" in text
    assert "and 4 more rows on iree: 4 unsupported" in text
    assert "The costliest layers" in text
    assert "drift (" in text
    assert text.count("noisy") == 1
    assert "347 of 384 timed rows are noisy, which widens the intervals" in flat(text)


def test_verbose_shows_every_row_and_every_message(capsys):
    text = run_table(network(change=troubled), capsys, verbose=True)
    assert all(f"\nlayer{n} " in text for n in range(40))
    assert text.count("elements differ") == 10
    assert HINT not in text


@pytest.mark.parametrize(("layers", "ops"), [(8, ("conv", "pool")), (30, ("conv",))], ids=["few cases", "one op"])
def test_a_small_run_shows_each_time_and_each_error(layers, ops, capsys):
    text = run_table(network(BACKENDS[:4], layers, ops, troubled), capsys)
    assert all(f"\nlayer{n} " in text for n in range(layers))
    assert text.count("elements differ") == len(range(0, layers, 4))
    assert HINT not in text
    assert HINT in run_table(network(BACKENDS[:4], layers + 1, ops), capsys)


def test_failures_that_do_not_fit_are_counted_and_each_target_has_its_say(capsys):
    def change(layer, backend):
        if backend == "numpy":
            return {"time": "wrong", "message": f"fault{layer}"}
        return {"time": "timeout"} if (layer, backend) == (39, "vulkan") else {}

    text = run_table(network(BACKENDS[:3], change=change), capsys)
    assert height(text) <= 40
    assert "layer39 on vulkan: timeout: it was timeout" in text
    assert f"and {40 - text.count('wrong: fault')} more rows on numpy" in text
    assert "rows wrong 40 rows timeout 1" in flat(text)


def reasons(*messages):
    rows = [{"title": "a", "place": f"t{n}", "status": "wrong", "message": each} for n, each in enumerate(messages)]
    return main_reasons(rows, 5)


@pytest.mark.parametrize(
    ("first", "second", "alike"),
    [
        ("y[0, 1] is nan, expected 1e-05", "y[3, 1, 7] is -2.5, expected 4", True),
        ("/tmp/a_Xy.cl:3: no such name", "/tmp/a_Zq.cl:3: no such name", True),
        ("it lacks float16", "it lacks float64", False),
    ],
)
def test_messages_that_differ_in_figures_or_paths_share_a_line(first, second, alike):
    apart = [f"a on t0: wrong: {first}", f"a on t1: wrong: {second}"]
    assert reasons(first, second) == ([f"2 rows on t0, t1, such as a: wrong: {first}"] if alike else apart)


def test_a_long_message_is_cut():
    (line,) = reasons("the reason" + " and so on" * 500)
    assert line.startswith("a on t0: wrong: the reason")
    assert line.endswith("...")
    assert len(line) < 200


def test_a_kernel_for_some_of_the_layers_is_set_against_the_winner(capsys):
    mine = [row(f"layer{n}", (n + 1) / 4, op="conv", implementation="mine") for n in (0, 2)]
    text = flat(run_table([*network(BACKENDS[:2]), *mine], capsys))
    assert "opencl mine has no total: it timed 2 of 40 cases, at 4.00x the speed of opencl (geometric mean)." in text


def test_a_networks_energy_is_summed(capsys):
    text = run_table(network(BACKENDS[:2], change=lambda *_: {"energy_j": 0.5, "count": 2}), capsys)
    assert "energy 40 J 40 J" in flat(text)
    assert height(text) <= 40


def test_a_network_that_was_only_checked_has_its_counts(capsys):
    text = run_table(network(BACKENDS[:2], change=lambda n, _: {"time": None if n else "wrong"}), capsys)
    assert "rows ok 39 39 rows wrong 1 1" in flat(text)
    assert "2 rows on numpy, opencl, such as layer0: wrong: it was wrong" in text


@pytest.mark.slow
def test_the_flag_brings_the_full_table(workload):
    cases = [{"name": f"case{n}", "op": ("norm", "softmax")[n % 2], "channels": n + 2} for n in range(12)]
    command = "run", workload(cases), "-b", "numpy", "-c", workload(INSTANT, "c.yaml"), "--rounds", "3"
    brief, full = cli(*command), cli(*command, "-v")
    assert (HINT in brief.stdout, HINT in full.stdout) == (True, False)
    assert "rows ok" in brief.stderr.partition("provisional")[2]
    assert "\ncase11 " not in brief.stderr
    for text in (full.stdout, full.stderr):
        assert all(f"\ncase{n} " in text for n in range(12))
