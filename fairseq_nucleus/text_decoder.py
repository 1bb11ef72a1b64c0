"""A released import path of `decode` and `TextDecoder`."""

from .decoding.text_decoder import TextDecoder, decode

__all__ = ["TextDecoder", "decode"]
