"""All that reaches into fairseq: the flags, the hook, and fixes for its builds. Nothing else patches it."""

from functools import cache


@cache
def install() -> None:
    from .. import models  # noqa: F401  (importing it registers the architectures)
    from ..builtin_searches import import_searches
    from . import bpe, checkpoints, fixes, flags, hub, rouge, tags, tasks, user_dirs  # noqa: F401  (likewise)

    import_searches()
    for part in (fixes, checkpoints, flags, tags, tasks, hub, user_dirs):
        part.install()
