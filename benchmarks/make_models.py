"""Makes the models that `models` measures, from their weights on Hugging Face.

Usage: python -m benchmarks make_models FOLDER

An `.npz` beside a model holds the inputs on whose values its work depends.
"""

import shutil
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from huggingface_hub import hf_hub_download, snapshot_download
from onnxruntime import quantization
from torch import nn

PIPER = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


class FirstOutput(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: torch.Tensor) -> Any:
        return self.model(x)[0]


class WhisperStep(nn.Module):
    """One step of the decoder. Each layer is given its own keys and values, and those of the encoder."""

    def __init__(self) -> None:
        super().__init__()
        self.whisper = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")

    def forward(self, input_ids: torch.Tensor, *past: torch.Tensor) -> Any:
        own, encoders = transformers.DynamicCache(), transformers.DynamicCache()
        for layer in range(len(past) // 4):
            own.update(*past[4 * layer : 4 * layer + 2], layer)
            encoders.update(*past[4 * layer + 2 : 4 * layer + 4], layer)
        cache = transformers.EncoderDecoderCache(own, encoders)
        states = self.whisper.model.decoder(input_ids, None, torch.zeros(1, 1500, 384), past_key_values=cache)[0]
        return self.whisper.proj_out(states), *(x for each in own.layers for x in (each.keys, each.values))


class Images(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self) -> None:
        self._left = list(np.random.default_rng(0).standard_normal((4, 1, 3, 224, 224), "float32"))

    def get_next(self) -> Any:
        return {"pixel_values": self._left.pop()} if self._left else None


def export(path: Path, model: nn.Module, inputs: dict[str, torch.Tensor]) -> None:
    values = tuple(inputs.values())
    torch.onnx.export(model.eval(), values, path, input_names=list(inputs), external_data=False, verbose=False)


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    shutil.copyfile(hf_hub_download(*PIPER), folder / "piper.onnx")
    scales = np.array([0.667, 1, 0.8], "float32")
    np.savez(folder / "piper.npz", input=rng.integers(14, 60, (1, 50)), input_lengths=[50], scales=scales)
    shutil.copyfile(hf_hub_download(*KOKORO), folder / "kokoro.onnx")
    style = rng.normal(0, 0.1, (1, 256)).astype("float32")
    np.savez(folder / "kokoro.npz", input_ids=rng.integers(43, 69, (1, 16)), style=style, speed=np.ones(1, "float32"))
    snapshot_download(SMOLLM2, local_dir=folder / "smollm2", allow_patterns=["config.json", "*.safetensors"])
    encoders = {
        "dinov2": (transformers.AutoModel, "facebook/dinov2-small", {"pixel_values": torch.zeros(1, 3, 224, 224)}),
        "t5-encoder": (transformers.T5EncoderModel, "google-t5/t5-small", {"input_ids": torch.arange(128)[None]}),
        "wav2vec2": (transformers.AutoModelForCTC, "facebook/wav2vec2-base-960h", {"audio": torch.zeros(1, 32000)}),
    }
    for name, (kind, source, inputs) in encoders.items():
        export(folder / f"{name}.onnx", FirstOutput(kind.from_pretrained(source, attn_implementation="eager")), inputs)
    quantization.quantize_static(
        folder / "dinov2.onnx", folder / "dinov2-int8.onnx", Images(), op_types_to_quantize=["MatMul", "Conv"]
    )
    lengths = {"decoder.key": 32, "decoder.value": 32, "encoder.key": 1500, "encoder.value": 1500}
    past = {f"past.{n}.{name}": torch.zeros(1, 6, each, 64) for n in range(4) for name, each in lengths.items()}
    export(folder / "whisper-decoder.onnx", WhisperStep(), {"input_ids": torch.tensor([[400]])} | past)


if __name__ == "__main__":
    main(Path(sys.argv[1])) if sys.argv[1:] else sys.exit(__doc__)
