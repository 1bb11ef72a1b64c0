"""Held-out WebText documents (OpenAI's gpt-2-output-dataset) that are long enough for the penalty paper's prompts."""

from __future__ import annotations

from collections.abc import Callable, Sized
from pathlib import Path

from fairseq_nucleus.errors import InputError
from fairseq_nucleus.files.line_breaks import json_line
from fairseq_nucleus.files.text import TextFile

ADDRESS = "https://openaipublic.azureedge.net/gpt-2/output-dataset/v1/webtext.test.jsonl"
LEAST_TOKENS = 160  # 32 for the prompt, and 128 for the human continuation


def prepare(data: Path, folder: Path, tokenize: Callable[[str], Sized]) -> None:
    documents = list(TextFile(data, field="text", field_flag="WebText"))
    kept = [text for text in documents if len(tokenize(text)) >= LEAST_TOKENS]
    print(f"of {len(documents):,} documents, removed {len(documents) - len(kept):,} with under {LEAST_TOKENS} tokens")
    if not kept:
        raise InputError(f"no document of {data} is left")
    (folder / "documents.jsonl").write_bytes("".join(json_line({"text": text}) + "\n" for text in kept).encode())
