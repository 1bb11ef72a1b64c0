"""The settings of `rerank` and `filter`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, Optional, Tuple

from ..backports import Annotated
from ..errors import SettingsError
from .decode import DecodeSettings, DeviceSettings
from .model import ModelSettings
from .option import FILE, Option, Setting, Settings, refuse_with, refuse_without
from .text import ReadingSettings, SourceSettings, column_of

MODEL_KINDS = ("forward", "reverse", "lm")
# What may follow a model's name. A weights file can hold these, so none of them may load code.
MODEL_FLAGS = (
    *(name for name in ModelSettings.declared() if name != "trust_checkpoint"),
    *SourceSettings.declared(),
    *("force_bos", "no_force_bos", "no_chat"),
)
PairFault = Literal["empty", "loop", "short", "number", "copied", "unknown"]  # the suspect kinds that text alone shows


def _repeated(text: str, metavar: str) -> Option:
    return Option(text, metavar=metavar, repeats=True)


def _field_of(subject: str) -> Option:
    return Option(f"the {subject} are JSON Lines, and this key holds the text")


@dataclass(frozen=True)
class ScoreSettings(Settings):
    title = 'scores (each may be repeated; a model\'s own flags go inside its quotes, as in "MODEL --truncate")'

    forward: Annotated[Tuple[str, ...], _repeated("its log-probability of the candidate", "MODEL")] = ()
    reverse: Annotated[
        Tuple[str, ...], _repeated("its log-probability of the source, given the candidate", "MODEL")
    ] = ()
    lm: Annotated[Tuple[str, ...], _repeated("a language model's log-probability of the candidate", "MODEL")] = ()
    utility: Annotated[
        Tuple[str, ...], _repeated("agreement with the other candidates: words, chrf or MODULE:FUNCTION", "NAME")
    ] = ()
    scorer: Annotated[
        Tuple[str, ...], _repeated("your MODULE:FUNCTION of a list of sources and a list of candidates", "NAME")
    ] = ()


@dataclass(frozen=True)
class ScoringSettings(Settings):
    """What both commands take."""

    title = "weights and models"

    weights: Annotated[Optional[str], Option("each score's weight, and its model, as JSON", metavar=FILE)] = None
    source_lang: Annotated[
        Optional[str], Option("the sources' language; --reverse gets the two swapped", short_flag="-s")
    ] = None
    target_lang: Annotated[Optional[str], Option("the candidates' language", short_flag="-t")] = None
    trust_checkpoint: Annotated[
        bool, Option("load the checkpoints that this command names, even though they can run code")
    ] = False
    int8: Annotated[bool, Option("use int8 matrix products on the CPU")] = False
    quiet: Annotated[bool, Option("no progress bar, and warnings only")] = False
    scores: ScoreSettings = field(default_factory=ScoreSettings)
    device: DeviceSettings = field(default_factory=DeviceSettings)

    def running(self) -> dict[str, object]:
        """The keywords of `decode` that hold for all models."""
        return self.explicit("int8", *DeviceSettings.declared())


@dataclass(frozen=True)
class TuningSettings(Settings):
    title = "tuning"

    tune: Annotated[bool, Option("fit the weights to --reference, and write them to --weights")] = False
    metric: Annotated[
        str, Option("what to tune for: bleu, chrf, chrf++, ter, rouge or MODULE:FUNCTION", metavar="NAME")
    ] = "bleu"
    tokenize: Annotated[Optional[str], Option("sacreBLEU's tokenizer for BLEU", metavar="NAME")] = None
    lowercase: Annotated[bool, Option("BLEU ignores case")] = False
    chrf_lowercase: Annotated[bool, Option("chrF ignores case")] = False
    reference_field: Annotated[Optional[str], _field_of("references")] = None
    reference_column: Annotated[Optional[str], column_of("the references are")] = None


@dataclass(frozen=True)
class RerankSettings(Settings):
    title = "input"

    source_field: Annotated[Optional[str], _field_of("sources")] = None
    source_column: Annotated[Optional[str], column_of("the sources are")] = None
    as_is: Annotated[bool, Option("join no subwords, and tune on lower-cased or tokenized text as it is")] = False
    output_format: Annotated[
        Literal["text", "jsonl"], Option("jsonl has every candidate and score; by default as the output is named")
    ] = "text"
    reading: ReadingSettings = field(default_factory=ReadingSettings)
    scoring: ScoringSettings = field(default_factory=ScoringSettings)
    tuning: TuningSettings = field(default_factory=TuningSettings)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.tuning.tune:
            refuse_without("--tune", self.tuning.explicit())


@dataclass(frozen=True)
class FilterSettings(Settings):
    title = "filtering"

    min_score: Annotated[Optional[float], Option("drop the pairs whose total is lower")] = None
    keep_share: Annotated[
        Optional[float], Option("keep this share of all pairs, by their totals", above=0, at_most=1)
    ] = None
    allow: Annotated[
        Tuple[PairFault, ...],
        _repeated("keep suspect pairs of this kind; it may be repeated", "KIND"),
    ] = ()
    report: Annotated[
        Optional[str], Option("write each pair's faults, scores and total, as JSON Lines", metavar=FILE)
    ] = None
    on_bad_line: Annotated[Literal["stop", "skip"], Option("skip drops a pair that cannot be read")] = "stop"
    encoding: Annotated[str, Option("the encoding of files without a byte order mark")] = "utf-8"
    source_field: Annotated[Optional[str], _field_of("sources")] = None
    source_column: Annotated[Optional[str], column_of("the sources are")] = None
    target_field: Annotated[Optional[str], _field_of("targets")] = None
    target_column: Annotated[Optional[str], column_of("the targets are")] = None
    scoring: ScoringSettings = field(default_factory=ScoringSettings)

    def __post_init__(self) -> None:
        super().__post_init__()
        limits, scores = self.explicit("min_score", "keep_share"), self.explicit("weights", *ScoreSettings.declared())
        if self.min_score is not None:
            refuse_with("min_score", self.explicit("keep_share"))
        if not scores:
            refuse_without("a score: --forward, --reverse, --lm or --scorer", limits)
        elif not (limits or self.report):
            raise SettingsError("the scores need --keep-share or --min-score to drop by, or else --report")

    @classmethod
    def sections(cls, title: str = "") -> Iterator[tuple[str, Setting]]:
        """A pair has no other candidates to agree with."""
        return (section for section in super().sections(title) if section[1].name != "utility")


def model_flags() -> Iterator[tuple[str, Setting]]:
    return (section for section in DecodeSettings.sections() if section[1].name in MODEL_FLAGS)
