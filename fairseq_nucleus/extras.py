"""Libraries that only some commands need, imported on use."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from .errors import NucleusError


def import_extra(module: str, purpose: str, package: str | None = None) -> Any:
    try:
        return import_module(module)
    except ImportError:
        package = package or module.split(".")[0]
        raise NucleusError(f"{purpose} needs a library that is missing: pip install {package}") from None


def import_tokenizers(purpose: str) -> Any:
    """Release 1.0 has another interface."""
    wanted = "'tokenizers<1'"
    library = import_extra("tokenizers", purpose, wanted)
    if not library.__version__.startswith("0."):
        raise NucleusError(f"{purpose} cannot be read with tokenizers {library.__version__}: pip install {wanted}")
    return library
