"""The decoding loop: allowed tokens, the pool of prefixes, finishing, bounds, the row budget and the trace."""

from .generator import NucleusGenerator
from .reading import Call

__all__ = ["Call", "NucleusGenerator"]
