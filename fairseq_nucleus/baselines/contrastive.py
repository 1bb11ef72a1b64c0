"""Contrastive search (Su et al., arXiv 2202.06417)."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .. import devices
from ..backports import Annotated, zip
from ..errors import SettingsError
from ..prefix import Prefix
from ..search import BeamSearch
from ..settings.generator import GeneratorSettings
from ..settings.option import Option
from ..settings.registering import register_search


@register_search("contrastive")
class ContrastiveSearch(BeamSearch):
    """Of the `beam` likeliest tokens, takes the best by (1 - alpha) * probability - alpha * likeness.

    A token's likeness is the highest cosine between its last hidden state and an earlier token's.
    A prefix's state is those hidden states [T, C], at unit length.

    Cost: `beam` decoder rows at every step, of which one goes through the output layer.
    """

    mixes_steps, reads_tokens = True, False

    def __init__(
        self,
        tgt_dict: Any,
        alpha: Annotated[
            float,
            Option("how much to shun tokens like earlier ones", at_least=0, at_most=1, flag="--contrastive-alpha"),
        ] = 0.5,
        **common: Any,
    ) -> None:
        super().__init__(tgt_dict, **common)
        self.alpha = alpha

    def look_ahead(self, beams: list[list[Prefix]], hidden: list[Tensor]) -> list[Prefix]:
        """A beam's W prefixes differ in their last token alone. Its `hidden` is [W, new tokens, C]."""
        hidden = [F.normalize(states.float(), dim=2) for states in hidden]
        # At the first step there is one prefix, with nothing before it.
        pasts = [
            new[0, :0] if beam[0].state is None else beam[0].state for beam, new in zip(beams, hidden, strict=True)
        ]
        likenesses = [
            (new[:, -1] @ past.T).amax(1) if len(past) else new.new_zeros(len(new))
            for past, new in zip(pasts, hidden, strict=True)
        ]
        chosen = []
        for beam, past, new, likeness in zip(beams, pasts, hidden, devices.to_host(*likenesses), strict=True):
            probability = np.exp([prefix.token_score for prefix in beam])
            best = int(np.argmax((1 - self.alpha) * probability - self.alpha * likeness))
            beam[best].state = torch.cat([past, new[best]])
            chosen.append(beam[best])
        return chosen

    @classmethod
    def check_settings(cls, settings: GeneratorSettings) -> None:
        if settings.nbest > 1:
            raise SettingsError(f"--search contrastive gives one hypothesis, got --nbest {settings.nbest}")
