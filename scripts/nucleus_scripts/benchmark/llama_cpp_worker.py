"""Decodes greedily with llama.cpp, as `pip install llama-cpp-python` builds it. It is run as `peer_worker` is.

It keeps what a prompt shares with the last one, as we do.
"""

from __future__ import annotations

import json
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

from nucleus_scripts.benchmark.peer_worker import Decode, Job, serve


def _write_gguf(origin: str, tokenizer: Any, path: Path) -> None:
    """With matrices in float16. The prompts come as ids, so the tokenizer only has to name the end."""
    import gguf
    import torch
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(origin, dtype=torch.float32)
    config, bpe = model.config, json.loads(tokenizer.backend_tokenizer.to_str())
    if (config.model_type, config.rope_parameters["rope_type"], bpe["decoder"]["type"]) != (
        "llama",
        "default",
        "ByteLevel",
    ):
        raise SystemExit("this row converts only a plain Llama with a byte-level tokenizer")
    file = gguf.GGUFWriter(path.with_suffix(".unfinished"), "llama")
    file.add_context_length(config.max_position_embeddings)
    file.add_embedding_length(config.hidden_size)
    file.add_block_count(config.num_hidden_layers)
    file.add_feed_forward_length(config.intermediate_size)
    file.add_head_count(config.num_attention_heads)
    file.add_head_count_kv(config.num_key_value_heads)
    file.add_layer_norm_rms_eps(config.rms_norm_eps)
    file.add_rope_freq_base(config.rope_parameters["rope_theta"])
    file.add_tokenizer_model("gpt2")
    file.add_tokenizer_pre("gpt-2")
    file.add_token_list(tokenizer.convert_ids_to_tokens(range(config.vocab_size)))
    file.add_token_merges([" ".join(merge) for merge in bpe["model"]["merges"]])
    file.add_eos_token_id(tokenizer.eos_token_id)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in model.named_parameters():
        tensor = weight.detach()
        if "q_proj" in name or "k_proj" in name:  # llama.cpp turns neighbouring pairs, and transformers two halves.
            tensor = tensor.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)
        stored = tensor.half() if tensor.dim() == 2 else tensor
        file.add_tensor(names.get_name(name, (".weight", ".bias")), stored.numpy())
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()
    path.with_suffix(".unfinished").rename(path)


def _load(job: Job, tokenizer: Any) -> Decode:
    import llama_cpp

    path, threads = Path(job["converted"]), job["threads"]
    if not path.exists():
        _write_gguf(job["origin"], tokenizer, path)
    # A context of 0 is the model's own. Flash attention makes it faster on a CPU too, and its prompt lookup does not.
    model = llama_cpp.Llama(
        str(path), n_ctx=0, n_threads=threads, n_threads_batch=threads, flash_attn=True, verbose=False
    )

    def answer(prompt: list[int]) -> list[int]:
        tokens = islice(model.generate(prompt, temp=0), job["max_new_tokens"])
        return list(takewhile(lambda token: token != tokenizer.eos_token_id, tokens))

    return lambda _, prompts: list(map(answer, prompts))


if __name__ == "__main__":
    serve(_load)
