"""Every decoding setting, with its help and its checks, for flags and Python alike."""

from __future__ import annotations

from dataclasses import dataclass, field, fields
from typing import Any

from . import rules
from .errors import SettingsError
from .rules import FILE, NUMBER, SWITCH, Rule, Table, need, one_of, shown, whole_from

NUCLEUS_SEARCHES = ("p-exact", "dynamic-beam")
SEARCHES = (*NUCLEUS_SEARCHES, "penalty", "beam", "contrastive")
DEFAULT_P = 0.6
DEFAULT_SCORES = "renormalized"
DEFAULT_ALPHA = 1.5
DEFAULT_WINDOW = 100
DEFAULT_SPACE = "centered"
DEFAULT_CONTRASTIVE_ALPHA = 0.5
TRUNCATIONS = ("sampling_topk", "sampling_topp", "sampling_typical", "sampling_eta", "sampling_mirostat")


_MASS = Rule(float, "in (0, 1]", lambda value: 0 < value <= 1)
_POSITIVE = Rule(float, "above 0", lambda value: value > 0)

# The flags that this package adds, by their names in fairseq's generation config.
FLAGS: Table = {
    "search": (
        one_of(*SEARCHES),
        "decode with p-exact, dynamic-beam, penalty, beam (fairseq's beam search on the same generator), or "
        "contrastive; --beam then caps the live prefixes of each sentence",
    ),
    "search_p": (_MASS, f"nucleus mass for p-exact and dynamic-beam, in (0, 1] (default: {DEFAULT_P})"),
    "search_scores": (
        one_of(DEFAULT_SCORES, "original"),
        f"whether p-exact adds up renormalized or original log-probabilities (default: {DEFAULT_SCORES})",
    ),
    "repetition_penalty": (
        Rule(float, "at least 1", lambda value: value >= 1),
        f"weaken recent tokens by this factor, with any search (default: {DEFAULT_ALPHA} for penalty, else 1)",
    ),
    "penalty_window": (
        whole_from(-1),
        f"how many recent tokens are penalized; 0 is none, -1 is all (default: {DEFAULT_WINDOW})",
    ),
    "penalty_target_len": (whole_from(1), "weaken EOS until this many tokens are generated (default: off)"),
    "penalty_space": (
        one_of(DEFAULT_SPACE, "logits", "logprobs"),
        f"the values that the penalty scales: centered, logits or logprobs (default: {DEFAULT_SPACE})",
    ),
    "contrastive_alpha": (
        Rule(float, "in [0, 1]", lambda value: 0 <= value <= 1),
        f"how much contrastive search shuns tokens like earlier ones (default: {DEFAULT_CONTRASTIVE_ALPHA})",
    ),
    "sampling_typical": (_MASS, "sample from the locally typical tokens of this mass"),
    "sampling_eta": (Rule(float, "in (0, 1)", lambda value: 0 < value < 1), "eta sampling, with this epsilon"),
    "sampling_mirostat": (_POSITIVE, "Mirostat sampling, aiming at this many bits of surprise a token"),
    "search_trace": (FILE, "write one JSON line for each sentence to this file"),
    "search_max_rows": (
        whole_from(1),
        "the most prefixes decoded at once; changes memory and time, never results (default: from free memory)",
    ),
    "int8": (SWITCH, "use int8 matrix products on the CPU"),
    "force_bos": (SWITCH, "make <s> the first output token; also applies without --search"),
    "trust_checkpoint": (
        SWITCH,
        "load a checkpoint even though it can run code; also applies without --search",
    ),
}
_WORK_WITHOUT_SEARCH = ("force_bos", "trust_checkpoint")

