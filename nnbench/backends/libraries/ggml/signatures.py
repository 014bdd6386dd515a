"""The parts of ggml's and llama.cpp's headers that nnbench uses."""

import ctypes
from ctypes import POINTER, Structure, c_bool, c_char_p, c_float, c_int32, c_int64, c_size_t, c_uint32, c_void_p
from typing import Any

_ROOM = ctypes.c_char * 1024
"""Releases add and move a struct's later fields, so those are only passed back as the library filled them."""


class InitParams(Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool))


class TensorHeader(Structure):
    _fields_ = (("type", c_int32), ("buffer", c_void_p), ("ne", c_int64 * 4))


class BackendFeature(Structure):
    _fields_ = (("name", c_char_p), ("value", c_char_p))


class ModelParams(Structure):
    _fields_ = (("devices", POINTER(c_void_p)), ("overrides", c_void_p), ("n_gpu_layers", c_int32), ("rest", _ROOM))


class ContextParams(Structure):
    _fields_ = (*((name, c_uint32) for name in ("n_ctx", "n_batch", "n_ubatch", "n_seq_max")), ("rest", _ROOM))


class LlamaBatch(Structure):
    _fields_ = (
        ("n_tokens", c_int32),
        *((name, c_void_p) for name in ("token", "embd", "pos", "n_seq_id", "seq_id", "logits")),
    )


_TYPES: dict[str, Any] = {"p": c_void_p, "i": c_int32, "l": c_int64, "z": c_size_t, "f": c_float, "b": c_bool}
_TYPES |= {"s": c_char_p, "v": None, "P": POINTER(c_void_p), "F": POINTER(BackendFeature), "R": POINTER(c_float)}
_TYPES |= {"I": InitParams, "M": ModelParams, "C": ContextParams, "B": LlamaBatch}
_GGML = {
    "s ": "version",
    "z ": "tensor_overhead backend_dev_count",
    "z zb": "graph_overhead_custom",
    "z p": "nbytes",
    "p I": "init",
    "p z": "backend_dev_get",
    "p i": "backend_dev_by_type",
    "p p": "backend_dev_backend_reg threadpool_new",
    "p pi": "graph_node",
    "p ps": "backend_reg_get_proc_address",
    "p pz": "backend_buft_alloc_buffer",
    "p pzb": "new_graph_custom",
    "p piip": "new_tensor",
    "i p": "backend_dev_type graph_n_nodes",
    "i pp": "backend_graph_compute",
    "b pp": "backend_dev_supports_op",
    "b pi": "prec_set_acc",
    "s p": "backend_dev_name backend_dev_description op_desc",
    "F p": "backend_get_features",
    "P p": "backend_dev_get_extra_bufts",
    "v s": "backend_load_all_from_path",
    "v p": "free backend_buffer_free threadpool_free",
    "v pp": "log_set build_forward_expand graph_add_node flash_attn_ext_add_sinks soft_max_add_sinks "
    "backend_cpu_set_threadpool",
    "v pi": "backend_set_n_threads backend_buffer_set_usage threadpool_params_init "
    "mul_mat_set_prec flash_attn_ext_set_prec",
    "v ppzz": "backend_tensor_set backend_tensor_get",
    "p pp": "backend_dev_init backend_alloc_ctx_tensors backend_alloc_ctx_tensors_from_buft cont transpose cumsum "
    "sum_rows mean relu sigmoid tanh silu gelu gelu_erf hardsigmoid hardswish exp sqrt",
    "p ppp": "mul_mat add sub mul div get_rows swiglu_split geglu_split geglu_erf_split",
    "p pppp": "mul_mat_id",
    "p pppi": "concat",
    "p ppi": "argsort_top_k",
    "p ppf": "scale norm rms_norm l2_norm",
    "p ppff": "clamp",
    "p ppfb": "leaky_relu",
    "p ppif": "group_norm",
    "p ppiiii": "permute",
    "p ppllll": "reshape_4d",
    "p pplz": "view_1d",
    "p pppff": "soft_max_ext",
    "p pppppfff": "flash_attn_ext",
    "p pppiiiiii": "conv_2d_direct conv_2d_dw_direct",
    "p ppiiiiiff": "pool_2d",
    # Older releases lack the last argument of these two, and ignore it.
    "p pppppppl": "gated_delta_net",
    "p ppppppppl": "ssm_scan",
}
_LLAMA = {
    "v ": "backend_init",
    "M ": "model_default_params",
    "C ": "context_default_params",
    "p sM": "model_load_from_file",
    "p pC": "init_from_model",
    "p p": "get_memory",
    "i pB": "decode",
    "R pi": "get_logits_ith",
    "b piii": "memory_seq_rm",
    "b p": "model_is_recurrent model_is_hybrid",
    "z p": "state_get_size",
    "z ppz": "state_get_data state_set_data",
    "v p": "synchronize free model_free",
    "v pb": "memory_clear",
    "v pp": "log_set",
    "v pii": "set_n_threads",
    "v ppp": "attach_threadpool",
}
_CODES = {
    f"{prefix}_{name}": codes
    for prefix, table in (("ggml", _GGML), ("llama", _LLAMA))
    for codes, names in table.items()
    for name in names.split()
}
"""Each function has a letter from `_TYPES` for its result, a space, and then one for each argument."""


def prototype(name: str) -> Any:
    return ctypes.CFUNCTYPE(*(_TYPES[each] for each in _CODES[name].replace(" ", "")))
