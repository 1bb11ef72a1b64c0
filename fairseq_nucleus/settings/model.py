"""The settings that say where a model's parts are, and how its text is split."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any, Literal, Optional, Tuple

from ..backports import Annotated
from ..errors import SettingsError
from .option import FILE, TEXT, Changes, Option, Settings, refuse_with, refuse_without

SOURCE_FIELD = "{source}"
# What fairseq publishes for its BART downloads. Forcing <s> helps one and hurts the other.
PRESETS: dict[str, dict[str, float]] = {
    "xsum": {"beam": 6, "lenpen": 1, "max_len_b": 60, "min_len": 10, "no_repeat_ngram_size": 3},
    "cnndm": {"beam": 4, "lenpen": 2, "max_len_b": 140, "min_len": 55, "no_repeat_ngram_size": 3, "force_bos": True},
}
PRESET_OF_DOWNLOAD = {"bart.large.xsum": "xsum", "bart.large.cnn": "cnndm"}  # by the folder that it unpacks to


def of_inputs(text: str, **declared: Any) -> Option:
    return Option(text, changes=Changes.INPUTS, **declared)


@dataclass(frozen=True)
class TrustSettings(Settings):
    trust_checkpoint: Annotated[
        bool, Option("load a checkpoint even though it can run code", changes=Changes.NOTHING)
    ] = False


@dataclass(frozen=True)
class ModelSettings(TrustSettings):
    title = "model"

    path: Annotated[
        Optional[str],
        of_inputs(
            "the checkpoint, or several joined by colons (default: model.pt or checkpoint_best.pt)", metavar=FILE
        ),
    ] = None
    data_bin: Annotated[
        Optional[str],
        of_inputs(
            "binarized data, which has the dictionaries (default: the model's folder, or the data that it names)",
            metavar="FOLDER",
        ),
    ] = None
    task: Annotated[
        Optional[Literal["translation"]],
        Option("decode a model of your own task as a plain translation model", changes=Changes.NOTHING),
    ] = None
    source_lang: Annotated[
        Optional[str],
        Option("the input's language, such as en or eng_Latn (default: the checkpoint's)", short_flag="-s"),
    ] = None
    target_lang: Annotated[
        Optional[str], Option("the output's language, spelled as the model does", short_flag="-t")
    ] = None
    lang_dict: Annotated[
        Optional[str], Option("a multilingual checkpoint's languages, in the order of their tags", metavar=FILE)
    ] = None
    source_bos: Annotated[
        Optional[Literal["yes", "no"]],
        Option("whether sources begin with <s>; by default as in BART's data, or its published decoding"),
    ] = None
    bpe: Annotated[
        Optional[Literal["sentencepiece", "subword_nmt", "fastbpe", "gpt2", "none"]],
        of_inputs("how words are split, by default as the files in the folder say; none is for whole words"),
    ] = None
    sentencepiece_model: Annotated[Optional[str], of_inputs("in place of sentencepiece.bpe.model", metavar=FILE)] = None
    target_sentencepiece_model: Annotated[Optional[str], of_inputs("a separate target's model", metavar=FILE)] = None
    bpe_codes: Annotated[Optional[str], of_inputs("in place of bpecodes", metavar=FILE)] = None
    target_bpe_codes: Annotated[Optional[str], of_inputs("the target's BPE codes, if they differ", metavar=FILE)] = None
    bpe_vocabulary: Annotated[
        Optional[str], of_inputs("the --vocabulary with which the BPE was applied in training", metavar=FILE)
    ] = None
    target_bpe_vocabulary: Annotated[Optional[str], of_inputs("the target's, if it differs", metavar=FILE)] = None
    bpe_vocabulary_threshold: Annotated[Optional[int], of_inputs("subword-nmt's, as in training", at_least=1)] = None
    gpt2_encoder_json: Annotated[Optional[str], of_inputs("in place of encoder.json", metavar=FILE)] = None
    gpt2_vocab_bpe: Annotated[Optional[str], of_inputs("in place of vocab.bpe", metavar=FILE)] = None
    post_process: Annotated[
        Optional[Literal["subword_nmt", "sentencepiece", "wordpiece", "letter"]],
        Option("the input is already split into subwords: join the output's as fairseq does", bare="subword_nmt"),
    ] = None
    tokenizer: Annotated[
        Optional[Literal["moses", "space"]], Option("before the BPE; moses by default with bpecodes")
    ] = None
    moses_no_dash_splits: Annotated[bool, of_inputs("keep hyphenated words whole")] = False
    moses_no_escape: Annotated[bool, of_inputs("do not turn quotes and brackets into HTML entities")] = False
    normalize_punctuation: Annotated[bool, of_inputs("apply Moses's punctuation normalizer first")] = False
    lowercase: Annotated[bool, of_inputs("lower-case the input; the default if the dictionary has no capitals")] = False
    no_lowercase: Annotated[bool, of_inputs("keep the input's capitals even if the dictionary has none")] = False
    special_tokens: Annotated[bool, Option("read </s>, <extra_id_0> and the like in the input as tokens")] = False
    preset: Annotated[
        Optional[Literal["xsum", "cnndm"]], of_inputs("BART's published decoding settings, in place of the model's own")
    ] = None
    chat: Annotated[bool, of_inputs("put each line in the model's chat template, as a user's message")] = False
    system: Annotated[Optional[str], of_inputs("the system message for --chat", metavar=TEXT)] = None
    prompt_template: Annotated[
        Optional[str],
        of_inputs(
            f"wrap each line in this text, where {SOURCE_FIELD} stands for it, {{source_lang}} and {{target_lang}} for "
            "the languages' names, {KEY} for another field of its record, and \\n for a break",
            metavar=TEXT,
        ),
    ] = None
    # An earlier release began the run, so it goes on as that did: with its input as typed, and no new refusal.
    is_earlier_run: bool = False
    template_arg: Annotated[
        Tuple[str, ...],
        Option(
            "a switch of the model's chat template, such as enable_thinking=false; it may be repeated",
            metavar="KEY=VALUE",
            repeats=True,
        ),
    ] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.no_lowercase:
            refuse_with("no_lowercase", self.explicit("lowercase"))
        if not self.chat:
            refuse_without("--chat", self.explicit("system", "template_arg"))
        for pair in self.template_arg:
            if not ("=" in pair and pair.partition("=")[0].isidentifier()):
                raise SettingsError(f"--template-arg must be KEY=VALUE, got {pair[:80]!r}")
        if self.prompt_template is not None and SOURCE_FIELD not in self.prompt_template:
            raise SettingsError(f"--prompt-template must have {SOURCE_FIELD} in it, got {self.prompt_template!r}")

    @property
    def template_values(self) -> dict[str, Any]:
        return {name: _json_or_text(text) for name, _, text in (pair.partition("=") for pair in self.template_arg)}


def _json_or_text(text: str) -> Any:
    """Python's spellings count too, since a template would take the text "False" for true."""
    words = {"true": True, "false": False, "none": None}
    try:
        return words[text.lower()] if text.lower() in words else json.loads(text)
    except (ValueError, RecursionError):
        return text
