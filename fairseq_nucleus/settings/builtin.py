"""The keywords of our own searches. They are declared here, without torch, so that --help need not import it."""

from __future__ import annotations

from typing import Any, Literal, Optional

from ..backports import Annotated
from .generator import fairseqs
from .limits import MAX_SAMPLES
from .option import REQUIRED, Option, Setting
from .registry import KEYWORD_PREFIX, Registration, SamplingRole

NucleusMass = Annotated[float, Option("the nucleus mass", above=0, at_most=1)]
Scoring = Annotated[Literal["renormalized", "original"], Option("which log-probabilities to add up")]
Samples = Annotated[int, Option("how many outputs to draw, in place of --beam", at_least=2, limit=MAX_SAMPLES)]
Utility = Annotated[str, Option("how agreement is measured: words, chrf, or your own MODULE:FUNCTION")]
TopK = Annotated[Optional[int], fairseqs("the k best tokens", at_least=1, flag="--sampling-topk", label="top-k")]
TopP = Annotated[
    Optional[float], fairseqs("the nucleus of this mass", above=0, at_most=1, flag="--sampling-topp", label="top-p")
]
TypicalMass = Annotated[
    float,
    Option("the mass of the locally typical tokens", above=0, at_most=1, flag="--sampling-typical", label="typical"),
]
Epsilon = Annotated[float, Option("its epsilon", above=0, below=1, flag="--sampling-eta", label="eta")]
Tau = Annotated[
    float, Option("the bits of surprise to aim at for a token", above=0, flag="--sampling-mirostat", label="mirostat")
]
ContrastiveAlpha = Annotated[
    float, Option("how much to shun tokens like earlier ones", at_least=0, at_most=1, flag="--contrastive-alpha")
]

DEFAULT_P = 0.6
DEFAULT_SCORING: Scoring = "renormalized"
CONSENSUS_SAMPLES, CONSENSUS_P, CONSENSUS_UTILITY = 16, 0.7, "words"
CONTRASTIVE_ALPHA = 0.5


def for_help() -> list[Registration]:
    """As the searches register themselves, but without their classes, and without the penalty's flags."""
    return [
        _declared("beam", "allowed"),
        _declared("penalty", "allowed"),
        _declared("dynamic-beam", "refused", p=(NucleusMass, DEFAULT_P)),
        _declared("p-exact", "refused", p=(NucleusMass, DEFAULT_P), scores=(Scoring, DEFAULT_SCORING)),
        _declared(
            "consensus",
            "refused",
            samples=(Samples, CONSENSUS_SAMPLES),
            p=(NucleusMass, CONSENSUS_P),
            utility=(Utility, CONSENSUS_UTILITY),
        ),
        _declared("contrastive", "refused", alpha=(ContrastiveAlpha, CONTRASTIVE_ALPHA)),
        _declared("sampling", "only", top_k=(TopK, None), top_p=(TopP, None)),
        _declared("typical", "only", mass=(TypicalMass, REQUIRED)),
        _declared("eta", "only", epsilon=(Epsilon, REQUIRED)),
        _declared("mirostat", "only", tau=(Tau, REQUIRED)),
    ]


def _declared(name: str, sampling: SamplingRole, **keywords: tuple[Any, Any]) -> Registration:
    settings = (Setting.declared_by(keyword, *declared, KEYWORD_PREFIX) for keyword, declared in keywords.items())
    return Registration(name, None, {setting.name: setting for setting in settings}, sampling, takes_penalty=True)
