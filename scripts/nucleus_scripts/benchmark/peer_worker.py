"""Decodes with transformers or CTranslate2, as a JSON job file says, and writes the result over that file.

It is run as a script, so that neither fairseq nor this package counts towards a peer's memory.
"""

from __future__ import annotations

import json
import resource
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

from fairseq_nucleus.backports import zip
from fairseq_nucleus.prefix import common_prefix


def peak_bytes(process: int | str = "self") -> int:
    """On Linux, getrusage would count the parent's peak too."""
    status = Path(f"/proc/{process}/status")
    if status.exists():
        return 1024 * int(status.read_text().split("VmHWM:")[1].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _transformers(job: dict[str, Any], tokenizer: Any, sources: list[list[int]]) -> tuple[list[Any], float]:
    import transformers

    # Its other settings are the model's own. Early stopping is fairseq's rule, and the faster one.
    settings = {"num_beams": job["beam"], "max_length": job["max_len_b"] + 2, "early_stopping": True}
    kind = transformers.AutoModelForSeq2SeqLM
    if continues := "continuing" in job:
        tokenizer.pad_token, tokenizer.padding_side = tokenizer.eos_token, "left"
        settings = {**job["continuing"], "do_sample": False, "pad_token_id": tokenizer.eos_token_id}
        settings.update({"num_beams": job["beam"], "early_stopping": True} if job["beam"] > 1 else {})
        kind = transformers.AutoModelForCausalLM
    model = kind.from_pretrained(job["origin"], dtype=torch.float32).to(job["device"]).eval()
    order = sorted(range(len(sources)), key=lambda i: len(sources[i]))
    outputs: list[Any] = [None] * len(sources)
    seconds = 0.0
    for first in range(0, len(order), job["batch_size"]):
        some = order[first : first + job["batch_size"]]
        batch = tokenizer.pad({"input_ids": [sources[i] for i in some]}, return_tensors="pt").to(job["device"])
        start = time.perf_counter()
        with torch.inference_mode():
            found = model.generate(**batch, **settings)[:, batch["input_ids"].shape[1] * continues :].tolist()
        seconds += time.perf_counter() - start
        for i, ids in zip(some, found, strict=True):
            outputs[i] = ids
    return outputs, seconds


def _ctranslate2(job: dict[str, Any], tokenizer: Any, sources: list[list[int]]) -> tuple[list[Any], float]:
    import ctranslate2

    model = (ctranslate2.Generator if "continuing" in job else ctranslate2.Translator)(
        job["converted"],
        device=job["device"],
        compute_type="int8" if job["int8"] else "float32",
        intra_threads=job["threads"],
    )
    pieces = [tokenizer.convert_ids_to_tokens(ids) for ids in sources]
    start = time.perf_counter()
    if "continuing" in job:
        return _continue(job, model, pieces), time.perf_counter() - start
    translate = partial(
        model.translate_batch,
        max_batch_size=job["batch_size"],
        beam_size=job["beam"],
        length_penalty=job["lenpen"],
        min_decoding_length=job["min_len"],
        max_decoding_length=job["max_len_b"],
        no_repeat_ngram_size=job["no_repeat_ngram_size"],
    )
    found = []
    for some in [[one] for one in pieces] if job["one_call_each"] else [pieces]:
        found += translate(some, target_prefix=[[tokenizer.bos_token]] * len(some) if job["force_bos"] else None)
    seconds = time.perf_counter() - start
    return [tokenizer.convert_tokens_to_ids(result.hypotheses[0]) for result in found], seconds


def _continue(job: dict[str, Any], generator: Any, prompts: list[list[str]]) -> list[list[int]]:
    """What all prompts begin with is its static prompt."""
    shared = common_prefix([tuple(prompt[:-2]) for prompt in prompts])
    found = generator.generate_batch(
        [prompt[len(shared) :] for prompt in prompts],
        static_prompt=list(shared),
        max_batch_size=job["batch_size"],
        beam_size=job["beam"],
        max_length=job["continuing"]["max_new_tokens"],
        include_prompt_in_result=False,
    )
    return [result.sequences_ids[0] for result in found]


def serve(decode: Callable[[dict[str, Any], Any, list[list[int]]], tuple[list[Any], float]]) -> None:
    """Run the job that the command line names. `decode` may note another process's "peak_bytes" in it."""
    import transformers

    path = Path(sys.argv[1])
    job = json.loads(path.read_text())
    tokenizer = transformers.AutoTokenizer.from_pretrained(job["origin"])
    texts = [job.get("prompt_template", "{source}").replace("{source}", source) for source in job["sources"]]
    if job.get("chat"):
        chats = [[{"role": "user", "content": text}] for text in texts]
        sources = tokenizer.apply_chat_template(chats, add_generation_prompt=True)["input_ids"]
    else:
        sources = tokenizer(texts, truncation=True, max_length=job["max_source_tokens"])["input_ids"]
    outputs, seconds = decode(job, tokenizer, sources)
    texts = tokenizer.batch_decode(outputs, skip_special_tokens=True, clean_up_tokenization_spaces=False)
    result = {"texts": [text.strip() for text in texts], "seconds": seconds}
    path.write_text(json.dumps({**result, "peak_bytes": job.get("peak_bytes") or peak_bytes()}))


if __name__ == "__main__":
    serve(lambda job, *rest: (_transformers if job["engine"] == "transformers" else _ctranslate2)(job, *rest))
