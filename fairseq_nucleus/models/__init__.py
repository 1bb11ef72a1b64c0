"""Architectures that fairseq lacks. Each tells the fast path how it is built."""

from . import t5

__all__ = ["t5"]
