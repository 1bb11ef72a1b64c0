"""The settings of `decode`, and of `check` and `rescore`, which take a part of them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Optional, Tuple

from ..backports import Annotated
from .generator import fairseqs
from .model import ModelSettings, of_inputs
from .option import FILE, Changes, Option, Setting, Settings, refuse_with, refuse_without
from .registry import RuleKeywords, SearchKeywords
from .search import WORD_LISTS, ControlSettings, SearchSettings
from .text import ReadingSettings, SourceSettings, SuspectSettings, column_of

DEFAULT_SEARCH = "beam"
MAX_TOKENS = 12000  # fairseq-generate's default


@dataclass(frozen=True)
class TextSearchSettings(SearchSettings):
    """The settings of a search, and those that overrule what a model stores."""

    title = f"decoding (the defaults are the model's own settings, and --search {DEFAULT_SEARCH})"

    max_new_tokens: Annotated[
        Optional[int], Option("the most output tokens, not counting EOS or a forced <s>", at_least=1)
    ] = None
    no_force_bos: Annotated[bool, of_inputs("do not force <s>, although the model's own settings say so")] = False


@dataclass(frozen=True)
class DeviceSettings(Settings):
    title = "running"

    cpu: Annotated[bool, fairseqs("use the CPU even if there is a GPU", changes=Changes.ROUNDING)] = False
    fp16: Annotated[bool, fairseqs("decode in half precision")] = False
    bf16: Annotated[bool, fairseqs("decode in bfloat16, which is coarser but does not overflow")] = False
    user_dir: Annotated[Optional[str], of_inputs("your own fairseq extension, with an architecture or a search")] = None

    @property
    def is_half(self) -> bool:
        if self.bf16:
            refuse_with("bf16", self.explicit("fp16"))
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
            f"the most source tokens that are read and saved together; {MAX_TOKENS} by default, without --batch-size",
            at_least=1,
            changes=Changes.ROUNDING,
        ),
    ] = None
    quiet: Annotated[bool, Option("no progress bar, and warnings only", changes=Changes.NOTHING)] = False


@dataclass(frozen=True)
class RerankingSettings(Settings):
    title = "reranking"

    rerank: Annotated[
        Optional[str], of_inputs("choose among --nbest candidates by the weights of `rerank --tune`", metavar=FILE)
    ] = None
    rerank_scorer: Annotated[
        Tuple[str, ...], Option("a scorer of yours that has a weight there", metavar="MODULE:FUNCTION", repeats=True)
    ] = ()
    rerank_utility: Annotated[
        Tuple[str, ...], Option("a utility of yours that has a weight there", metavar="MODULE:FUNCTION", repeats=True)
    ] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.rerank is None:
            refuse_without("--rerank", self.explicit())


@dataclass(frozen=True)
class OutputSettings(Settings):
    title = "input"

    output_format: Annotated[
        Literal["text", "jsonl"],
        Option(
            "jsonl has scores, the n best and the trace; by default as the output is named", changes=Changes.NOTHING
        ),
    ] = "text"
    words: Annotated[
        bool, Option("write JSON Lines with each word's confidence, and the part of the source that it translates")
    ] = False
    restart: Annotated[bool, Option("discard an unfinished run, and do not resume it", changes=Changes.NOTHING)] = False
    resume_with_new_code: Annotated[
        bool, Option("resume although the code in --user-dir has changed", changes=Changes.NOTHING)
    ] = False
    buffer_size: Annotated[
        int, Option("lines read and sorted by length at a time", at_least=1, changes=Changes.ROUNDING)
    ] = 2000
    split_sentences: Annotated[bool, Option("decode each line's sentences apart, for any model and task")] = False
    split_language: Annotated[
        Optional[str], of_inputs("whose abbreviations the splitting knows; by default the source language")
    ] = None
    retry_loops: Annotated[
        bool, Option("decode looping and empty outputs again, also when sampling, streaming or listing the n best")
    ] = False
    on_bad_line: Annotated[
        Literal["stop", "skip"],
        Option("skip gives an empty result for a line that cannot be read, or is too long", changes=Changes.NOTHING),
    ] = "stop"
    keep_fields: Annotated[
        bool, Option("write each input record or row back, with the result added", changes=Changes.NOTHING)
    ] = False
    output_field: Annotated[str, Option("the name that --keep-fields adds", changes=Changes.NOTHING)] = "output"
    reranking: RerankingSettings = field(default_factory=RerankingSettings)
    draft_field: Annotated[
        Optional[str],
        Option(
            "the key or column of a guess at each output, such as an older translation; it only saves time",
            metavar="KEY",
            changes=Changes.NOTHING,
        ),
    ] = None


def _opting_out(text: str) -> Option:
    return Option(text, changes=Changes.NOTHING)  # A run that resumes compares what follows from these flags.


@dataclass(frozen=True)
class OptOutSettings(Settings):
    title = "turning defaults off"

    raw: Annotated[bool, _opting_out("no splitting, protecting or mending, as in fairseq-generate")] = False
    no_split_sentences: Annotated[bool, _opting_out("translate each line whole")] = False
    no_keep_placeholders: Annotated[
        bool, _opting_out("give the model placeholders, and text that it cannot read, as they are")
    ] = False
    no_retry_loops: Annotated[bool, _opting_out("give looping and empty outputs no second try")] = False
    no_mending: Annotated[bool, _opting_out("only name an output's faults, and decode nothing again")] = False
    no_chat: Annotated[bool, _opting_out("give a chat model plain text to continue")] = False
    no_stored_settings: Annotated[
        bool, _opting_out("ignore the decoding settings that the model stores for itself or for a task")
    ] = False
    no_sampling: Annotated[bool, _opting_out("ignore only a language model's stored sampling")] = False
    no_penalty_skips_prompt: Annotated[bool, _opting_out("penalize the prompt's tokens under a template too")] = False


@dataclass(frozen=True)
class TextDefaults:
    """What is done to the text without being asked for. It is decided for each model and run, and has no flags."""

    apply: bool = False  # False where a search is measured, and in a run that began without these defaults.
    splits: bool = False  # A translation of several sentences is split into them.
    protects: bool = False  # Placeholders, and what the model cannot read, come through unchanged.
    retries: bool = False  # Looping and empty outputs get a second try.
    mends: bool = False  # So do omissions, changed numbers, copies and <unk>.
    finds_omissions: bool = False
    raises_limit: bool = False  # A translation that fairseq's default limit has cut is tried again with more room.
    ends_loops: bool = False  # A chat's answer that loops is ended long before its limit.
    spares_prompt: bool = False  # The penalty of a second try skips the prompt.
    escapes_breaks: bool = False  # A line break is written as a backslash and an n.
    by_task: Mapping[str, DecodeSettings] = field(default_factory=dict)  # for a line that begins with that prefix

    def as_flags(self) -> dict[str, bool]:
        """The defaults that decide the results, as the flags that would turn them off."""
        return {
            "no_split_sentences": not self.splits,
            "no_keep_placeholders": not self.protects,
            "no_retry_loops": not self.retries,
            "no_mending": not self.mends,
            "no_stored_settings": not self.by_task,
        }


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
    opting_out: OptOutSettings = field(default_factory=OptOutSettings)
    by_default: TextDefaults = field(default_factory=TextDefaults)

    @property
    def may_split(self) -> bool:
        return self.output.split_sentences or self.by_default.splits

    def decisive(self) -> list[str]:
        """The settings that decide the results, with the model's files and the input's symbols."""
        is_coarse = self.searching.generator.int8 or self.running.is_half
        names = self.changing(Changes.RESULTS, Changes.ROUNDING) if is_coarse else self.changing(Changes.RESULTS)
        unused = SearchKeywords.declared().keys() - self.searching.chosen.settings.keys() - self.explicit().keys()
        unused |= RuleKeywords.declared().keys() - self.explicit().keys()
        return [name for name in names if name not in unused]

    def controls(self) -> dict[str, Any]:
        """The settings that say what text an output must have, or must not."""
        return {**self.searching.rules.explicit(*WORD_LISTS), **self.control.explicit()}

    def defaults(self) -> dict[str, Any]:
        return {**{name: setting.default for name, setting in self.declared().items()}, **self.searching.defaults()}

    def in_effect(self) -> dict[str, Any]:
        return {**self.defaults(), **self.explicit()}


@dataclass(frozen=True)
class CheckSettings(Settings):
    title = "running"

    sentences: Annotated[
        Optional[int],
        Option("by default as many as fairseq's search decodes in about 20 s", at_least=1, at_most=100_000),
    ] = None
    device: DeviceSettings = field(default_factory=DeviceSettings)
    model: ModelSettings = field(default_factory=ModelSettings)


@dataclass(frozen=True)
class RescoreSettings(Settings):
    title = "input"

    target_field: Annotated[Optional[str], Option("the targets are JSON Lines, and this key holds the text")] = None
    decoding: DecodeSettings = field(default_factory=DecodeSettings)
    target_column: Annotated[Optional[str], column_of("the targets are")] = None

    @classmethod
    def sections(cls, title: str = "") -> Iterator[tuple[str, Setting]]:
        groups = (DeviceSettings, ReadingSettings, SourceSettings, ModelSettings)
        taken = {
            *("target_field", "target_column", "force_bos", "no_force_bos", "quiet", "no_chat", "raw", "words"),
            *(name for group in groups for name in group.declared()),
        }
        return (section for section in super().sections(title) if section[1].name in taken)
