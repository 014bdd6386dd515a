"""The reference against `Fraction`, the inputs, and what the judge allows. No driver is needed."""

import ctypes
import ctypes.util
import math
import platform
import struct
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest

from nnbench.backends.compute.opencl.device import OpenCL
from nnbench.kernels.language import OPENCL_C
from nnbench.tools.conform import reference
from nnbench.tools.conform.cases import CONVERSIONS
from nnbench.tools.conform.inputs import CHUNK, Depth, special
from nnbench.tools.conform.judge import Judge
from nnbench.tools.conform.rows import findings
from nnbench.tools.conform.scalars import CHAR, DOUBLE, FLOAT, HALF, INT, LONG, SCALARS, SHORT
from nnbench.tools.conform.traits import Traits, traits_of

LAYOUTS = {"half": ("e", 11, 15), "float": ("f", 24, 127), "double": ("d", 53, 1023)}
"""The code for `struct`, the precision and the largest exponent."""
ROUND = {
    "rte": round,
    "rtz": math.trunc,
    "rtp": math.ceil,
    "rtn": math.floor,
    "rta": lambda x: math.floor(abs(x) + Fraction(1, 2)) * (1 if x > 0 else -1),
}
SHADER = Traits(shader=True, flushes=frozenset((HALF, FLOAT)))


