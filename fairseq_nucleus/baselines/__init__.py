"""The rivals of penalty decoding in Zhu, Hao and Wang (EMNLP 2023), so that its table comes from one engine."""

from .contrastive import ContrastiveSearch
from .eta import EpsilonSampling, EtaSampling
from .mirostat import MirostatSampling
from .typical import TypicalSampling

__all__ = ["ContrastiveSearch", "EpsilonSampling", "EtaSampling", "MirostatSampling", "TypicalSampling"]
