"""All that reaches into fairseq: the flags, the hook, and fixes for its builds. Nothing else patches it."""

from functools import cache


@cache
def install() -> None:
    from .. import models  # noqa: F401  (importing it registers the architectures)
    from ..builtin_searches import import_searches
    from . import checkpoints, fixes, flags, hub, rouge, tasks  # noqa: F401  (importing rouge registers it)

    import_searches()
    for part in (fixes, checkpoints, flags, tasks, hub):
        part.install()