def number(pattern, scalar):
    data = pattern.to_bytes(scalar.bits // 8, "little")
    if scalar.floating:
        return struct.unpack("<" + LAYOUTS[scalar.name][0], data)[0]
    return int.from_bytes(data, "little", signed=scalar.signed)


def as_float(x, to, mode):
    if not x or not math.isfinite(x):
        return float(x)
    _, precision, top = LAYOUTS[to.name]
    exact = Fraction(x)
    exponent = abs(exact.numerator).bit_length() - exact.denominator.bit_length()
    step = Fraction(2) ** (max(exponent, 1 - top) - precision + 1)
    size, largest = abs(ROUND[mode](exact / step) * step), (2 - Fraction(2) ** (1 - precision)) * 2**top
    if size > largest:
        size = largest if mode in ("rtz", "rtn" if x > 0 else "rtp") else math.inf
    return math.copysign(size, x)


@pytest.mark.parametrize("source", SCALARS, ids=lambda each: each.name)
def test_the_reference_agrees_with_fractions(source):
    random = np.random.default_rng(0)
    for to in SCALARS:
        patterns = random.permutation(Depth(3000, False, 0).chunk(source, to, 0))[:250].tolist()
        if source.floating:
            patterns += [sign | each for sign in (0, source.sign) for each in (0, 1, source.infinity, source.sign - 1)]
            edges = [to.bias, to.bias + 1] if to.floating else [-1, to.bits - 1, to.bits, 64]
            near = [source.power(edge) + step for edge in edges if edge <= source.bias for step in (-1, 0, 1)]
            patterns += near + [each | source.sign for each in near]
        else:
            patterns += [0, source.sign - 1, source.sign, 2 * source.sign - 1]
        inputs, numbers = np.array(patterns, source.storage), [number(each, source) for each in patterns]
        for mode in reference.MODES:
            plain = reference.convert(inputs, source, to, mode)
            results = [number(each, to) for each in plain.patterns.tolist()]
            if to.floating:
                assert list(map(repr, results)) == [repr(as_float(x, to, mode)) for x in numbers], (to.name, mode)
                continue
            low = -(2 ** (to.bits - 1)) if to.signed else 0
            high = low + 2**to.bits - 1
            whole = [ROUND[mode](Fraction(x)) if math.isfinite(x) else x for x in numbers]
            assert plain.in_range.tolist() == [low <= x <= high for x in whole], (to.name, mode)
            for x, result in zip(whole, results, strict=True):
                if low <= x <= high or not source.floating:
                    assert result == (x - low) % 2**to.bits + low, (to.name, mode)
            clamped = [number(each, to) for each in reference.convert(inputs, source, to, mode, True)[0].tolist()]
            assert clamped == [0 if math.isnan(x) else min(max(x, low), high) for x in whole], (to.name, mode)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the rounding modes' numbers are x86's")
def test_the_hosts_rounding_mode_changes_nothing():
    libm, tiny = ctypes.CDLL(ctypes.util.find_library("m")), 2.0**-60

    def everything():
        pairs = [(LONG, FLOAT), (DOUBLE, HALF), (FLOAT, INT)]
        inputs = [Depth(1000, False, 0).chunk(*pair, 0) for pair in pairs]
        return [reference.convert(x, *pair, "rte")[0].tobytes() for x, pair in zip(inputs, pairs, strict=True)]

    usual = everything()
    try:
        libm.fesetround(0x800)
        assert 1 + tiny > 1
        assert everything() == usual
    finally:
        libm.fesetround(0)


def test_special_values_have_the_ties_and_edges():
    floats = set(special(FLOAT, CHAR).view(np.float32).tolist())
    assert {0.5, 1.5, 2.5, -127.5, 127.5, 128.0, -128.5, -129.0, 2.0**-149, -math.inf} <= floats
    assert {65504.0, 65520.0, 2.0**-25, 2.0**-14 - 2.0**-25} <= set(special(FLOAT, HALF).view(np.float32).tolist())
    assert {2**60 + 2**36 + 1, -(2**63), 2**63 - 1} <= set(special(LONG, FLOAT).view(np.int64).tolist())


def test_depths():
    usual, full = Depth(CHUNK + 5, False, 1), Depth(0, True, 0)
    assert usual.chunk(SHORT, INT, 0).tolist() == list(range(2**16))
    assert (usual.chunks(SHORT), usual.chunks(INT), full.chunks(LONG), full.chunks(INT) * CHUNK) == (1, 2, 1, 2**32)
    assert np.array_equal(full.chunk(FLOAT, INT, full.chunks(FLOAT) - 1), np.arange(2**32 - CHUNK, 2**32))
    last = usual.chunk(FLOAT, INT, 1).tolist()
    assert len(last) == 5
    assert last == usual.chunk(FLOAT, INT, 1).tolist() != Depth(CHUNK + 5, False, 2).chunk(FLOAT, INT, 1).tolist()
    drawn = Depth(10_000, False, 0).chunk(DOUBLE, CHAR, 0)[-10_000:].view(np.float64)
    assert ((abs(drawn) > 0.25) & (abs(drawn) < 128)).mean() > 0.5


def judged(case, inputs, results, traits=None):
    conversion = CONVERSIONS[case]

    def patterns(values, scalar):
        return np.array(values, f"{'float' if scalar.floating else 'int'}{scalar.bits}").view(scalar.storage)

    judge = Judge(conversion, traits or Traits(), patterns(inputs, conversion.source))
    return findings(conversion, judge.tally(patterns(results, conversion.to)))


def test_undefined_results_are_left_out_and_wrapping_is_not():
    row = judged("char_rte_float", [127.49, 127.5, -128.5, math.nan, 2.5], [127, 9, -128, 9, 3])
    assert (row["inputs"], row["undefined"], row["mismatches"]) == (3, 2, 1)
    assert (row["first_bad_input"], row["expected"], row["actual"]) == ("0x40200000", "0x02", "0x03")
    assert row["message"] == "2.5 gave 3, not 2"
    assert judged("char_int", [128, 257], [127, 1])["message"] == "128 gave 127, not -128"


def test_nans():
    row = judged("int_sat_float", [math.nan, -math.nan, math.inf], [0, -(2**31), 2**31 - 1])
    assert (row["mismatches"], row["nan_inputs"], row["nan_mismatches"], row["nan_actual"]) == (0, 2, 1, "0x80000000")
    assert judged("float_double", [math.nan] * 2, [-math.nan, math.inf])["mismatches"] == 1


def test_flushing_is_allowed_only_where_the_device_says_so():
    flushing, tiny = Traits(flushes=frozenset((FLOAT, HALF))), 2.0**-130
    for case, x, zero in (("float_double", tiny, -0.0), ("double_float", tiny, 0), ("int_rtp_float", tiny, 0)):
        assert judged(case, [x], [zero])["mismatches"] == 1
        row = judged(case, [x], [zero], flushing)
        assert (row["mismatches"], row["denormals"]) == (0, "flushed")
    assert judged("float_double", [2.0**-126, tiny, -0.0], [0, 2 * tiny, 0], flushing)["mismatches"] == 3
    assert judged("half_float", [2.0**-20], [0], flushing)["mismatches"] == 0
    assert judged("vstore_half_rtp_float", [2.0**-20, tiny], [0, 0], flushing)["mismatches"] == 1
    assert judged("vload_half", [2.0**-20], [0], flushing)["mismatches"] == 1


def opencl_traits(extensions, profile, config, ftz=False):
    native = SimpleNamespace(extensions=extensions, profile=profile, single_fp_config=config, half_fp_config=config)
    device = object.__new__(OpenCL)
    device.limits, device.native = SimpleNamespace(language=OPENCL_C), native
    return traits_of(device, ftz)


def test_what_a_device_lacks():
    denormals, nearest, toward_zero = 1, 4, 8
    small = opencl_traits("cl_khr_icd", "EMBEDDED_PROFILE", toward_zero)
    names = ("int_long", "vstore_half_double", "half_int", "vload_half", "int_float")
    lacking = [small.missing(CONVERSIONS[name]).removeprefix("the device lacks ") for name in names]
    assert lacking == ["cles_khr_int64", "cl_khr_fp64", "cl_khr_fp16", "", ""]
    assert (small.flushes, small.truncates) == ({HALF, FLOAT}, {FLOAT})
    full = "cl_khr_fp16 cl_khr_fp64", "FULL_PROFILE", denormals | nearest
    assert opencl_traits(*full) == Traits()
    assert opencl_traits(*full, ftz=True).flushes == {HALF, FLOAT, DOUBLE}


def test_an_embedded_device_may_round_toward_zero():
    truncating = Traits(truncates=frozenset((FLOAT,)))
    assert judged("float_int", [2**24 + 3], [2**24 + 2], truncating)["mismatches"] == 0
    assert judged("float_rte_int", [2**24 + 3], [2**24 + 2], truncating)["mismatches"] == 1


@pytest.mark.parametrize("mode", [*reference.MODES, "mixed"])
def test_a_shaders_rounding_and_denormals_are_observed(mode):
    conversion, inputs = CONVERSIONS["half_float"], special(FLOAT, HALF)
    results = reference.convert(inputs, FLOAT, HALF, mode.replace("mixed", "rtp")).patterns
    if mode == "mixed":
        results[::2] = reference.convert(inputs, FLOAT, HALF, "rtn").patterns[::2]
    judge = Judge(conversion, SHADER, inputs)
    flushed = np.where(FLOAT.unsigned(inputs) < FLOAT.power(-14), results & 0x8000, results)
    for actual, denormals in ((results, "kept"), (flushed, "flushed")):
        row = findings(conversion, judge.tally(actual))
        assert (row["mismatches"], row["rounding"], row["denormals"]) == (0, mode, denormals)


def test_what_a_shader_may_and_may_not_do():
    row = judged("half_float", [-0.0, math.inf, math.nan], [0, 65504, 1], SHADER)
    assert row["mismatches"] == 0
    assert row["message"].count(": 1") == 3
    assert judged("half_float", [2049, 2048, 1], [2052, 2050, 0], SHADER)["mismatches"] == 3
    assert judged("int_rte_float", [2.5], [3], SHADER)["mismatches"] == 1
    assert judged("uint_float", [-0.5], [7], SHADER)["undefined"] == 1


def test_tallies_keep_the_earliest_miss_in_any_order():
    inputs = np.array([1, 2], np.uint32)
    early = Judge(CONVERSIONS["int_int"], Traits(), inputs, 3).tally(np.array([1, 0], np.uint32))
    late = Judge(CONVERSIONS["int_int"], Traits(), inputs, 4).tally(np.array([0, 0], np.uint32))
    assert early + late == late + early
    assert ((late + early).first.input, (late + early).counts["mismatches"]) == (2, 3)
