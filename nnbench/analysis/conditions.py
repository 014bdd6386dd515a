"""What differs between two rows of one case besides their results, and so may explain a change."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

KEYS = (
    *("label", "host", "backend", "device", "driver", "nnbench_version", "config", "threads", "seed", "cache", "timer"),
    *("tolerance", "count", "implementation", "variant", "settings", "tuned", "kernel_hash", "math", "result_warnings"),
    *("input_limit", "cores", "case_id"),
)


def differences(old: pd.DataFrame, new: pd.DataFrame) -> tuple[list[str], dict[str, list[str]]]:
    """For each pair the names of the conditions that differ, and for each of those its distinct changes."""
    names, values = np.full(len(new), "", dtype=object), {}
    for key, pairs, changes in _differing(old, new):
        names[pairs] += f" {key}"
        values[key] = list(dict.fromkeys(changes))
    return [each.strip() for each in names], values


def incomparable(old: pd.DataFrame, new: pd.DataFrame) -> list[str]:
    """For each pair, the conditions that differ and so could hide a slower or a worse result."""
    timed = old["median_us"].notna() & new["median_us"].notna()
    matters = {
        "math": new["status"] == "ok",
        "tolerance": new["tolerance"].str.contains("atol="),  # a derived one follows the algorithm
        "cache": timed,
        "threads": timed & (new["device_kind"] != "gpu"),
        "timer": timed & (old["backend"] == new["backend"]),
    }
    names = np.full(len(new), "", dtype=object)
    for key, pairs, _ in _differing(old, new, matters):
        names[pairs] += np.where(matters[key].to_numpy()[pairs], f" {key}", "").astype(object)
    return [each.strip() for each in names]


def described(old: pd.DataFrame, new: pd.DataFrame) -> list[str]:
    """For each pair, such as `label: 1f0c -> 9b2e; driver: 580.1 -> 580.2`."""
    texts = [list[str]() for _ in range(len(new))]
    for key, pairs, changes in _differing(old, new):
        for pair, change in zip(pairs, changes, strict=True):
            texts[pair].append(f"{key}: {change}")
    return ["; ".join(each) for each in texts]


def _differing(
    old: pd.DataFrame, new: pd.DataFrame, keys: Iterable[str] = KEYS
) -> Iterator[tuple[str, list[int], list[str]]]:
    for key in keys:
        a, b = old[key].to_numpy(), new[key].to_numpy()
        if key in ("result_warnings", "label"):
            a, b = (np.where((side[key] == "") & (side["status"] == "ok"), "none", side[key]) for side in (old, new))
        if key == "input_limit":
            a, b = np.nan_to_num(a, nan=np.inf), np.nan_to_num(b, nan=np.inf)
        differs = np.flatnonzero(a != b)
        for side in (a, b):  # a failed row has no timer, and that is no news
            differs = differs[pd.notna(side[differs]) & (side[differs].astype(object) != "")]
        if len(differs):
            sides = zip(a[differs].tolist(), b[differs].tolist(), strict=True)
            yield key, differs.tolist(), [f"{_spelt(key, was)} -> {_spelt(key, now)}" for was, now in sides]


def _spelt(key: str, value: object) -> str:
    if key == "input_limit":
        return "none" if value == np.inf else f"{value:g}"
    return str(bool(value)).lower() if key == "tuned" else f"{value:.0f}" if isinstance(value, float) else str(value)
