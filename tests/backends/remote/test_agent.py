"""The agent itself: its messages, its builds for each platform, and the addresses that name a device."""

import os
import random
import shutil
import struct
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from boards import script
from shapes import variant_cases
from support import INSTANT, ROOT, cases_of, cli, failures, missing, newer_mesa

import nnbench
from nnbench.backends.remote.devices.base import NATIVE
from nnbench.backends.remote.devices.vulkan import RemotePhysicalDeviceQueries
from nnbench.backends.remote.transport import startup, toolchain, wire
from nnbench.backends.remote.transport.connection import Agent
from nnbench.backends.remote.transport.toolchain import Platform
from nnbench.measure.meters.clock import ClockMeter
from nnbench.options import Config
from nnbench.support import address
from nnbench.support.device import Device
from nnbench.support.errors import InputError, Unavailable, Unsupported

slow = pytest.mark.slow
APIS = ["opencl", "vulkan", "gles"]
ARM_DRIVERS = {"aarch64": ROOT / ".venv/arm/drivers", "arm": ROOT / ".venv/arm/drivers-32"}
CORTEX_A72 = "processor: 0\nFeatures: half neon vfpv4 idiva idivt\nCPU implementer: 0x41\nCPU part: 0xd08\n"
TEXT_MODE_ADB = r"""
import os, subprocess, sys, threading
environment = os.environ | {"XDG_CACHE_HOME": os.path.abspath("home")}
shell = subprocess.Popen(sys.argv[-1], shell=True, stdin=-1, stdout=-1, bufsize=0, env=environment)

def send():
    while data := os.read(0, 2**16):
        shell.stdin.write(data.partition(b"\x1a")[0].replace(b"\r\n", b"\n"))
        if b"\x1a" in data:
            break
    shell.stdin.close()

threading.Thread(target=send, daemon=True).start()
while data := shell.stdout.read(2**16):
    sys.stdout.buffer.write(data.replace(b"\n", b"\r\n")), sys.stdout.flush()
"""
PIXELS_OPENCL = """
#include <dlfcn.h>
static void* real;
void enableOpenCL(void) { real = dlopen(REAL, RTLD_NOW); }
void* loadOpenCLPointer(const char* name) { return real ? dlsym(real, name) : 0; }
"""


@pytest.mark.parametrize(
    ("url", "command"),
    [
        ("ssh://pi", "-- pi"),
        (" SSH://me@Pi.local:2222/ ", "-l me -p 2222 -- Pi.local"),
        ("ssh://[fe80::1%eth0]:22", "-p 22 -- fe80::1%eth0"),
        ("adb://", "adb shell -T"),
        ("adb://192.168.1.9:5555", "adb -s 192.168.1.9:5555 shell -T"),
        ("adb://adb-R5CT._adb-tls-connect._tcp", "adb -s adb-R5CT._adb-tls-connect._tcp shell -T"),
    ],
)
def test_an_address_becomes_a_command(url, command):
    assert " ".join(address.parse(url).command("true")).endswith(f"{command} exec sh -c true")


@pytest.mark.parametrize(
    ("url", "fault"),
    [
        ("pi.local", "expected ssh://"),
        ("http://pi", "expected ssh://"),
        ("ssh://", "expected ssh://"),
        ("ssh://pi/home", "expected ssh://"),
        ("ssh://pi:http", "[Pp]ort"),
        ("ssh://me:secret@pi", "set up a key"),
        ("ssh://-oProxyCommand=x", "cannot be the name"),
        ("ssh://a$(b)", "cannot be the name"),
        ("ssh://a%3Bb@pi", "cannot be the name"),
        ("adb://-d", "cannot be the name"),
        ("qemu://mips", "one of aarch64"),
        ("local://pi", "takes no name"),
    ],
)
def test_a_bad_address_is_refused(url, fault):
    with pytest.raises(InputError, match=f"^--remote: .*{fault}"):
        cases_of("matmul", remote=url)


