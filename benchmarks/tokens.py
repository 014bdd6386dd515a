"""Sets a Qwen3 model's decoded tokens a second beside transformers' own `generate`, and repeats its energy.

Usage: python -m benchmarks tokens cpu|gpu

The model has the sizes of Qwen3-0.6B, and random weights.
"""

import math
import statistics
import sys
import tempfile
import time
from itertools import pairwise
from typing import Any

import torch
import transformers

from nnbench.keywords import Logged, job_of
from nnbench.runner.rounds import Rounds

DEPTH, STEPS = 128, 32
QWEN3 = {
    "model_type": "qwen3",
    "dtype": "bfloat16",
    "hidden_size": 1024,
    "intermediate_size": 3072,
    "num_hidden_layers": 28,
    "num_attention_heads": 16,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "vocab_size": 151936,
    "tie_word_embeddings": True,
}


class Stamps(list[float]):
    """As `generate`'s streamer, it notes when each token came."""

    def put(self, tokens: torch.Tensor) -> None:
        self.append(time.perf_counter())

    def end(self) -> None:
        pass


def generated_per_second(model: Any) -> float:
    """The steps lie on both sides of the depth that nnbench is given."""
    prompt, stamps = torch.arange(DEPTH - STEPS // 2, device=model.device)[None], Stamps()
    model.generate(prompt, max_new_tokens=STEPS + 1, do_sample=False, streamer=stamps)
    return 1 / statistics.median(later - earlier for earlier, later in pairwise(stamps[1:]))


def main(kind: str) -> None:
    """`generate` runs after each of nnbench's rounds, while that has no process at work."""
    with tempfile.TemporaryDirectory() as folder:
        with torch.device("cuda" if kind == "gpu" else "cpu"):
            model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(**QWEN3)).eval()
        model.save_pretrained(folder)
        generated_per_second(model)
        options = {"backend": f"torch:{kind}", "variant": "builtin", "only": "whole model", "energy": True}
        job = job_of("run", folder, {}, {}, (), options | {"dim": {"sequence": 1, "past": DEPTH}}, None)
        print("| status | generate, tokens/s | nnbench | ratio | energy, J |\n|---|---|---|---|---|", flush=True)
        for trial in Rounds(job, job.targets(print), Logged()).trials():
            if not (samples := trial.record.samples):
                sys.exit(f"{trial.record.status}: {trial.record.message}")
            ours, theirs = 1e6 / statistics.median(samples.times_us), generated_per_second(model)
            cells = theirs, ours, ours / theirs, samples.readings.get("energy_j", math.nan)
            print(f"| {trial.record.status} |", *(f"{each:.3g} |" for each in cells), flush=True)


if __name__ == "__main__":
    main(sys.argv[1]) if sys.argv[1:] in (["cpu"], ["gpu"]) else sys.exit(__doc__)
