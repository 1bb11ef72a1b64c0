"""p-exact search, dynamic beam search and penalty decoding for fairseq.

Importing this package, as `--user-dir` does, adds `--search` and its companions to fairseq.
"""

import logging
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
    "__version__",
]

if find_spec("fairseq") is not None:
    # Importing fairseq would otherwise start each of our commands with advice to install tensorboardX.
    logging.getLogger("fairseq.tasks.text_to_speech").addFilter(lambda record: "tensorboardX" not in str(record.msg))

    from . import models, plugin  # noqa: F401  (importing models registers the architectures)
    from .generator import NucleusGenerator
    from .search import BeamSearch, DynamicBeamSearch, Penalty, PenaltySearch, PExactSearch, SamplingSearch

    plugin.install()
else:
    # The package must still import, so that `fairseq-nucleus` can say what is missing.
    def __getattr__(name: str) -> object:
        if name in __all__:
            raise ImportError(INSTALL_FAIRSEQ)
        raise AttributeError(name)
