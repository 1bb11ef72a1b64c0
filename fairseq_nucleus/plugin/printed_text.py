"""The text that fairseq will print for an output. Consensus decoding compares it, and a task does not know of it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from fairseq.data import data_utils, encoders

from ..backports import cache

text_of: ContextVar[Callable[[str], str]] = ContextVar("text_of", default=str)


@contextmanager
def printed_by(printer: Callable[[str], str]) -> Iterator[None]:
    token = text_of.set(printer)
    try:
        yield
    finally:
        text_of.reset(token)


def of_command(cfg: Any) -> Callable[[str], str]:
    """As on the D- lines."""
    decoders = cache(lambda: [encoders.build_bpe(cfg.bpe), encoders.build_tokenizer(cfg.tokenizer)])

    def printer(symbols: str) -> str:
        text = data_utils.post_process(symbols, cfg.common_eval.post_process)
        for decoder in filter(None, decoders()):
            text = decoder.decode(text)
        return text

    return printer


def of_hub(hub: Any) -> Callable[[str], str]:
    return lambda symbols: hub.detokenize(hub.remove_bpe(symbols))
