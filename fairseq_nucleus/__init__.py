"""p-exact search, dynamic beam search and penalty decoding for fairseq.

Importing this package, as `--user-dir` does, adds `--search` and its companions to fairseq, whichever of the two is
imported first. It imports neither fairseq nor torch by itself.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

from . import version  # noqa: F401  (It comes first, since it checks the version of Python.)
from .errors import INSTALL_FAIRSEQ, NucleusError
from .plugin.on_import import install_with_fairseq
from .settings.option import Option
from .version import __version__

if TYPE_CHECKING:
    from .api.filtering import filter_pairs
    from .api.rerank import rerank
    from .api.rescore import rescore
    from .api.text_decoder import TextDecoder, decode
    from .generator import NucleusGenerator
    from .rules import register_rule
    from .search import (
        BeamSearch,
        ConsensusSearch,
        DynamicBeamSearch,
        Penalty,
        PenaltySearch,
        PExactSearch,
        SamplingSearch,
        register_search,
    )

__all__ = [
    "BeamSearch",
    "ConsensusSearch",
    "DynamicBeamSearch",
    "NucleusError",
    "NucleusGenerator",
    "Option",
    "PExactSearch",
    "Penalty",
    "PenaltySearch",
    "SamplingSearch",
    "TextDecoder",
    "__version__",
    "decode",
    "filter_pairs",
    "register_rule",
    "register_search",
    "rerank",
    "rescore",
]
# In the order of their cost: --user-dir must not need the tokenizers' libraries.
_HOMES = (".search", ".rules", ".generator", ".api.text_decoder", ".api.rescore", ".api.rerank", ".api.filtering")
_SUBPACKAGES = ("baselines", "generator", "metrics", "models", "rules", "search")


def __getattr__(name: str) -> object:
    if name not in (*__all__, *_SUBPACKAGES):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name in _SUBPACKAGES:
        return import_module(f".{name}", __name__)
    # Without fairseq the package still imports, so that `fairseq-nucleus` can say what is missing.
    if find_spec("fairseq") is None:
        raise ImportError(INSTALL_FAIRSEQ)
    homes = (import_module(home, __name__) for home in _HOMES)
    return next(getattr(home, name) for home in homes if hasattr(home, name))


install_with_fairseq()
