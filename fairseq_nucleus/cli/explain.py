"""Show why a search wrote what it did for one sentence, step by step."""

from __future__ import annotations

import argparse
import shlex
from collections.abc import Iterator

from ..errors import SettingsError
from ..settings.decode import DecodeSettings, OutputSettings, TextSearchSettings
from ..settings.flags import add_flags, add_model_argument, parsed
from ..settings.generator import PenaltySettings
from ..settings.option import Setting
from ..settings.registry import SearchKeywords
from ..settings.text import ReadingSettings, SuspectSettings

_OF_MANY_LINES = ("batch_size", "max_tokens", "quiet", "search_trace", "search_max_rows", "print_alignment")
_OF_JSON_LINES = ("terms_field", "target_prefix_field")


def _sections() -> Iterator[tuple[str, Setting]]:
    left_out = {
        *_OF_MANY_LINES,
        *_OF_JSON_LINES,
        *OutputSettings.declared(),
        *ReadingSettings.declared(),
        *SuspectSettings.declared(),
    }
    return (section for section in DecodeSettings.sections() if section[1].name not in left_out)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s MODEL SENTENCE [--search SEARCH] [--reference TEXT | --versus SEARCH] [-o FILE.html]"
    add_model_argument(parser)
    parser.add_argument("sentence", metavar="SENTENCE", help="the source, or a language model's prompt")
    rival = parser.add_mutually_exclusive_group()
    rival.add_argument("--reference", metavar="TEXT", help="show at which step this text was lost, and why")
    rival.add_argument("--versus", metavar="SEARCH", help='likewise for the output of this one, as in "beam --beam 10"')
    parser.add_argument("-o", "--output", metavar="FILE.html", help="also write one self-contained page")
    add_flags(parser, _sections())


def run(args: argparse.Namespace) -> None:
    from ..experiments.explain.explanation import explain
    from ..experiments.explain.views import as_page, as_tree
    from ..files.output_file import output_file
    from ..text.text_defaults import with_switches

    flags = parsed(args, (setting.name for _, setting in _sections()))
    asked = DecodeSettings.read({**with_switches(flags), "output_format": "jsonl"})
    versus = None if args.versus is None else _second_search(args.versus, asked)
    found = explain(args.model, args.sentence, asked, args.reference, versus, args.output)
    if args.output is not None:
        with output_file(args.output) as file:
            file.write([as_page(found)])
    print(*as_tree(found), sep="\n")


def _second_search(words: str, first: DecodeSettings) -> DecodeSettings:
    """The settings of --versus: the `first` search's limits and model, but none of what says how to search."""
    parser = argparse.ArgumentParser(prog="--versus", add_help=False, allow_abbrev=False)
    add_flags(parser, (section for section in _sections() if section[1].name in TextSearchSettings.declared()))
    try:
        flags = TextSearchSettings.pick(vars(parser.parse_args(["--search", *shlex.split(words)]))).explicit()
    except ValueError as error:
        raise SettingsError(f"in --versus {words!r}, {error}") from None
    how = {
        "beam",
        "nbest",
        "sampling",
        *first.searching.generator.diversity,
        "diverse_beam_strength",
        *SearchKeywords.declared(),
        *PenaltySettings.declared(),
    }
    shared = {name: value for name, value in first.explicit().items() if name not in how}
    return DecodeSettings.read({**shared, **flags})