@pytest.mark.parametrize(
    ("flags", "fault"),
    [
        ({"remote": "adb://", "sanitize": True}, "--sanitize does not work on a remote device"),
        ({"remote": "adb://", "cluster": "tcp://a:1"}, "--cluster does not work on a remote device"),
        ({"cool_to": 40}, "--cool-to is for a remote device"),
        ({"remote": "adb://", "device_env": "A=1\nB=2"}, "NAME=VALUE on one line"),
        ({"remote": "adb://", "device_env": "A[$(x)]=1"}, "NAME=VALUE"),
    ],
)
def test_options_that_do_not_fit_are_refused(flags, fault):
    with pytest.raises(InputError, match=fault):
        cases_of("matmul", **flags)


def test_a_dry_run_reaches_no_device():
    assert cli("run", "matmul", "--remote", "adb://", "--dry-run", env={"PATH": ""}).returncode == 0


@slow
def test_a_backend_of_this_machine_is_refused_for_another():
    with pytest.raises(InputError, match="numpy is not available: it runs only on this machine; with --remote"):
        nnbench.run("matmul", remote="local://", backend="numpy")


def test_a_reply_is_bounded_and_checked():
    good = wire.request(0, 7, 1.5, "text")[4:]
    reply = wire.AgentReply(good)
    assert (reply.integer(), reply.real(), reply.text(), bool(reply)) == (7, 1.5, "text", False)
    with pytest.raises(Unsupported, match="no room"):
        wire.AgentReply(wire.request(1, "no room")[4:])
    damaged = [good[:cut] for cut in range(len(good))]
    damaged += [wire.request(*each)[4:] for each in [(9, "x"), (0, 7, float("nan"), ""), (0, "7"), (0, 8, 1.5, "")]]

    def read(message):
        reply = wire.AgentReply(message)
        return reply.integer(0, 7), reply.real(), reply.text()

    for message in (*damaged, good[:-9] + b"\xff\xff\xff\xfftext\0"):
        with pytest.raises(wire.Malformed):
            read(message)


@slow
def test_a_device_that_claims_a_huge_reply_is_not_believed(monkeypatch):
    liar = b"#!/bin/sh\nprintf '\\377\\377\\377\\377'; cat > /dev/null"
    monkeypatch.setattr(startup, "build", lambda *_: liar)
    monkeypatch.setenv("XDG_CACHE_HOME", os.getcwd())
    with Agent("local://", NATIVE) as agent, pytest.raises(wire.Malformed, match="claims 4,294,967,295 bytes"):
        agent.call("describe")


@slow
def test_buffers_hold_what_was_written_across_parts():
    rng, size = np.random.default_rng(0), 2 * wire.PART_BYTES + 5
    with Agent("local://", NATIVE) as agent:
        buffer, expected = agent.allocate(size), np.zeros(size, np.uint8)
        agent.write(buffer, 0, expected)
        for turn in range(8):
            start, end = sorted(rng.integers(0, size + 1, 2)) if turn else (0, size)
            expected[start:end] = rng.integers(0, 256, end - start if turn % 2 == 0 else 1, np.uint8)
            agent.write(buffer, int(start), expected[start:end])
        assert np.array_equal(agent.read(buffer, 0, size), expected)
        with pytest.raises(Unsupported, match="no room"):
            agent.allocate(2**62)


@pytest.mark.parametrize("seed", range(20))
def test_escaped_bytes_come_back_however_they_are_split(seed):
    rng = random.Random(seed)
    data = bytes(rng.choices(b"\xdb\x9b\n\r\x1aJMZ\0", k=200))
    sent, back, held = wire.escaped(data), b"", b""
    assert not set(sent) & set(b"\n\r\x1a")
    while sent:
        size = rng.randint(1, 5)
        (more, held), sent = wire.unescaped(held + sent[:size]), sent[size:]
        back += more
    assert back == data


@slow
def test_the_push_and_the_protocol_survive_adbs_text_mode(monkeypatch):
    """This adb treats its pipes as Windows' C library does."""
    Path("adb.py").write_text(TEXT_MODE_ADB)
    script(Path("adb"), f'exec {sys.executable} {Path.cwd()}/adb.py "$@"')
    monkeypatch.setenv("PATH", os.getcwd(), prepend=os.pathsep)
    data = np.random.default_rng(0).integers(0, 256, 300_000, np.uint8)
    with Agent("adb://", NATIVE) as agent:
        agent.write(buffer := agent.allocate(data.size), 0, data)
        assert (agent.read(buffer, 0, data.size) == data).all()
    assert len(list(Path("home/nnbench/device").glob("agent-*"))) == 1


