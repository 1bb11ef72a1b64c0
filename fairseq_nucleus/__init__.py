"""p-exact search, dynamic beam search and penalty decoding for fairseq.

Importing this package, as `--user-dir` does, adds `--search` and its companions to fairseq.
"""

import logging
from importlib import import_module
from importlib.util import find_spec

from .errors import INSTALL_FAIRSEQ, NucleusError
from .version import __version__

__all__ = [
    "BeamSearch",
    "DynamicBeamSearch",
    "NucleusError",
    "NucleusGenerator",
    "PExactSearch",
    "Penalty",
    "PenaltySearch",
    "SamplingSearch",
    "TextDecoder",
    "__version__",
    "decode",
]

if find_spec("fairseq") is not None:
    # Importing fairseq would otherwise start each of our commands with advice to install tensorboardX.
    logging.getLogger("fairseq.tasks.text_to_speech").addFilter(lambda record: "tensorboardX" not in str(record.msg))

    from . import models, plugin  # noqa: F401  (importing models registers the architectures)
    from .generator import NucleusGenerator
    from .search import BeamSearch, DynamicBeamSearch, Penalty, PenaltySearch, PExactSearch, SamplingSearch

    plugin.install()


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(name)
    # Without fairseq the package still imports, so that `fairseq-nucleus` can say what is missing.
    if find_spec("fairseq") is None:
        raise ImportError(INSTALL_FAIRSEQ)
    # These load on first use, since --user-dir must not need the tokenizers' libraries.
    return getattr(import_module(".text_decoder", __name__), name)
