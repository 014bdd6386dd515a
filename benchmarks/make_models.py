"""Makes the ONNX models that `models` measures.

Usage: python -m benchmarks make_models FOLDER

It needs `pip install transformers timm onnxscript`, and downloads MiniLM from Hugging Face. The others have random
weights, which take as long as trained ones.
"""

import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import timm
import torch
import transformers
from huggingface_hub import hf_hub_download
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from torch import nn

MINILM = "Xenova/all-MiniLM-L6-v2"


class UNet(nn.Module):
    def __init__(self, widths: tuple[int, ...] = (16, 32, 64, 128, 256)) -> None:
        super().__init__()
        rising = list(zip(widths[:0:-1], widths[-2::-1], strict=True))
        self.down = nn.ModuleList(map(self.block, (3, *widths), widths))
        self.widen = nn.ModuleList(nn.ConvTranspose2d(wide, narrow, 2, 2) for wide, narrow in rising)
        self.up = nn.ModuleList(self.block(wide, narrow) for wide, narrow in rising)
        self.head = nn.Conv2d(widths[0], 2, 1)

    @staticmethod
    def block(inputs: int, outputs: int) -> nn.Module:
        pairs = ((nn.Conv2d(each, outputs, 3, padding=1), nn.BatchNorm2d(outputs)) for each in (inputs, outputs))
        return nn.Sequential(*(layer for pair in pairs for layer in (*pair, nn.ReLU())))

    def forward(self, x: torch.Tensor) -> Any:
        skipped: list[torch.Tensor] = []
        for block in self.down:
            skipped.append(x := block(nn.functional.max_pool2d(x, 2) if skipped else x))
        for widen, block, skip in zip(self.widen, self.up, skipped[-2::-1], strict=True):
            x = block(torch.cat([skip, widen(x)], 1))
        return self.head(x)


class Logits(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gpt2 = transformers.GPT2LMHeadModel(transformers.GPT2Config())

    def forward(self, input_ids: torch.Tensor) -> Any:
        return self.gpt2(input_ids, use_cache=False).logits


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, file in (("minilm", "model"), ("minilm-int8", "model_quantized")):
        shutil.copyfile(hf_hub_download(MINILM, f"onnx/{file}.onnx"), folder / f"{name}.onnx")
    quantiser = MatMulNBitsQuantizer(str(folder / "minilm.onnx"), block_size=32, is_symmetric=True)
    quantiser.process()
    quantiser.model.save_model_to_file(str(folder / "minilm-int4.onnx"))
    image = torch.randn(1, 3, 224, 224)
    models: dict[str, tuple[Callable[[], nn.Module], torch.Tensor]] = {
        "mobilenet-v3": (lambda: timm.create_model("mobilenetv3_large_100"), image),
        "efficientnet": (lambda: timm.create_model("efficientnet_b0"), image),
        "unet": (UNet, image),
        "vit": (lambda: timm.create_model("vit_small_patch16_224"), image),
        "gpt2": (Logits, torch.arange(128)[None]),
    }
    for name, (make, example) in models.items():
        torch.manual_seed(0)
        torch.onnx.export(make().eval(), (example,), folder / f"{name}.onnx", external_data=False, verbose=False)


if __name__ == "__main__":
    main(Path(sys.argv[1])) if sys.argv[1:] else sys.exit(__doc__)