@slow
def test_a_pixels_opencl_is_switched_on_and_asked_for_its_functions(pocl):
    Path("lib").mkdir()
    real = subprocess.run(["cc", "-print-file-name=libOpenCL.so"], capture_output=True, text=True).stdout.strip()
    command = ["cc", "-shared", "-fPIC", f'-DREAL="{real}"', "-xc", "-", "-o", "lib/libOpenCL.so.1"]
    subprocess.run(command, input=PIXELS_OPENCL, text=True, check=True)
    options = {"remote": "local://", "device_env": {"LD_LIBRARY_PATH": Path("lib").resolve()}, "check_only": True}
    assert failures(nnbench.run("matmul", set=dict.fromkeys("mnk", 8), backend="opencl", **options)) == []


@slow
def test_the_agent_is_clean_under_sanitizers_and_validation(sanitized, require, validation, workload, sampled):
    only = sampled(dict.fromkeys(case.name.split()[0] for case in cases_of("edge-cases")), 4)[::4]
    options = {"remote": "local://", "config": workload(INSTANT.replace("rounds: 2", "rounds: 1"), "c.yaml")}
    assert failures(nnbench.run("edge-cases", only=only, backend=list(map(require, APIS)), **options)) == []
    layers = [f"--device-env={name}={value}" for name, value in (validation | {"VK_LOADER_DEBUG": "layer"}).items()]
    sizes = ["-ssteps=3", "-sinput_size=4", "-shidden_size=4", "--cache=cold", "-cc.yaml", "--rounds=2"]
    done = cli("run", "lstm", *sizes, "-b", "vulkan", "--remote=local://", "-v", *layers)
    assert done.returncode == 0
    assert "VK_LAYER_KHRONOS_validation" in done.stderr
    assert "VUID" not in done.stderr
    assert "SYNC-HAZARD" not in done.stderr


@slow
def test_malformed_requests_end_the_agent_cleanly(sanitized, sampled):
    Path("agent").write_bytes(toolchain.build(NATIVE, Platform(os.uname().machine)))
    Path("agent").chmod(0o755)
    Path("folder").mkdir()
    sound = [
        *[("allocate", 64, 8), ("write", 0, 4, b"abcd"), ("fill", 0, 8, 56, 1), ("read", 0, 0, 64), ("evict", 0)],
        *[("describe",), ("property", "a"), ("read files", 1, "/proc/version"), ("set variable", "A", "b", 1)],
        *[("append to file", "f", b"xy"), ("file size", 0, "f"), ("read file", "f", 1, 1), ("folders",)],
        *[("remove file", "f"), ("touch", 0), ("release", 1, 0)],
    ]
    too_soon = [("launch", 0, 1, 1, 0), ("release kernels", 1, 0), ("opencl open", 0), ("opencl device info", 0, 1)]
    too_soon += [("opencl compile", "k", 0, "", ""), ("gles open", 0), ("gles limit", 1, -1), ("gles compile", "")]
    too_soon += [
        ("vulkan describe", 0),
        ("vulkan open", 0, 0, 0, 0, 0),
        ("vulkan compile", 1, 0, b""),
        ("execute", "e", 0),
    ]
    too_soon += [("append to file", "../f", b""), ("read", 5, 0, 1), ("nothing",)]
    too_soon += [("append to file", name, b"") for name in ("/f", "a/../../f", "a/..", "")]
    too_soon += [("onnxruntime load", "m"), ("litert load", "m"), ("run sessions", 0, 1, 1, 0), ("litert allocate", 0)]

    def answers(data):
        done = subprocess.run(["./agent", "folder", "20", "0"], input=data, capture_output=True, timeout=60)
        assert done.returncode in (0, 70), data
        assert list(Path("folder").iterdir()) == []
        return done

    assert answers(b"".join(wire.request(*each) for each in sound)).returncode == 0
    for each in too_soon:
        assert b"malformed request" in answers(wire.request(*each)).stdout, each
    assert b"longer than" in answers(struct.pack("<I", 2**32 - 1)).stdout

    rng, refused = random.Random(0), 0
    odd = [-1, 0, 1, 63, 65, 2**31, 2**32, 2**63 - 1, -(2**63), 0.5, "", "x" * 300, b"a\0b"]
    for turn in (turns := sampled(range(600), 6)):
        messages, at = [list(each) for each in sound], rng.randrange(len(sound))
        if turn % 4 < 2:
            messages[at][rng.randrange(len(messages[at]))] = rng.choice(odd)
        encoded = [bytearray(wire.request(*each)) for each in messages]
        if turn % 4 >= 2:
            encoded[at][rng.randrange(len(encoded[at]))] = rng.randrange(256)
        refused += answers(b"".join(encoded)).returncode == 70
    assert refused > len(turns) / 2


