"""The rules of the searches. Tensors in, tensors out: no model and no I/O."""

from ..settings.registering import register_search
from .beam import BeamSearch, PrefixRule
from .consensus import ConsensusSearch
from .dynamic_beam import DynamicBeamSearch
from .frontier import Candidates, Frontier
from .p_exact import PExactSearch
from .penalty import Penalty
from .penalty_search import PenaltySearch
from .sampling import SamplingSearch

__all__ = [
    "BeamSearch",
    "Candidates",
    "ConsensusSearch",
    "DynamicBeamSearch",
    "Frontier",
    "PExactSearch",
    "Penalty",
    "PenaltySearch",
    "PrefixRule",
    "SamplingSearch",
    "register_search",
]
