"""Loads fairseq checkpoints through torch's restricted unpickler, so that they run no code."""

from __future__ import annotations

import argparse
import collections
import os
import pickle
import re
import typing
from collections.abc import Callable
from typing import Any
from unittest import mock

import numpy as np
import omegaconf
import torch
from fairseq import checkpoint_utils
from fairseq.logging import meters
from torch.torch_version import TorchVersion

from ..errors import InputError
from .patching import wrap

# Earlier releases cannot be given an allow-list, and load anything by default.
RESTRICTS = TorchVersion(torch.__version__) >= "2.6"
_torch_load = torch.load
_trusted = False


def install() -> None:
    if RESTRICTS:
        torch.serialization.add_safe_globals(_allowed())
        wrap(checkpoint_utils, "load_checkpoint_to_cpu", _load_to_cpu)


def trust_all(trusted: bool) -> None:
    global _trusted
    _trusted = trusted


def load(file: Any, name: str, trusted: bool = False, **options: Any) -> Any:
    """`torch.load`, with one plain sentence for a file that is unsafe or broken."""
    # torch's own switch serves the commands that do not have our flag, such as fairseq-train.
    trusted = trusted or _trusted or os.environ.get("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD") == "1"
    try:
        return _torch_load(file, **{**options, "weights_only": RESTRICTS and not trusted})
    except (pickle.UnpicklingError, RuntimeError, EOFError, OSError, LookupError, ValueError) as error:
        found = re.search(r"GLOBAL (\S+)|but got <class '([^']+)'", str(error))
        if found:
            raise InputError(
                f"{name} holds {found[1] or found[2]}, which could run code when loaded: "
                "if you trust the file, add --trust-checkpoint"
            ) from None
        raise InputError(f"{name} is not a checkpoint, or is cut short ({type(error).__name__})") from error


def _load_to_cpu(stock: Callable[..., Any], path: Any, arg_overrides: Any = None, *args: Any, **kwargs: Any) -> Any:
    trusted = bool(arg_overrides and arg_overrides.get("trust_checkpoint"))
    with mock.patch.object(torch, "load", lambda file, **options: load(file, str(path), trusted, **options)):
        return stock(path, arg_overrides, *args, **kwargs)


def _allowed() -> list[Any]:
    """Containers and values that real checkpoints hold. None of them runs what it is given."""
    scalar = np.float64(0).__reduce__()[0]
    array = np.zeros(0).__reduce__()[0]
    numpy_names = [
        (builder, f"{module}.multiarray.{builder.__name__}")  # type: ignore[union-attr]
        for builder in (scalar, array)
        for module in ("numpy.core", "numpy._core")
    ]
    nodes = ("AnyNode", "BooleanNode", "EnumNode", "FloatNode", "IntegerNode", "StringNode")
    return [
        argparse.Namespace,
        *(collections.defaultdict, dict, list, tuple, int, float, bool, str, typing.Any),
        (int, "__builtin__.long"),
        (str, "__builtin__.unicode"),
        *(
            omegaconf.DictConfig,
            omegaconf.ListConfig,
            omegaconf.base.Metadata,
            omegaconf.base.ContainerMetadata,
        ),
        *(getattr(omegaconf.nodes, name) for name in nodes),
        *numpy_names,
        np.ndarray,
        np.dtype,
        *{type(np.dtype(code)) for code in "?bBhHiIlLqQefd"},
        *(
            (meter, f"{module}.{meter.__name__}")
            for meter in (meters.AverageMeter, meters.TimeMeter, meters.StopwatchMeter)
            for module in ("fairseq.meters", "fairseq.logging.meters")
        ),
    ]