# fairseq's own flags that every search honours.
FAIRSEQ_FLAGS: Table = {
    "beam": (whole_from(1), "the cap on each sentence's live prefixes (default: 5)"),
    "nbest": (whole_from(1), "how many hypotheses to give (default: 1)"),
    "max_len_a": (
        Rule(float, "at least 0", lambda value: value >= 0),
        "the length limit is a x the source's length + b (default: 0)",
    ),
    "max_len_b": (Rule(int, "a whole number"), "default: 200"),
    "min_len": (whole_from(0), "the fewest output tokens (default: 1)"),
    "lenpen": (NUMBER, "rerank by score / length^lenpen (default: 1)"),
    "unkpen": (NUMBER, "subtracted from the log-probability of <unk>"),
    "lm_weight": (NUMBER, "of the fused language model"),
    "temperature": (_POSITIVE, "divides the logits (default: 1)"),
    "no_repeat_ngram_size": (whole_from(0), "let no n-gram of this size repeat"),
    "sampling_topk": (whole_from(1), "sample from the k best tokens"),
    "sampling_topp": (_MASS, "sample from the nucleus of this mass"),
    "print_alignment": (one_of("hard", "soft", bare="hard"), "give hard or soft source alignments"),
}
_RULES = {name: rule for name, (rule, _) in (FLAGS | FAIRSEQ_FLAGS).items()}

# fairseq's flags that select another decoder, with the values that mean "off".
_REFUSED: dict[str, tuple[Any, ...]] = {
    "constraints": (None,),
    "diverse_beam_groups": (None, -1, 0),
    "diversity_rate": (None, -1),
    "match_source_len": (None, False),
    "score_reference": (None, False),
    "print_step": (None, False),
    "retain_iter_history": (None, False),
    "iter_decode_with_beam": (None, 1),
    "iter_decode_with_external_reranker": (None, False),
    "iter_decode_force_max_iter": (None, False),
    "iter_decode_eos_penalty": (None, 0),
    "iter_decode_max_iter": (None, 10),
    "decoding_format": (None,),
}


def check(name: str, value: Any) -> Any:
    return _RULES[name].check(name, value)


def _setting(name: str, default: Any) -> Any:
    return field(default=default, metadata={"name": name})


@dataclass(frozen=True)
class GeneratorSettings:
    """The settings that hold for every search, under the argument names of fairseq's `SequenceGenerator`."""

    beam_size: int = _setting("beam", 5)
    nbest: int = _setting("nbest", 1)
    max_len_a: float = _setting("max_len_a", 0)
    max_len_b: int = _setting("max_len_b", 200)
    min_len: int = _setting("min_len", 1)
    normalize_scores: bool = True
    len_penalty: float = _setting("lenpen", 1.0)
    unk_penalty: float = _setting("unkpen", 0.0)
    temperature: float = _setting("temperature", 1.0)
    no_repeat_ngram_size: int = _setting("no_repeat_ngram_size", 0)
    lm_weight: float = _setting("lm_weight", 1.0)
    print_alignment: str | None = _setting("print_alignment", None)
    force_bos: bool = _setting("force_bos", False)
    int8: bool = _setting("int8", False)
    max_rows: int | None = _setting("search_max_rows", None)
    trace: str | None = _setting("search_trace", None)

    def __post_init__(self) -> None:
        for setting in fields(self):
            value = getattr(self, setting.name)
            if setting.metadata and not (value is None and setting.default is None):
                check(setting.metadata["name"], value)
        if self.nbest > self.beam_size:
            raise SettingsError(f"--nbest must be at most --beam ({self.beam_size}), got {self.nbest}")
        if self.max_len_a == 0 and self.min_len > self.max_len_b:
            raise SettingsError(f"--min-len must be at most --max-len-b ({self.max_len_b}), got {self.min_len}")

    def by_flag_name(self) -> dict[str, Any]:
        return {s.metadata["name"]: getattr(self, s.name) for s in fields(self) if s.metadata}

    @classmethod
    def from_config(cls, config: Any) -> GeneratorSettings:
        """Read fairseq's generation config or parsed flags."""
        values = {s.name: getattr(config, s.metadata["name"], None) for s in fields(cls) if s.metadata}
        alignment = values["print_alignment"]
        if alignment is True or getattr(config, "replace_unk", None) not in (None, False):
            alignment = "hard"
        values["print_alignment"] = str(alignment) if alignment else None
        given = {name: value for name, value in values.items() if value is not None}
        return cls(normalize_scores=not getattr(config, "unnormalized", False), **given)


