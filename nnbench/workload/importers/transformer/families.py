"""What nnbench knows of Hugging Face's models that their configs do not say."""

from dataclasses import dataclass, field, replace
from typing import Any

from nnbench.problems.ops import GatedDelta, Op, SelectiveScan


@dataclass(frozen=True)
class Family:
    """What the code of one `model_type` does. The defaults are Llama's."""

    decoder: bool = True
    norm: str = "rms"
    block_norms: int = 2
    head_norms: bool = False
    rope: bool = True
    gated: bool = True
    joined: bool = False
    """One product makes the queries, keys and values, and one the gate and what it gates."""
    biased: tuple[str, ...] = ()
    pooler: bool = False
    sinks: bool = False
    latent: bool = False
    output_gates: bool = False
    """A sigmoid gates the attention's output, and another the shared expert's."""
    recurrence: type[Op] | None = None
    """Some of its blocks have this in place of attention."""
    defaults: dict[str, Any] = field(default_factory=dict)
    """It is what the transformers library takes for a key that a config lacks."""


_CLASSIC = Family(norm="layer", rope=False, gated=False, biased=("qkv", "output", "mlp"))
_BERT = replace(_CLASSIC, decoder=False, pooler=True)
_MIXTRAL = {"num_key_value_heads": 8, "num_experts": 8, "num_experts_per_tok": 2, "layer_norm_eps": 1e-5}
_QWEN = {"use_sliding_window": False, "sliding_window": 4096}
_QWEN_DENSE = _QWEN | {"max_window_layers": 28}
_QWEN_MOE = {"num_key_value_heads": 4, "num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768}
_GEMMA = {"head_dim": 256, "hidden_activation": "gelu_pytorch_tanh"}
_GEMMA_LATER = _GEMMA | {"num_key_value_heads": 4, "query_pre_attn_scalar": 256, "sliding_window": 4096}
_GEMMA2 = {"sliding_window_pattern": 2, "attn_logit_softcapping": 50, "final_logit_softcapping": 30}
_GEMMA3 = {"sliding_window_pattern": 6, "num_attention_heads": 8, "vocab_size": 262208}
_GPT_OSS = {"head_dim": 64, "sliding_window": 128, "sliding_window_pattern": 2, "layer_norm_eps": 1e-5}
_QWEN_HYBRID = Family(
    head_norms=True,
    output_gates=True,
    recurrence=GatedDelta,
    defaults={"head_dim": 256, "full_attention_interval": 4, "partial_rotary_factor": 0.25},
)
FAMILIES = {
    "llama": Family(),
    "mistral": Family(defaults={"num_key_value_heads": 8, "sliding_window": 4096}),
    "mixtral": Family(defaults=_MIXTRAL),
    "qwen2": Family(biased=("qkv",), defaults=_QWEN_DENSE),
    "qwen3": Family(head_norms=True, defaults=_QWEN_DENSE | {"head_dim": 128}),
    "qwen3_moe": Family(head_norms=True, defaults=_QWEN | _QWEN_MOE),
    "phi3": Family(joined=True, defaults={"layer_norm_eps": 1e-5}),
    "gemma": Family(defaults=_GEMMA),
    "gemma2": Family(block_norms=4, defaults=_GEMMA_LATER | _GEMMA2),
    "gemma3_text": Family(block_norms=4, head_norms=True, defaults=_GEMMA_LATER | _GEMMA3),
    "gpt_oss": Family(sinks=True, biased=("qkv", "output", "mlp"), defaults=_GPT_OSS),
    "deepseek_v3": Family(latent=True, defaults={"q_lora_rank": 1536, "first_k_dense_replace": 3}),
    **dict.fromkeys(("qwen3_next", "qwen3_5_text"), _QWEN_HYBRID),
    "granitemoehybrid": Family(recurrence=SelectiveScan, defaults={"attention_multiplier": 1}),
    "gpt2": replace(_CLASSIC, joined=True, defaults={"hidden_activation": "gelu_new", "layer_norm_eps": 1e-5}),
    **dict.fromkeys(("bert", "roberta", "xlm-roberta"), _BERT),
    **dict.fromkeys(("distilbert", "vit"), replace(_BERT, pooler=False)),
}

IRRELEVANT = (
    # Where the file is from, and how a library loads it.
    "model_type, *name_or_path, transformers_version, auto_map, _commit_hash, _attn_implementation*, "
    "transformers.js_config, output_attentions, output_hidden_states, output_past, output_router_logits, "
    "is_llama_config, unsloth_*, tokenizer_class, torchscript, use_bfloat16, tf_legacy_loss, return_dict, "
    "use_cache, cache_implementation, tie_*, chunk_size_feed_forward, pretraining_tp, "
    # Training.
    "*dropout*, *_pdrop, initializer_*, gradient_checkpointing, router_aux_loss_coef, router_jitter_noise, "
    # Choosing the next token.
    "*_token_id, *_token_ids, *suppress_tokens, bad_words_ids, prefix, task_specific_params, max_length, min_length, "
    "do_sample, early_stopping, num_beam*, num_return_sequences, temperature, top_k, top_p, typical_p, *_penalty, "
    "*no_repeat_ngram_size, remove_invalid_values, return_dict_in_generate, output_scores, "
    # A task's head, which is not run.
    "id2label, label2id, *num_labels, problem_type, finetuning_task, summary_*, pooler_*, sbert_*, "
    "sentence_transformers, encoder_stride, vocab_size, "
    # The length of a table of positions, and the values in it.
    "*max_position_embeddings, n_ctx, sinusoidal_pos_embds, *rope_theta, rope_local_base_freq, rope_*.*type, "
    "rope_*.factor, rope_*.*_freq_factor, rope_*.long_factor, rope_*.short_factor, rope_*.attention_factor, "
    "rope_*.beta_*, rope_*.*mscale*, rope_*.truncate, "
    # How integer weights were found, and how a library packs them.
    "*.damp_*, *.true_sequential, *.static_groups, *.dataset, *.tokenizer, *.batch_size, *.model_*, *.meta, *.version, "
    "*.backend, *.checkpoint_format, *.pack_dtype, *exllama*, *.use_cuda_fp16, *.max_input_length, *.do_fuse, "
    "*.block_name_to_quantize, *.module_name_preceding_first_block, *.cache_block_outputs, *.desc_act=false, "
    "*.lm_head=false, *.modules_to_not_convert=[[]], "
    # How experts are scored and weighted, which no case does.
    "norm_topk_prob, routed_scaling_factor, scoring_func, topk_method, ep_size, aux_loss_alpha, seq_aux, "
    # Factors and limits, what other keys imply, and layers that run only in speculative decoding.
    "*_multiplier, logits_scaling, swiglu_*, time_step_*, mamba_chunk_size, mamba_d_head, mamba_ssm_dtype, "
    "num_nextn_predict_layers, mtp_*, initial_context_length, rope_interleave, init_method, "
    # Features that are off, or values that the cases have anyway.
    "is_encoder_decoder=false, add_cross_attention=false, pruned_heads={}, position_embedding_type=absolute, "
    "directionality=bidi, scale_attn_by_inverse_layer_idx=false, reorder_and_upcast_attn=false, hidden_act=gelu, "
    "rope_interleaved=false, use_mrope=false, lm_head_bias=false, is_decoder=false, "
    "interpolate_factor=1, full_attn_mod=1, moe_layer_freq=1, n_group=1, topk_group=1, attn_output_gate=true, "
    "normalization_function=rmsnorm, *.fmt=e4m3, *.activation_scheme=dynamic, mlp_only_layers=[[]]"
)
"""These keys, and values of keys, change no layer's work. Any other that is not read is reported."""
