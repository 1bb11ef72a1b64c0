"""The settings of `decode`."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal, Optional

from ..backports import Annotated
from .control import WORD_LISTS, ControlSettings
from .generator import fairseqs
from .group import Settings
from .model import ModelSettings, of_inputs
from .option import Changes, Option, exclude
from .registry import RuleKeywords, SearchKeywords
from .search import SearchSettings
from .text import ReadingSettings, SourceSettings, SuspectSettings

DEFAULT_SEARCH = "beam"
MAX_TOKENS = 12000  # fairseq-generate's default


@dataclass(frozen=True)
class TextSearchSettings(SearchSettings):
    """With the settings that overrule a model's own."""

    title = f"decoding (the defaults are the model's own settings, and --search {DEFAULT_SEARCH})"

    max_new_tokens: Annotated[
        Optional[int], Option("the most output tokens, not counting EOS or a forced <s>", at_least=1)
    ] = None
    no_force_bos: Annotated[bool, of_inputs("do not force <s>, although the model's own settings say so")] = False


@dataclass(frozen=True)
class DeviceSettings(Settings):
    title = "running"

    cpu: Annotated[bool, fairseqs("even if there is a GPU", changes=Changes.ROUNDING)] = False
    fp16: Annotated[bool, fairseqs("decode in half precision")] = False
    bf16: Annotated[bool, fairseqs("or in bfloat16, which is coarser but does not overflow")] = False
    user_dir: Annotated[Optional[str], of_inputs("your own fairseq extension, with an architecture or a search")] = None

    @property
    def is_half(self) -> bool:
        if self.bf16:
            exclude("bf16", self.explicit("fp16"))
        return self.fp16 or self.bf16


@dataclass(frozen=True)
class RunSettings(DeviceSettings):
    batch_size: Annotated[
        Optional[int],
        fairseqs("the most sentences that are read and saved together", at_least=1, changes=Changes.ROUNDING),
    ] = None
    max_tokens: Annotated[
        Optional[int],
        fairseqs(
            f"likewise, the most source tokens; {MAX_TOKENS} by default, without --batch-size",
            at_least=1,
            changes=Changes.ROUNDING,
        ),
    ] = None
    quiet: Annotated[bool, Option("no progress bar, and warnings only", changes=Changes.NOTHING)] = False


@dataclass(frozen=True)
class OutputSettings(Settings):
    title = "running"

    output_format: Annotated[
        Literal["text", "jsonl"], Option("jsonl has scores, the n best and the trace", changes=Changes.NOTHING)
    ] = "text"
    restart: Annotated[bool, Option("discard an unfinished run, and do not resume it", changes=Changes.NOTHING)] = False
    buffer_size: Annotated[
        int, Option("lines read and sorted by length at a time", at_least=1, changes=Changes.ROUNDING)
    ] = 2000
    split_sentences: Annotated[bool, Option("decode each line's sentences apart, and join their outputs")] = False
    split_language: Annotated[
        Optional[str], of_inputs("whose abbreviations --split-sentences knows; by default the model's source language")
    ] = None
    retry_loops: Annotated[
        bool, Option("decode the lines that loop again with the penalty, and keep the new text if the loop is gone")
    ] = False
    on_bad_line: Annotated[
        Literal["stop", "skip"],
        Option("skip gives an empty result for a line that cannot be read, or is too long", changes=Changes.NOTHING),
    ] = "stop"
    keep_fields: Annotated[
        bool, Option("write each input record or row back, with the result added", changes=Changes.NOTHING)
    ] = False
    output_field: Annotated[str, Option("the name of that key or column", changes=Changes.NOTHING)] = "output"


@dataclass(frozen=True)
class DecodeSettings(Settings):
    searching: TextSearchSettings = field(default_factory=TextSearchSettings)
    control: ControlSettings = field(default_factory=ControlSettings)
    running: RunSettings = field(default_factory=RunSettings)
    output: OutputSettings = field(default_factory=OutputSettings)
    reading: ReadingSettings = field(default_factory=ReadingSettings)
    sources: SourceSettings = field(default_factory=SourceSettings)
    suspects: SuspectSettings = field(default_factory=SuspectSettings)
    model: ModelSettings = field(default_factory=ModelSettings)

    def decisive(self) -> list[str]:
        """The settings that decide the results, with the model's files and the input's symbols."""
        is_coarse = self.searching.generator.int8 or self.running.is_half
        names = self.changing(Changes.RESULTS, Changes.ROUNDING) if is_coarse else self.changing(Changes.RESULTS)
        of_others = SearchKeywords.declared().keys() - self.searching.chosen.settings.keys() - self.explicit().keys()
        of_others |= RuleKeywords.declared().keys() - self.explicit().keys()
        return [name for name in names if name not in of_others]

    def controls(self) -> dict[str, Any]:
        """Those that hold an output to a text."""
        return {**self.searching.rules.explicit(*WORD_LISTS), **self.control.explicit()}

    def defaults(self) -> dict[str, Any]:
        return {**{name: setting.default for name, setting in self.declared().items()}, **self.searching.defaults()}

    def in_effect(self) -> dict[str, Any]:
        return {**self.defaults(), **self.explicit()}
