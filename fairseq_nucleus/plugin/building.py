"""Builds a model around its checkpoint's tensors, so that no weight is drawn at random or held twice."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from fairseq.models import ARCH_MODEL_REGISTRY
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from .patching import wrap

_RANDOM_FILLS = ("normal_", "uniform_", "kaiming_uniform_")
# Their models save all that they draw at random, and load it as it is. A user's model may do neither.
_KNOWN_PACKAGES = ("fairseq", "fairseq_nucleus")


def build_for_loading(build: Callable[..., nn.Module], cfg: Any, *args: Any, **options: Any) -> nn.Module:
    """Wraps a task's `build_model`. The weights hold anything until `load_state_dict`, which takes its tensors over."""
    model_class = ARCH_MODEL_REGISTRY.get(getattr(cfg, "_name", None) or getattr(cfg, "arch", None))
    if model_class is None or model_class.__module__.partition(".")[0] not in _KNOWN_PACKAGES:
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
