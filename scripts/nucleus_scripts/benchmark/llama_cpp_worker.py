"""Decodes greedily with llama.cpp's server, one prompt at a time. It is run as `peer_worker` is.

The server keeps what a prompt shares with the last one. Its own timers count, so HTTP costs it nothing.
"""

from __future__ import annotations

import json
import socket
import subprocess
import time
import urllib.request
from pathlib import Path
from typing import Any

from nucleus_scripts.benchmark.peer_worker import peak_bytes, serve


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


def _decode(job: dict[str, Any], tokenizer: Any, sources: list[list[int]]) -> tuple[list[Any], float]:
    model = Path(job["converted"])
    if not model.exists():
        _write_gguf(job["origin"], tokenizer, model)
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    flags = f"--host 127.0.0.1 --port {port} --threads {job['threads']} --parallel 1 --ctx-size 1024".split()
    server = subprocess.Popen(["llama-server", "--model", model, *flags], stdout=subprocess.DEVNULL)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(prompt: list[int], count: int) -> Any:
        settings = {"n_predict": count, "temperature": 0, "samplers": ["top_k"], "top_k": 1, "return_tokens": True}
        body = json.dumps({"prompt": prompt, **settings}).encode()
        return json.load(opener.open(f"http://127.0.0.1:{port}/completion", body))

    try:
        while server.poll() is None:
            try:
                ask([tokenizer.eos_token_id], 1)
                break
            except OSError:  # It is still loading.
                time.sleep(0.2)
        answers = [ask(prompt, job["continuing"]["max_new_tokens"]) for prompt in sources]
        job["peak_bytes"] = peak_bytes(server.pid)
    finally:
        server.kill()
    milliseconds = sum(answer["timings"]["prompt_ms"] + answer["timings"]["predicted_ms"] for answer in answers)
    return [answer["tokens"] for answer in answers], milliseconds / 1000


if __name__ == "__main__":
    serve(_decode)
