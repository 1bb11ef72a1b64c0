"""The settings that hold for every search, the penalty's among them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, Optional

from ..backports import Annotated
from ..errors import SettingsError
from .limits import MAX_BEAM
from .option import FILE, Changes, Option, Settings, flag, refuse_with, refuse_without

PAPERS_ALPHA = 1.5

Alpha = Annotated[
    float,
    Option(
        f"weaken recent tokens by this factor, with any search; the default is {PAPERS_ALPHA} for penalty, else 1",
        at_least=1,
        flag="--repetition-penalty",
    ),
]
Window = Annotated[
    int, Option("how many recent tokens are penalized; 0 is none, -1 is all", at_least=-1, flag="--penalty-window")
]
TargetLength = Annotated[
    Optional[int], Option("weaken EOS until this many tokens are generated", at_least=1, flag="--penalty-target-len")
]
Space = Annotated[
    Literal["centered", "logits", "logprobs"], Option("the values that the penalty scales", flag="--penalty-space")
]
SkipsPrompt = Annotated[
    bool, Option("penalize only the output's own tokens, and none of the prompt's", flag="--penalty-skips-prompt")
]


def fairseqs(text: str, **declared: Any) -> Option:
    return Option(text, is_fairseqs=True, **declared)


@dataclass(frozen=True)
class GeneratorSettings(Settings):
    """The fields have the argument names of fairseq's `SequenceGenerator`."""

    beam_size: Annotated[
        int,
        fairseqs("the beam's size: the most live prefixes of a sentence", at_least=1, flag="--beam", limit=MAX_BEAM),
    ] = 5
    nbest: Annotated[int, fairseqs("how many hypotheses to give", at_least=1, limit=MAX_BEAM)] = 1
    max_len_a: Annotated[float, fairseqs("the length limit is a x the source's length + b", at_least=0)] = 0
    max_len_b: Annotated[int, fairseqs("the b of --max-len-a")] = 200
    min_len: Annotated[int, fairseqs("the fewest output tokens", at_least=0)] = 1
    max_total_len: Annotated[
        Optional[int], Option("the most tokens of a prompt and its continuation together", at_least=1)
    ] = None
    min_total_len: Annotated[Optional[int], Option("the fewest tokens of prompt and output", at_least=1)] = None
    unnormalized: Annotated[bool, fairseqs("do not rerank by length")] = False
    len_penalty: Annotated[float, fairseqs("rerank by score / length^lenpen", flag="--lenpen")] = 1.0
    temperature: Annotated[float, fairseqs("divides the logits", above=0)] = 1.0
    unk_penalty: Annotated[float, fairseqs("subtracted from the log-probability of <unk>", flag="--unkpen")] = 0.0
    no_repeat_ngram_size: Annotated[
        int, fairseqs("let no n-gram of this size repeat", at_least=0, label="no-repeat")
    ] = 0
    lm_weight: Annotated[float, fairseqs("the weight of the --lm-path model; it has no default")] = 0.0
    print_alignment: Annotated[Optional[Literal["hard", "soft"]], fairseqs("give source alignments", bare="hard")] = (
        None
    )
    force_bos: Annotated[bool, Option("make <s> the first output token, also in fairseq's own search")] = False
    int8: Annotated[bool, Option("use int8 matrix products on the CPU")] = False
    max_rows: Annotated[
        Optional[int],
        Option(
            "the most prefixes decoded at once, by default from free memory; changes memory and time, never results",
            at_least=1,
            flag="--search-max-rows",
            changes=Changes.ROUNDING,
        ),
    ] = None
    trace: Annotated[
        Optional[str],
        Option(
            "write one JSON line for each sentence to this file",
            flag="--search-trace",
            metavar=FILE,
            changes=Changes.NOTHING,
        ),
    ] = None
    match_source_len: Annotated[bool, fairseqs("as many tokens as the source has, in place of the length limits")] = (
        False
    )
    diverse_beam_groups: Annotated[
        Optional[int], fairseqs("divide the beam into groups that shun each other's tokens", at_least=1, limit=MAX_BEAM)
    ] = None
    diverse_beam_strength: Annotated[float, fairseqs("the cost of an earlier group's token", at_least=0)] = 0.5
    diversity_rate: Annotated[
        Optional[float], fairseqs("a prefix's k-th best token loses k times this", at_least=0)
    ] = None
    no_stored_rules: Annotated[
        bool, Option("ignore the bans, biases and repetition penalty that an imported model stores")
    ] = False
    no_cuda_graphs: Annotated[
        bool, Option("on a GPU, launch each kernel of a step by itself, which is slower", changes=Changes.NOTHING)
    ] = False
    keeps_stored_penalty: bool = True  # It is false if the user gives --repetition-penalty, even as 1.
    no_fill_nbest: Annotated[
        bool, Option("where dynamic beam search finds fewer than --nbest, do not add beam search's hypotheses")
    ] = False
    no_drafts: Annotated[
        bool, Option("guess no tokens ahead: one forward pass for each step, which is slower", changes=Changes.ROUNDING)
    ] = False

    def check(self, cap: int | None = None, cap_setting: str | None = None) -> None:
        """The rules between settings. They wait until the model's own defaults are in."""
        cap = cap or self.beam_size
        if self.nbest > cap:
            raise SettingsError(f"--nbest must be at most {flag(cap_setting or 'beam')} ({cap}), got {self.nbest}")
        if self.diverse_beam_groups:
            refuse_with("diverse_beam_groups", self.explicit("diversity_rate"))
            if cap % self.diverse_beam_groups:
                raise SettingsError(f"--diverse-beam-groups must divide --beam ({cap}), got {self.diverse_beam_groups}")
        elif self.diverse_beam_strength != GeneratorSettings.diverse_beam_strength:
            refuse_without("--diverse-beam-groups", self.explicit("diverse_beam_strength"))
        if self.max_len_a == 0 and self.min_len > self.max_len_b:
            raise SettingsError(f"--min-len must be at most --max-len-b ({self.max_len_b}), got {self.min_len}")

    @property
    def diversity(self) -> dict[str, Any]:
        return self.explicit("diverse_beam_groups", "diversity_rate")

    def check_precision(self, on_cpu: bool, float32: bool) -> None:
        if self.int8 and not on_cpu:
            raise SettingsError("--int8 runs on the CPU only, and this run is on a GPU: add --cpu")
        if self.int8 and not float32:
            raise SettingsError("--int8 needs a float32 model and does not work with --fp16 or --bf16")


@dataclass(frozen=True)
class PenaltySettings(Settings):
    alpha: Alpha = 1.0
    window: Window = 100
    target_len: TargetLength = None
    space: Space = "centered"
    skips_prompt: SkipsPrompt = False

    @property
    def is_on(self) -> bool:
        return bool(self.explicit("repetition_penalty", "penalty_target_len"))

    def refuse_strays(self) -> None:
        if not self.explicit("repetition_penalty"):
            refuse_without(
                "--repetition-penalty or --search penalty", self.explicit("penalty_window", "penalty_skips_prompt")
            )
        if not self.is_on:
            refuse_without("--repetition-penalty, --penalty-target-len or --search penalty", self.explicit())

    def check_models(self, count: int, fused_lm: bool) -> None:
        if self.space == "logits" and count > 1:
            raise SettingsError(f"--penalty-space logits needs one model, got an ensemble of {count}")
        if self.space == "logits" and fused_lm:
            raise SettingsError("--penalty-space logits does not work with --lm-path")
