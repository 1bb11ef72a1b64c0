"""Builds a model around its checkpoint's tensors, so that no weight is drawn at random or held twice."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from functools import partial
from typing import Any

from fairseq.dataclass.utils import _set_legacy_defaults, omegaconf_no_object_check
from fairseq.models import ARCH_MODEL_REGISTRY
from omegaconf import DictConfig, OmegaConf
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from .patching import assigned, wrap

_RANDOM_FILLS = ("normal_", "uniform_", "kaiming_uniform_")
# Their models save all that they draw at random, and load it as it is. A user's model may do neither.
_KNOWN_PACKAGES = ("fairseq", "fairseq_nucleus")
_wants_model_alone = ContextVar("wants_model_alone", default=False)


def model_config_alone() -> AbstractContextManager[None]:
    """For a caller that brings its own task, and reads no part of a checkpoint's config but the model's."""
    return assigned(_wants_model_alone, True)


def convert_arguments(convert: Callable[[Namespace], DictConfig], args: Namespace) -> DictConfig:
    """Wraps fairseq's conversion of a checkpoint's `args`, in which hydra takes 0.4 s to compose a whole config.

    A model without a dataclass gets its `args` back from that anyway, and our dataclasses refer to no other part.
    """
    model_class = ARCH_MODEL_REGISTRY.get(getattr(args, "arch", None))
    if model_class is None or not _wants_model_alone.get():
        return convert(args)
    if getattr(model_class, "__dataclass", None) and _package_of(model_class) != "fairseq_nucleus":
        return convert(args)
    model = Namespace(**{**vars(args), "_name": args.arch})
    _set_legacy_defaults(model, model_class)
    cfg = OmegaConf.create()
    with omegaconf_no_object_check():
        cfg.model = model
    return cfg


def _package_of(model_class: type) -> str:
    return model_class.__module__.partition(".")[0]


def build_for_loading(build: Callable[..., nn.Module], cfg: Any, *args: Any, **options: Any) -> nn.Module:
    """Wraps a task's `build_model`. The weights hold anything until `load_state_dict`, which takes its tensors over."""
    model_class = ARCH_MODEL_REGISTRY.get(getattr(cfg, "_name", None) or getattr(cfg, "arch", None))
    if model_class is None or _package_of(model_class) not in _KNOWN_PACKAGES:
        return build(cfg, *args, **options)
    with _WithoutRandomFills():
        model = build(cfg, *args, **options)
    wrap(model, "load_state_dict", partial(_take_state, model))
    return model


class _WithoutRandomFills(TorchFunctionMode):
    """It holds for one thread only. Memory that is never written to takes no room."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(function, "__name__", "") in _RANDOM_FILLS:
            return args[0] if args else kwargs["tensor"]
        return function(*args, **(kwargs or {}))


def _take_state(model: nn.Module, load: Callable[..., Any], state: dict[str, Tensor], **options: Any) -> Any:
    del model.load_state_dict  # Any later call is fairseq's own.
    # A hook sees the state after fairseq has renamed the weights of an old checkpoint.
    with model._register_load_state_dict_pre_hook(_adopt_weights, with_module=True):
        result = load(state, **options)
    state.clear()  # fairseq leaves it in a reference cycle, which would keep the matrices after they are packed.
    return result


def _adopt_weights(model: nn.Module, state: dict[str, Tensor], *_: Any) -> None:
    """torch then copies each weight onto itself, which costs nothing, and reports those that do not fit."""
    weights = {
        name: weight
        for name, weight in model.state_dict(keep_vars=True).items()
        if isinstance(weight, nn.Parameter) and getattr(state.get(name), "shape", None) == weight.shape
        if not weight.is_meta  # Its own module loads it.
    }
    taken = set()
    for weight, stored in {weight: state[name] for name, weight in weights.items()}.items():  # once for tied weights
        stored.data = stored.to(weight.dtype).contiguous()  # This frees a 16-bit original at once.
        is_shared = stored.storage_offset() > 0 or stored.data_ptr() in taken
        weight.data = stored.clone() if is_shared else stored
        taken.add(stored.data_ptr())
    state.update({name: weight.data for name, weight in weights.items()})
