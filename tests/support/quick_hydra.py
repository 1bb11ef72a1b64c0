"""hydra takes longer to compose a config than a tiny model takes to decode. These shortcuts change no config."""

import copy
import functools
import sys
from types import SimpleNamespace

import hydra
from fairseq.dataclass import utils as dataclass_utils
from hydra._internal import config_repository
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra.core.override_parser.overrides_parser import OverridesParser

from fairseq_nucleus.plugin import flags

hydras_compose = dataclass_utils.compose


@functools.lru_cache(None)
def _composed(name, overrides, strict):
    return hydras_compose(name, overrides=list(overrides), strict=strict)  # fairseq copies it


@functools.lru_cache(None)
def _composed_by_groups(name, overrides, strict):
    """Few commands differ in their groups, such as task=translation. hydra too sets the values in them last."""

    def compose(name, overrides):
        values = [override for override in overrides if "." in override.partition("=")[0]]
        config = copy.deepcopy(_composed(name, tuple(other for other in overrides if other not in values), strict))
        ConfigLoaderImpl._apply_overrides_to_config(OverridesParser.create().parse_overrides(values), config)
        return config

    return flags._compose(compose, name, overrides)


def install():
    parse, parsed = OverridesParser.parse_rule, {}

    def parse_once(parser, text, rule):
        if (text, rule) not in parsed:
            parsed[text, rule] = parse(parser, text, rule)
        return copy.copy(parsed[text, rule])

    OverridesParser.parse_rule = parse_once
    if hydra.__version__.startswith("1.0"):
        compose, initialize = _composed_by_groups, sys.modules["hydra.experimental.initialize"]
    else:
        compose, initialize = _composed, sys.modules["hydra.initialize"]
        config_repository.copy = SimpleNamespace(deepcopy=copy.copy)  # of every registered config, each time
    dataclass_utils.compose = lambda name, overrides, strict: compose(name, tuple(overrides), strict)
    # It reads the source of every frame on pytest's stack, to learn that fairseq called it.
    initialize.detect_calling_file_or_module_from_stack_frame = lambda depth: (dataclass_utils.__file__, None)
