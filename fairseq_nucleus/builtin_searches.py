"""Imports each file of `search/` and `baselines/`, so that the searches in them register themselves."""

from __future__ import annotations

import pkgutil
from importlib import import_module


def import_searches() -> None:
    for folder in ("search", "baselines"):
        package = import_module(f"{__package__}.{folder}")
        for module in pkgutil.iter_modules(package.__path__):
            import_module(f"{package.__name__}.{module.name}")
