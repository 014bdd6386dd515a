"""Hugging Face folders, modules and `.pt2` files, run whole."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from support import INSTANT, cases_of, cli, failures
from torch import nn

import nnbench
from nnbench.problems.models import pytorch
from nnbench.problems.models.noise import relative_error
from nnbench.tensors.array_api import tensor

pytestmark = pytest.mark.slow
TINY = {"model_type": "qwen3", "architectures": ["Qwen3ForCausalLM"], "hidden_size": 32, "intermediate_size": 48}
TINY |= {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8, "vocab_size": 99}
UNNAMED = TINY | {"architectures": None}
GEMMA = {"model_type": "gemma3_text", "sliding_window": 4, "sliding_window_pattern": 2}
VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
DECODE = ["sequence=1", "past=9"]


@pytest.fixture(autouse=True)
def _own_cache(monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path("cache").resolve()))


def folder(config=TINY, weights=False):
    """Returns transformers' own model, if the folder is to have its weights."""
    Path("tiny").mkdir(exist_ok=True)
    Path("tiny/config.json").write_text(json.dumps(config))
    if weights:
        import transformers

        model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.from_pretrained("tiny")).eval()
        model.save_pretrained("tiny")
        return model


@pytest.mark.parametrize(
    "more", [{}, {"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 1, "tie_word_embeddings": True}]
)
def test_a_step_gives_what_transformers_gives_after_the_whole_prompt(more):
    theirs = folder(TINY | more, weights=True)
    case = cases_of("tiny", dim=DECODE)[0]
    (file,) = case.problem.missing_files(for_onnx=False)
    case.problem.make(file)
    inputs = case.problem.own_inputs(0)
    prompt = case.problem.feeds[0]._replace(shape=(1, 9)).generate(np.random.default_rng(0))
    module = pytorch.loader(case.problem)()
    with torch.no_grad():
        expected = theirs(torch.from_numpy(np.hstack([prompt, inputs["input_ids"]]))).logits[:, -1].numpy()
        call = module.bound(module.step, *map(tensor, inputs.values()))
        runs = [call()[0].numpy(), call()[0].numpy(), case.problem.reference(inputs)["output 0"]]
    assert max(relative_error(each, expected) for each in runs) < 1e-5
    assert case.workload == "tiny"
    assert case.step.weights_bytes == sum(each.nbytes for each in theirs.parameters())


@pytest.mark.parametrize(
    "config",
    [
        {"model_type": "gpt2", "n_embd": 32, "n_layer": 2, "n_head": 4, "vocab_size": 99, "n_positions": 64},
        UNNAMED | {"model_type": "mixtral", "num_local_experts": 4},
        UNNAMED | {"model_type": "phi3", "pad_token_id": 0, "eos_token_id": 0},
        {"model_type": "gemma3", "vision_config": VISION, "text_config": UNNAMED | GEMMA},
        {"model_type": "llava", "vision_config": VISION, "text_config": UNNAMED | {"model_type": "llama"}},
    ],
    ids=lambda config: config["model_type"],
)
def test_other_families_give_logits_in_the_type_that_is_set(config):
    folder(config | {"dtype": "bfloat16"})
    whole, layer, *_ = cases_of("tiny", sets=["dtype=float32"], dim=DECODE)
    module, inputs = pytorch.loader(whole.problem)(), whole.problem.own_inputs(0)
    (logits,) = module.bound(module.step, *map(tensor, inputs.values()))()
    assert (logits.shape, logits.dtype, layer.coverage.coverage) == ((1, 1, 99), torch.float32, 1)
    assert relative_error(logits.numpy(), whole.problem.reference(inputs)["output 0"]) < 1e-5


def test_a_folder_gives_tokens_a_second_on_torch_and_through_export(require, workload):
    folder(TINY | {"dtype": "bfloat16"}, weights=True)
    flags = ["-b", "torch", "-b", require("onnxruntime"), "--variant", "builtin", "-k", "whole model", "--rounds", "1"]
    done = cli("run", "tiny", *flags, "--dim", "batch=2", "-c", workload(INSTANT), "-o", "r.csv")
    rows = nnbench.read_results("r.csv")
    assert failures(rows) == []
    assert list(rows["step_tokens"]) == [128, 128, 1, 1]
    assert list(rows["tokens_per_s"]) == pytest.approx(list(2e6 * rows["step_tokens"] / rows["median_us"]), rel=1e-4)
    for words in ("Tokens a second", "prefill 128", "decode", "its KV cache", "exported in float32"):
        assert words in " ".join(done.stdout.split())


def test_nothing_in_a_folder_is_run_or_unpickled():
    class Planted:
        def __reduce__(self):
            return Path.touch, (Path("ran").resolve(),)

    folder(TINY | {"auto_map": {"AutoModelForCausalLM": "own.Model"}, "_attn_implementation_internal": "own/kernel"})
    Path("tiny/own.py").write_text(f"open({str(Path('ran').resolve())!r}, 'w')")
    torch.save(Planted(), "tiny/pytorch_model.bin")
    frame = nnbench.run("tiny", backend="torch", variant="builtin", only="whole model", dim=DECODE, check_only=True)
    assert frame["status"].item() == "ok"
    assert not Path("ran").exists()


def test_a_model_that_does_not_fit_has_no_winner(workload):
    folder(TINY | {"num_hidden_layers": 2000, "hidden_size": 8192, "intermediate_size": 32768})
    flags = ["-b", "torch", "--variant", "builtin", "-k", "whole model", "-k", "norm", "--dim", "sequence=1"]
    text = " ".join(cli("run", "tiny", *flags, "-c", workload(INSTANT), "--rounds", "1").stdout.split())
    assert "No backend is named fastest, since none ran the model itself" in text
    assert "They do not fit in the" in text
    assert "unsupported: the model needs" in text


def test_a_text_config_stands_for_the_model():
    folder()
    plain = cases_of("tiny", dim=DECODE, whole_model=False)
    folder({"model_type": "llava", "text_config": TINY, "vision_config": {}})
    assert [each.id for each in cases_of("tiny/config.json", dim=DECODE, whole_model=False)] == [x.id for x in plain]


def test_an_unknown_family_still_runs_whole():
    folder(
        {"model_type": "dinov2", "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 28}
    )
    row = nnbench.run("tiny", backend="torch", variant="builtin", rounds=1).iloc[0]
    assert (row["op"], row["status"], row["input_shapes"]) == ("model", "ok", "pixel_values [1x3x28x28]")


def test_a_module_runs_eager_compiled_and_exported(require):
    module = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.GELU(), nn.Flatten(), nn.Linear(144, 5)).eval()
    options = {"backend": ["torch", require("openvino")], "only": "whole model", "check_only": True}
    frame = nnbench.run(module, example_inputs=(torch.randn(2, 3, 8, 8),), **options)
    assert failures(frame) == []
    assert list(frame["variant"]) == ["eager", "compiled", "f32"]
    assert set(frame["workload"]) == {"Sequential"}


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(1))

    def forward(self, x):
        return x + self.calls.add_(1)


class Noisy(nn.Module):
    def forward(self, x):
        return x + torch.randn_like(x)


@pytest.mark.parametrize(("module", "reason"), [(Counting, "state"), (Noisy, "random")])
def test_a_module_whose_runs_differ_is_unchecked_and_timed(module, reason, timed):
    torch.export.save(torch.export.export(module(), (torch.ones(64),)), "m.pt2")
    row = nnbench.run("m.pt2", backend="torch", variant="builtin", only="whole model", **timed).iloc[0]
    assert (row["status"], row["median_us"] > 0) == ("unchecked", True)
    assert reason in row["message"]
