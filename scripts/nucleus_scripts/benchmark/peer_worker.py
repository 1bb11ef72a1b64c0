"""Decodes with transformers or CTranslate2, as a JSON job file says, and writes each run's result over that file.

It is run as a script, so that neither fairseq nor this package counts towards a peer's memory.
"""

from __future__ import annotations

import json
import resource
import sys
import time
from pathlib import Path
from typing import Any, Callable, Dict, List

from fairseq_nucleus.backports import zip
from fairseq_nucleus.prefix import common_prefix

Job = Dict[str, Any]
# From a run's settings and its sources to their outputs: ids, or symbols for a model without a tokenizer.
Decode = Callable[[Job, List[Any]], List[Any]]


def peak_bytes() -> int:
    """On Linux, getrusage would count the parent's peak too."""
    status = Path("/proc/self/status")
    if status.exists():
        return 1024 * int(status.read_text().split("VmHWM:")[1].split()[0])
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _transformers(job: Job, tokenizer: Any) -> Decode:
    import torch
    import transformers

    kind = transformers.AutoModelForCausalLM if job["continues"] else transformers.AutoModelForSeq2SeqLM
    model = kind.from_pretrained(job["origin"], dtype=torch.float32).to(job["device"]).eval()
    if job["continues"]:
        tokenizer.pad_token, tokenizer.padding_side = tokenizer.eos_token, "left"

    def decode(run: Job, sources: list[list[int]]) -> list[Any]:
        # Its other settings are the model's own. Early stopping is fairseq's rule, and the faster one.
        settings = {"num_beams": run["beam"], "early_stopping": run["beam"] > 1}
        if run["continues"]:
            settings.update(max_new_tokens=run["max_new_tokens"], do_sample=False, pad_token_id=tokenizer.eos_token_id)
            settings["repetition_penalty"] = run.get("repetition_penalty") or 1.0
        else:
            settings["max_length"] = run["max_len_b"] + 2
        order = sorted(range(len(sources)), key=lambda i: len(sources[i]))
        outputs: dict[int, list[int]] = {}
        for first in range(0, len(order), run["batch_size"]):
            some = order[first : first + run["batch_size"]]
            batch = tokenizer.pad({"input_ids": [sources[i] for i in some]}, return_tensors="pt").to(run["device"])
            prompt = batch["input_ids"].shape[1] if run["continues"] else 0
            with torch.inference_mode():
                outputs.update(zip(some, model.generate(**batch, **settings)[:, prompt:].tolist(), strict=True))
        return [outputs[i] for i in range(len(sources))]

    return decode


def _ctranslate2(job: Job, tokenizer: Any) -> Decode:
    import ctranslate2

    model = (ctranslate2.Generator if job["continues"] else ctranslate2.Translator)(
        job["converted"],
        device=job["device"],
        compute_type="int8" if job["int8"] else "float32",
        intra_threads=job["threads"],
    )

    def decode(run: Job, sources: list[Any]) -> list[Any]:
        if tokenizer is None:
            forced = len(run["target_prefix"]) - 1  # Its outputs lack the start symbol.
            return [output[forced:] for output in _translate(run, model, sources, run["target_prefix"])]
        pieces = list(map(tokenizer.convert_ids_to_tokens, sources))
        if run["continues"]:
            return _continue(run, model, pieces)
        prefix = [tokenizer.bos_token] if run["force_bos"] else []
        return list(map(tokenizer.convert_tokens_to_ids, _translate(run, model, pieces, prefix)))

    return decode


def _translate(run: Job, translator: Any, sources: list[list[str]], prefix: list[str]) -> list[list[str]]:
    """Its limits count a language tag, and ours do not."""
    found = translator.translate_batch(
        sources,
        target_prefix=[prefix] * len(sources) if prefix else None,
        end_token=run.get("end"),
        max_batch_size=run["batch_size"],
        beam_size=run["beam"],
        length_penalty=run["lenpen"],
        min_decoding_length=run["min_len"] + run.get("tags", 0),
        max_decoding_length=run["max_len_b"] + run.get("tags", 0),
        no_repeat_ngram_size=run["no_repeat_ngram_size"],
    )
    return [result.hypotheses[0] for result in found]


def _continue(run: Job, generator: Any, prompts: list[list[str]]) -> list[list[int]]:
    """What all prompts begin with is its static prompt."""
    shared = common_prefix([tuple(prompt[:-2]) for prompt in prompts])
    found = generator.generate_batch(
        [prompt[len(shared) :] for prompt in prompts],
        static_prompt=list(shared),
        max_batch_size=run["batch_size"],
        beam_size=run["beam"],
        max_length=run["max_new_tokens"],
        include_prompt_in_result=False,
    )
    return [result.sequences_ids[0] for result in found]


def _tokenized(job: Job) -> tuple[Any, list[Any]]:
    """A fairseq checkpoint's sources come as symbols, and need no tokenizer."""
    if not job["origin"]:
        return None, job["symbols"]
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(job["origin"])
    texts = [job.get("prompt_template", "{source}").replace("{source}", source) for source in job["sources"]]
    if job.get("chat"):
        chats = [[{"role": "user", "content": text}] for text in texts]
        return tokenizer, tokenizer.apply_chat_template(chats, add_generation_prompt=True)["input_ids"]
    return tokenizer, tokenizer(texts, truncation=True, max_length=job["max_source_tokens"])["input_ids"]


def _text(tokenizer: Any, output: list[Any]) -> str:
    """We write <unk>, so a peer's stays too, unless it is another name for an end."""
    if tokenizer is None:
        return " ".join(output)
    hidden = set(tokenizer.all_special_ids) - ({tokenizer.unk_token_id} if tokenizer.unk_token == "<unk>" else set())
    shown = [token for token in output if token not in hidden]
    return tokenizer.decode(shown, clean_up_tokenization_spaces=False).strip()


def serve(load: Callable[[Job, Any], Decode]) -> None:
    """Run the job that the command line names. `load` takes it and the tokenizer."""
    path = Path(sys.argv[1])
    job = json.loads(path.read_text())
    tokenizer, sources = _tokenized(job)
    decode, results = load(job, tokenizer), []
    decode({**job, "beam": 1}, sources[-1:])  # The first call may be slower.
    for run in job["runs"]:
        settings, calls = {**job, **run["settings"]}, [[one] for one in sources] if run["one_call_each"] else [sources]
        start = time.perf_counter()
        outputs = [output for call in calls for output in decode(settings, call)]
        cost = {"seconds": time.perf_counter() - start, "peak_bytes": peak_bytes()}
        results.append({"texts": [_text(tokenizer, output) for output in outputs], **cost})
    path.write_text(json.dumps(results))


if __name__ == "__main__":
    serve(lambda job, tokenizer: (_transformers if job["engine"] == "transformers" else _ctranslate2)(job, tokenizer))
