"""A released import path of `decode` and `TextDecoder`."""

from .pipeline.text_decoder import TextDecoder, decode

__all__ = ["TextDecoder", "decode"]
