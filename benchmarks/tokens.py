"""Sets a Qwen3 model's decoded tokens a second beside transformers' own `generate`, and repeats its energy.

Usage: python -m benchmarks tokens cpu|gpu

The model has the sizes of Qwen3-0.6B, and random weights.
"""

import json
import statistics
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
import transformers

import nnbench

DEPTH, STEPS, TURNS = 128, 32, 3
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
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "config.json").write_text(json.dumps(QWEN3))
        model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.from_pretrained(folder))
        model = model.to("cuda" if kind == "gpu" else "cpu").eval()
        options: dict[str, Any] = {"backend": f"torch:{kind}", "variant": "builtin", "only": "whole model", "rounds": 1}
        print("| status | generate, tokens/s | nnbench | ratio | energy, J |\n|---|---|---|---|---|")
        for _ in range(TURNS):
            row = nnbench.run(folder, dim={"sequence": 1, "past": DEPTH}, energy=True, **options).iloc[0]
            ours, theirs = row["tokens_per_s"], generated_per_second(model)
            print(f"| {row['status']} | {theirs:.3g} | {ours:.3g} | {ours / theirs:.2f} | {row['energy_j']:.3g} |")


if __name__ == "__main__":
    main(sys.argv[1]) if sys.argv[1:] in (["cpu"], ["gpu"]) else sys.exit(__doc__)
