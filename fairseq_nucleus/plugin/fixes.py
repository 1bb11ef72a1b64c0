"""Mends what would break in fairseq's builds, with or without `--search`."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from types import ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from fairseq import utils
from fairseq.data import language_pair_dataset, token_block_dataset
from fairseq.data.data_utils import post_process
from fairseq.models.transformer import transformer_encoder
from fairseq.modules import transformer_layer
from fairseq.modules.transformer_layer import TransformerEncoderLayerBase
from fairseq.tasks.translation_from_pretrained_bart import TranslationFromPretrainedBARTTask
from torch.overrides import TorchFunctionMode

from ..backports import zip
from ..engine.alignment import replace_unknowns
from .patching import PatchedModule, assigned, wrap

# fairseq 0.12.2 stores these copies of each encoder layer's weights, and other builds reject them.
_DUPLICATES = [f"{part}_{kind}" for part in ("in_proj", "out_proj", "fc1", "fc2") for kind in ("weight", "bias")]
_BARE_REPLACE_UNK = "@@ "  # what the flag holds when it is given no file
is_only_decoding = ContextVar("is_only_decoding", default=False)


def only_decoding() -> AbstractContextManager[None]:
    """The models that are built inside will not be trained or saved, so they go without the duplicate weights."""
    return assigned(is_only_decoding, True)


def install() -> None:
    # Newer hydra releases warn at length about fairseq's use of them, which no user can change.
    warnings.filterwarnings("ignore", "(?s).*(hydra[.]cc/docs|is no longer experimental)")
    wrap(TransformerEncoderLayerBase, "_load_from_state_dict", _load_encoder_layer)
    wrap(TransformerEncoderLayerBase, "__init__", _init_encoder_layer)
    wrap(utils, "get_activation_fn", _get_activation)
    wrap(utils, "load_align_dict", _load_align_dict)
    wrap(utils, "post_process_prediction", _post_process_prediction)
    wrap(TranslationFromPretrainedBARTTask, "__init__", _init_mbart_task)
    release = re.match(r"\d+\.\d+\.\d+", torch.__version__)
    if release and not re.match(r"\d+\.\d+\.\d+($|[+.])", torch.__version__):
        # NVIDIA's containers and source builds have versions such as 2.6.0a0, whose parts these modules pass to int.
        plain = ModuleType("torch")
        vars(plain).update(vars(torch), __version__=release[0])
        transformer_layer.torch = transformer_encoder.torch = plain
    if "compat" not in vars(np):  # numpy 2 has no `compat.long`, which fairseq needs in order to read prompts.
        language_pair_dataset.np = token_block_dataset.np = PatchedModule(np, compat=SimpleNamespace(long=int))


def _init_mbart_task(init: Callable[..., Any], task: Any, args: Any, *more: Any, **options: Any) -> None:
    init(task, args, *more, **options)
    task.args = args  # it reads this, but its base class stores only `cfg`


def _init_encoder_layer(init: Callable[..., Any], layer: Any, *args: Any, **options: Any) -> None:
    is_stock = type(layer).__module__ == transformer_layer.__name__  # Its only zeros are the duplicates.
    with _UnwrittenZeros() if is_stock and is_only_decoding.get() else nullcontext():
        init(layer, *args, **options)
    for name in _DUPLICATES:
        if is_only_decoding.get() and hasattr(layer, name):
            delattr(layer, name)


class _UnwrittenZeros(TorchFunctionMode):
    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (torch.empty if function is torch.zeros else function)(*args, **(kwargs or {}))


def _load_encoder_layer(load: Callable[..., Any], layer: Any, state: Any, prefix: str, *args: Any) -> None:
    if not hasattr(layer, _DUPLICATES[0]):
        load = torch.nn.Module._load_from_state_dict  # 0.12.2's would add them to the state.
        for name in _DUPLICATES:
            state.pop(prefix + name, None)
    load(layer, state, prefix, *args)
    layer.can_use_fastpath = False  # 0.12.2's fused encoder crashes on padded batches under current torch


def _get_activation(stock: Callable[..., Any], activation: str) -> Any:
    return F.silu if activation == "swish" else stock(activation)  # fairseq gives the class, not a function


def _load_align_dict(load: Callable[..., Any], replace_unk: Any) -> Any:
    return {} if replace_unk == _BARE_REPLACE_UNK else load(replace_unk)


def _post_process_prediction(
    stock: Callable[..., Any],
    hypo_tokens: Any,
    src_str: str,
    alignment: Any,
    align_dict: dict[str, str] | None,
    tgt_dict: Any,
    remove_bpe: str | None = None,
    extra_symbols_to_ignore: Any = None,
) -> Any:
    """fairseq's --replace-unk cannot read the (source, target) pairs that its own generators give."""
    if align_dict is None or not isinstance(alignment, list) or not all(isinstance(a, tuple) for a in alignment):
        return stock(hypo_tokens, src_str, alignment, align_dict, tgt_dict, remove_bpe, extra_symbols_to_ignore)
    source = getattr(alignment, "source_symbols", None) or src_str.split()
    symbols = replace_unknowns(hypo_tokens, source, alignment, align_dict, tgt_dict, extra_symbols_to_ignore)
    text = post_process(symbols, remove_bpe)
    return tgt_dict.encode_line(text, add_if_not_exist=True), text, alignment


class _AlignmentWithSource(list):
    source_symbols: list[str]


def batches_with_sources(stock: Callable[..., Any], lines: list[str], cfg: Any, task: Any, *more: Any) -> Iterator[Any]:
    """fairseq-interactive would copy from a source's ids, where the unknown word is <unk> too."""
    if cfg.generation.replace_unk is None:
        yield from stock(lines, cfg, task, *more)
        return
    encode, infer = more[1], task.inference_step

    def infer_with_sources(*args: Any, **options: Any) -> Any:
        results = infer(*args, **options)
        for line, hypotheses in zip(batch.ids.tolist(), results, strict=True):
            for hypothesis in (one for one in hypotheses if isinstance(one["alignment"], list)):
                hypothesis["alignment"] = _AlignmentWithSource(hypothesis["alignment"])
                hypothesis["alignment"].source_symbols = encode(lines[line]).split()
        return results

    task.inference_step = infer_with_sources
    try:
        for batch in stock(lines, cfg, task, *more):
            yield batch
    finally:
        del task.inference_step
