"""Decoders advance rows by one token: a fast path for Transformers, and a general one for any model."""

from .choice import decoder_for
from .interface import Decoder, DecoderState, Prediction, Source

__all__ = ["Decoder", "DecoderState", "Prediction", "Source", "decoder_for"]
