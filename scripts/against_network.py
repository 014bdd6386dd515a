"""Sets the sum of PyTorch's layers beside torchvision's whole ResNet-50, on a GPU, in float32 with TF32 off.

The network is timed twice. The second time all of its weights lie in one small buffer, which stays in the cache. The
difference between the two is what fetching weights from memory costs.
"""

from itertools import pairwise

import torch
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval
from torchvision.models import resnet50
from triton.testing import do_bench_cudagraph

import nnbench


def folded() -> nn.Module:
    network: nn.Module = resnet50().eval()
    for block in list(network.modules()):
        for (conv_name, conv), (norm_name, norm) in pairwise(list(block.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(block, conv_name, fuse_conv_bn_eval(conv, norm))
                setattr(block, norm_name, nn.Identity())
    return network.cuda()


def overlay_weights(network: nn.Module) -> None:
    largest = max(network.parameters(), key=torch.numel).flatten()
    for each in network.parameters():
        each.data = largest[: each.numel()].view_as(each)


def milliseconds(network: nn.Module) -> float:
    x = torch.randn(1, 3, 224, 224, device="cuda")
    return float(do_bench_cudagraph(lambda: network(x), return_mode="median"))


def main() -> None:
    print("| what | ms |\n|---|---|")
    for cache in ("warm", "rotate"):
        rows = nnbench.run("resnet50", backend="torch:gpu", config="quick", cache=cache)
        total = (rows["median_us"] * rows["count"]).sum(skipna=False) / 1000
        print(f"| the sum of the layers, `--cache {cache}` | {total:.2f} |", flush=True)
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    print(f"| the whole network | {milliseconds(network := folded()):.2f} |", flush=True)
    overlay_weights(network)
    print(f"| the same, with its weights in the cache | {milliseconds(network):.2f} |")


if __name__ == "__main__":
    main()
