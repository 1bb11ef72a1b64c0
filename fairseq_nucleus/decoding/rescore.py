"""A released import path of `rescore`."""

from ..pipeline.rescore import rescore

__all__ = ["rescore"]