@slow
@pytest.mark.parametrize("name", ["opencl", "gles"])
def test_a_gpus_queue_is_held_through_the_agent(name, require, workload, monkeypatch):
    Path("sitecustomize.py").write_text(
        "from nnbench.backends.compute.opencl import traits\n"
        "traits.quirks.is_software, traits.kind = lambda name: False, lambda native: 'gpu'\n"
    )
    monkeypatch.setenv("PYTHONPATH", os.getcwd(), prepend=os.pathsep)
    options = {"backend": require(name), "config": workload(INSTANT, "c.yaml"), "set": dict.fromkeys("mnk", 32)}
    (row,) = nnbench.run("matmul", remote="local://", **options).fillna({"warnings": ""}).itertuples()
    assert (row.status, row.device_kind) == ("ok", "gpu")
    assert ("unheld" in row.warnings) == (name == "gles")  # llvmpipe blocks as it submits


@slow
def test_a_remote_device_has_the_limits_that_it_has_locally(require, workload):
    env = newer_mesa(required=False)
    Path("limits.py").write_text(
        "import sys\n"
        "from nnbench.options import Config\n"
        "from nnbench.runner.workers.service import Service\n"
        "service, config = Service(print), Config(remote=sys.argv[2], threads=2)\n"
        "devices = [each for each in service.devices(sys.argv[1], config) if '3.0-rc' not in each.driver]\n"
        "service.open(devices[0], config)\n"
        "print(devices[0].name, devices[0].driver, service.limits())\n"
    )
    for name in map(require, APIS):
        here, there = (
            subprocess.check_output([sys.executable, "limits.py", name, url], env=os.environ | env, text=True)
            for url in ("", "local://")
        )
        assert there == here
    if env:
        cases = workload(variant_cases("cores", ["matrix_cores"], each=1)[:3])
        done = cli(
            "run", cases, "-b", "vulkan", "--variant", "matrix_cores", "--check-only", "--remote=local://", env=env
        )
        assert done.returncode == 0


@slow
@pytest.mark.parametrize("architecture", toolchain.ARCHITECTURES)
def test_the_agent_builds_for_each_architecture(architecture):
    assert toolchain.architecture_of(toolchain.build(NATIVE, Platform(architecture))) == architecture


def emulated_mesa(architecture, monkeypatch):
    """Returns the variables with which an agent under qemu finds Mesa's drivers."""
    if not ((root := ARM_DRIVERS[architecture]).exists() and shutil.which(f"qemu-{architecture}")):
        missing(f"qemu-user and Mesa for {architecture}, which scripts/test installs")
    variables = {"VK_ICD_FILENAMES": next(root.glob("usr/share/vulkan/icd.d/lvp_icd.*.json"))}
    if architecture == "arm":
        # llvmpipe's 32-bit code calls libgcc without loading it, and rounds wrongly unless it knows the processor.
        variables["QEMU_SET_ENV"] = "LD_PRELOAD=libgcc_s.so.1"
        (root / "proc").mkdir(exist_ok=True)
        (root / "proc/cpuinfo").write_text(CORTEX_A72)
    monkeypatch.setenv("QEMU_LD_PREFIX", str(root))
    return variables


