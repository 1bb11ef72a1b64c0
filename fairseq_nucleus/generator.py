"""A released import path of the generator."""

from .plugin.generator import NucleusGenerator
from .plugin.samples import Call

__all__ = ["Call", "NucleusGenerator"]