def given_flags(config: Any) -> dict[str, Any]:
    return rules.given(config, FLAGS)


def truncation(config: Any) -> dict[str, Any]:
    """The sampling truncation flags that `config` sets. fairseq stores "off" as -1."""
    values = {name: getattr(config, name, None) for name in TRUNCATIONS}
    return {name: value for name, value in values.items() if value not in (None, -1)}


def check_sampling(beam: int, nbest: int) -> None:
    if nbest != beam:
        raise SettingsError(f"--sampling needs --nbest equal to --beam ({beam}), got --nbest {nbest}")


def check_contrastive(settings: GeneratorSettings) -> None:
    if settings.nbest > 1:
        raise SettingsError(f"--search contrastive gives one hypothesis, got --nbest {settings.nbest}")


def check_truncation(given: dict[str, Any]) -> None:
    for name, value in given.items():
        check(name, value)
    if len(given) > 1:
        both = " and ".join(shown(*setting) for setting in given.items())
        raise SettingsError(f"--sampling takes at most one truncation flag, got {both}")


def check_config(config: Any) -> None:
    """Refuse any value or combination that would fail later or have no effect."""
    given = given_flags(config)
    for name, value in given.items():
        check(name, value)
    search = given.get("search")
    if search is None:
        need("--search", {name: given[name] for name in given if name not in _WORK_WITHOUT_SEARCH})
        return

    def among(*names: str) -> dict[str, Any]:
        return {name: given[name] for name in names if name in given}

    settings = GeneratorSettings.from_config(config)
    for name, off in _REFUSED.items():
        if getattr(config, name, None) not in off:
            raise SettingsError(f"{shown(name, getattr(config, name))} does not work with --search {search}")
    if search not in NUCLEUS_SEARCHES:
        need(f"--search p-exact or dynamic-beam, got --search {search}", among("search_p"))
    if search != "p-exact":
        need(f"--search p-exact, got --search {search}", among("search_scores"))
    if search == "contrastive":
        check_contrastive(settings)
    else:
        need(f"--search contrastive, got --search {search}", among("contrastive_alpha"))
    if search != "penalty" and "repetition_penalty" not in given:
        need("--repetition-penalty or --search penalty", among("penalty_window"))
        if "penalty_target_len" not in given:
            need("--repetition-penalty, --penalty-target-len or --search penalty", among("penalty_space"))
    if not getattr(config, "sampling", False):
        need("--sampling", truncation(config))
    elif search not in ("penalty", "beam"):
        raise SettingsError(f"--sampling needs --search penalty or beam, got --search {search}")
    else:
        check_sampling(settings.beam_size, settings.nbest)
        check_truncation(truncation(config))
    if getattr(config, "replace_unk", None) is not None and str(getattr(config, "print_alignment", "")) == "soft":
        raise SettingsError("--replace-unk needs hard alignments, got --print-alignment soft")


def check_logits_space(models: int, fused_lm: bool) -> None:
    if models > 1:
        raise SettingsError(f"--penalty-space logits needs one model, got an ensemble of {models}")
    if fused_lm:
        raise SettingsError("--penalty-space logits does not work with --lm-path")


def check_int8(on_cpu: bool, float32: bool) -> None:
    if not on_cpu:
        raise SettingsError("--int8 runs on the CPU only, and this run is on a GPU: add --cpu")
    if not float32:
        raise SettingsError("--int8 needs a float32 model and does not work with --fp16")