@slow
@pytest.mark.parametrize("architecture", ARM_DRIVERS)
def test_an_arm_agent_runs_under_qemu_and_its_times_are_marked(architecture, workload, monkeypatch, sampled):
    variables = emulated_mesa(architecture, monkeypatch)
    cases = [{"op": "softmax", "channels": 9}, {"op": "matmul", "m": 5, "n": 7, "k": 3, "dtype": "int8"}]
    options = {"config": workload(INSTANT.replace("rounds: 2", "rounds: 1"), "c.yaml"), "device_env": variables}
    backends = sampled(["vulkan", "gles"], 2)
    frame = nnbench.run(workload(cases), remote=f"qemu://{architecture}", backend=backends, **options)
    assert failures(frame) == []
    assert frame["warnings"].str.contains("emulated").all()
    assert frame["host"].str.endswith(f"-emulated-{architecture}").all()


@slow
@pytest.mark.parametrize("architecture", ARM_DRIVERS)
def test_vulkans_timer_is_read_right_on_arm(architecture, monkeypatch):
    """`timestampPeriod` follows a `size_t`, so it lies at byte 712 on 32 bits, and at 720 on 64."""
    variables = [f"{name}={value}" for name, value in emulated_mesa(architecture, monkeypatch).items()]
    with Agent(f"qemu://{architecture}", NATIVE, variables) as agent:
        assert agent.call("vulkan devices").integer() == 1
        assert RemotePhysicalDeviceQueries(agent, 0).properties.limits.timestampPeriod == 1


def test_a_missing_compiler_is_one_line_that_says_how_to_get_it(monkeypatch):
    for name in ("CC", "ANDROID_HOME", "ANDROID_NDK_HOME", "ANDROID_NDK_ROOT", "ANDROID_NDK"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(Unavailable, match=r"^building for Android on arm needs Android's NDK; .* ANDROID_NDK_HOME"):
        toolchain.build(NATIVE, Platform("arm", android=True))
    monkeypatch.setenv("CC", "cc")
    with pytest.raises(Unavailable, match=r"^cc does not build for Linux on arm; set CC"):
        toolchain.build(NATIVE, Platform("arm"))
    monkeypatch.delenv("CC")
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(toolchain.importlib.util, "find_spec", lambda _: None)
    with pytest.raises(Unavailable, match=r"^no C compiler for Linux on aarch64; run `pip install ziglang`"):
        toolchain.build(NATIVE, Platform("aarch64"))


def test_android_is_built_for_with_the_newest_ndk(monkeypatch):
    for version in ("9.0.1", "27.2.1"):
        (folder := Path(f"sdk/ndk/{version}/toolchains/llvm/prebuilt/linux-x86_64/bin")).mkdir(parents=True)
        script(folder / "clang", f'echo "error: {version} $1" >&2; exit 1')
    for name in ("ANDROID_NDK_HOME", "ANDROID_NDK_ROOT", "ANDROID_NDK"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("ANDROID_HOME", str(Path("sdk").resolve()))
    with pytest.raises(Unavailable, match=r"error: 27\.2\.1 --target=aarch64-linux-android28"):
        toolchain.build(NATIVE, Platform("aarch64", android=True))


@pytest.mark.parametrize(
    ("kind", "files", "mhz", "throttled"),
    [
        ("cpu", {"/sys/devices/system/cpu/cpufreq/policy4/scaling_cur_freq": "2419200"}, 2419.2, False),
        ("gpu", {"/sys/class/kgsl/kgsl-3d0/gpuclk": "680000000"}, 680, False),
        ("gpu", {"/sys/class/devfreq/fb000000.gpu/cur_freq": "nonsense"}, None, False),
        ("cpu", {"/sys/devices/platform/soc/soc:firmware/get_throttled": "50005"}, None, True),
        ("cpu", {"/sys/devices/platform/soc/soc:firmware/get_throttled": "50000"}, None, False),  # some time ago
    ],
)
def test_clocks_are_read_where_each_chip_shows_them(kind, files, mhz, throttled):
    def read(*patterns):
        return {path: text for path, text in files.items() if any(map(Path(path).match, patterns))}

    meter = ClockMeter(Device("opencl", 0, "", kind, ""), SimpleNamespace(read_files=read), Config())
    meter.before(None, None)
    meter.during()
    assert meter.after() == (mhz, throttled)
