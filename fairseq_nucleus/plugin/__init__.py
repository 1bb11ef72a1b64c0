"""All that reaches into fairseq: the flags, the hook, and fixes for its builds. Nothing else patches it."""

from importlib import import_module

from ..backports import cache
from ..version import check_version


@cache
def install() -> None:
    for name in ("fairseq", "torch"):
        check_version(name, import_module(name).__version__)

    from ..models import architectures  # noqa: F401  (importing it registers the architectures)
    from ..settings.builtin import import_searches
    from . import checkpoints, fixes, flags, hub, registries, tasks, user_dirs  # noqa: F401  (likewise)

    import_searches()
    for part in (fixes, checkpoints, flags, tasks, hub, user_dirs):
        part.install()
