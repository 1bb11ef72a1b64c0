"""Loads fairseq checkpoints through torch's restricted unpickler, so that they run no code."""

from __future__ import annotations

import argparse
import collections
import logging
import os
import re
import typing
from collections.abc import Callable
from typing import Any
from unittest import mock

import numpy as np
import omegaconf
import torch
from fairseq import checkpoint_utils
from fairseq.data import Dictionary
from fairseq.data.multilingual import multilingual_utils
from fairseq.logging import meters
from torch.torch_version import TorchVersion

from ..devices import is_out_of_memory
from ..errors import InputError
from .patching import wrap

logger = logging.getLogger("fairseq_nucleus")

# Earlier releases cannot be given an allow-list, and load anything by default.
RESTRICTS = TorchVersion(torch.__version__) >= "2.6"
_torch_load = torch.load
_trusted = False
# Under this key of its extra state, a checkpoint says what fairseq's settings cannot: attributes for its model.
TRAITS = "fairseq_nucleus"
_KNOWN_TRAITS = ("absent_tokens", "has_bos", "has_start_symbol")
_traits_by_path: dict[str, dict[str, Any]] = {}
_TABLE_MISMATCH = re.compile(
    r"size mismatch for \S*?(encoder|decoder)\S*(?:embed_tokens|output_projection|embed_out|fc_out|fc3)\S*: "
    r"\D+(\d+).*current model\D+(\d+)"
)


def install() -> None:
    if RESTRICTS:
        torch.serialization.add_safe_globals(_allowed())
    wrap(checkpoint_utils, "load_checkpoint_to_cpu", _load_to_cpu)
    wrap(checkpoint_utils, "load_model_ensemble_and_task", _load_models)


def trust_all(trusted: bool) -> None:
    global _trusted
    _trusted = trusted


def load(file: Any, name: str, trusted: bool = False, **options: Any) -> Any:
    """`torch.load`, with one plain sentence for a file that is unsafe or broken."""
    # torch's own switch serves the commands that do not have our flag, such as fairseq-train.
    trusted = trusted or _trusted or os.environ.get("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD") == "1"
    if not (RESTRICTS or trusted):
        logger.warning(f"torch {torch.__version__} cannot stop {name} from running code: that needs torch 2.6")
    try:
        return _torch_load(file, **{**options, "weights_only": RESTRICTS and not trusted})
    except Exception as error:  # an unpickler fed other bytes can raise anything
        if is_out_of_memory(error):
            raise
        if isinstance(error, PermissionError):
            raise InputError(f"cannot read {name}: {error.strerror}") from None
        found = re.search(r"GLOBAL (\S+)|but got <class '([^']+)'", str(error))
        if found:
            raise InputError(
                f"{name} holds {found[1] or found[2]}, which could run code when loaded: "
                "if you trust the file, add --trust-checkpoint"
            ) from None
        raise InputError(f"{name} is not a checkpoint, or is cut short ({type(error).__name__})") from error


def load_fairseq(file: Any, name: str, trusted: bool = False, **options: Any) -> dict[str, Any]:
    state = load(file, name, trusted, **options)
    if not (isinstance(state, dict) and "model" in state and {"optimizer_history", "best_loss"} & set(state)):
        raise InputError(f"{name} was saved by torch, but is not a fairseq checkpoint")
    return state


def no_settings(checkpoint: str) -> InputError:
    return InputError(f"{checkpoint} holds weights, but not the settings to build a model from")


def wrong_dictionary(dictionary: str, symbols: int, checkpoint: str, rows: int) -> InputError:
    return InputError(f"{dictionary} has {symbols:,} symbols, but {checkpoint} was trained with {rows:,}")


def _load_models(stock: Callable[..., Any], filenames: Any, *args: Any, **kwargs: Any) -> Any:
    try:
        loaded = stock(filenames, *args, **kwargs)
        for model, path in zip(loaded[0], filenames, strict=False):
            vars(model).update(_traits_by_path.get(str(path), {}))
        return loaded
    except (RuntimeError, ValueError, AssertionError, KeyError) as error:
        name = " or ".join(map(str, filenames))
        if (found := _TABLE_MISMATCH.search(str(error))) and found[2] != found[3]:
            side = "source" if found[1] == "encoder" else "target"
            raise wrong_dictionary(f"the {side} dictionary", int(found[3]), name, int(found[2])) from None
        if "requires a joined dictionary" in str(error):
            raise InputError(f"the source and target dictionaries differ, but {name} was trained with one") from None
        if "Neither args nor cfg" in str(error):
            raise no_settings(name) from None
        if "Could not infer model type" in str(error):
            raise InputError(f"the architecture of {name} is not registered: name its code with --user-dir") from None
        raise


def _load_to_cpu(stock: Callable[..., Any], path: Any, arg_overrides: Any = None, *args: Any, **kwargs: Any) -> Any:
    trusted = bool(arg_overrides and arg_overrides.get("trust_checkpoint"))
    with mock.patch.object(torch, "load", lambda file, **options: load_fairseq(file, str(path), trusted, **options)):
        state = stock(path, arg_overrides, *args, **kwargs)
    _traits_by_path[str(path)] = traits_of(state)
    return state


def traits_of(state: dict[str, Any]) -> dict[str, Any]:
    stored = (state.get("extra_state") or {}).get(TRAITS, {})
    return {name: stored[name] for name in _KNOWN_TRAITS if name in stored}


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
        Dictionary,
        *(multilingual_utils.EncoderLangtok, multilingual_utils.LangTokSpec, multilingual_utils.LangTokStyle),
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
