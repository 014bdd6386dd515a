"""Compares a GGUF model's tokens per second with llama-bench's on the same build, in turns.

Usage: python -m benchmarks llama_bench MODEL.gguf LLAMA_CPP_FOLDER [DEVICE]
"""

import json
import statistics
import subprocess
import sys
from pathlib import Path

import nnbench

TURNS, PROMPT, DEPTH, GENERATED = 3, 64, 32, 16
STEPS = {
    "reading a prompt": ({"sequence": PROMPT}, ["-p", str(PROMPT), "-n", "0"]),
    # llama-bench's cache grows as it generates, so nnbench takes the depth that it has on average.
    "decoding": ({"sequence": 1, "past": DEPTH + GENERATED // 2}, ["-p", "0", "-n", str(GENERATED), "-d", str(DEPTH)]),
}

model, root, device = sys.argv[1], Path(sys.argv[2]), (sys.argv[3:] or ["ggml:0"])[0]
for step, (dims, flags) in STEPS.items():
    ours, theirs = [], []
    for _ in range(TURNS):
        row = nnbench.run(model, dim=dims, backend=device, ggml_root=root, only="whole model", rounds=1).iloc[0]
        ours.append(row["tokens_per_s"])
        # llama.cpp's default is flash attention, and llama-bench's is not.
        command = [str(root / "bin/llama-bench"), "-m", model, "-t", str(row["threads"]), "-fa", "1", "-r", "3", *flags]
        (result,) = json.loads(subprocess.run([*command, "-o", "json"], capture_output=True, check=True).stdout)
        theirs.append(statistics.median(result["samples_ts"]))
    own, peer = statistics.median(ours), statistics.median(theirs)
    print(f"{step}: {row['status']}, {own:.2f} tokens/s, llama-bench {peer:.2f}, ratio {own / peer:.3f}")
