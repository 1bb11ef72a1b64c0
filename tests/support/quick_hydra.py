"""hydra takes longer to compose a config than a tiny model takes to decode. These shortcuts change no config."""

import copy
import functools
import sys
from types import SimpleNamespace

import hydra
from fairseq.dataclass import utils as dataclass_utils
from hydra._internal import config_repository
from hydra.core.override_parser.overrides_parser import OverridesParser


def install():
    compose, parse, parsed = dataclass_utils.compose, OverridesParser.parse_rule, {}

    @functools.lru_cache(None)
    def composed(name, overrides, strict):
        return compose(name, overrides=list(overrides), strict=strict)  # fairseq copies it

    def parse_once(parser, text, rule):
        if (text, rule) not in parsed:
            parsed[text, rule] = parse(parser, text, rule)
        return copy.copy(parsed[text, rule])

    dataclass_utils.compose = lambda name, overrides, strict: composed(name, tuple(overrides), strict)
    if hydra.__version__.startswith("1.3"):
        OverridesParser.parse_rule = parse_once
        config_repository.copy = SimpleNamespace(deepcopy=copy.copy)  # of every registered config, each time
        # It reads the source of every frame on pytest's stack, to learn that fairseq called it.
        caller = dataclass_utils.__file__, None
        sys.modules["hydra.initialize"].detect_calling_file_or_module_from_stack_frame = lambda depth: caller
