"""The settings of the penalty, which goes with any search."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, Optional

from ..backports import Annotated
from ..errors import SettingsError
from .group import Settings
from .option import Option, need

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
            need("--repetition-penalty or --search penalty", self.explicit("penalty_window", "penalty_skips_prompt"))
        if not self.is_on:
            need("--repetition-penalty, --penalty-target-len or --search penalty", self.explicit())

    def check_models(self, count: int, fused_lm: bool) -> None:
        if self.space == "logits" and count > 1:
            raise SettingsError(f"--penalty-space logits needs one model, got an ensemble of {count}")
        if self.space == "logits" and fused_lm:
            raise SettingsError("--penalty-space logits does not work with --lm-path")
