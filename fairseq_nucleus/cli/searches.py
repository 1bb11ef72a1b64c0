"""Makes the searches known before a parser is built, since their keywords are among its flags."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.machinery import ModuleSpec
from typing import Any

from ..builtin_searches import import_searches
from ..settings.registry import REGISTRY

_SLOW = ("torch", "fairseq", "numpy")


def asks_for_help(arguments: Sequence[str]) -> bool:
    return bool({"-h", "--help"} & set(arguments))


@contextmanager
def registered_searches(arguments: Sequence[str]) -> Iterator[None]:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--user-dir", nargs="?")
    user_dir = parser.parse_known_args(arguments)[0].user_dir
    if asks_for_help(arguments) and user_dir is None and "torch" not in sys.modules:
        with _stand_ins():
            import_searches()
            yield
    else:
        from ..decoding.user_dir import import_user_dir

        import_user_dir(user_dir)
        yield


@contextmanager
def _stand_ins() -> Iterator[None]:
    """--help needs only the searches' declarations, so the libraries that take seconds are mocked, as Sphinx does."""
    from unittest import mock

    class Finder:
        def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
            loader: Any = self
            return ModuleSpec(name, loader, is_package=True) if name.partition(".")[0] in _SLOW else None

        def create_module(self, spec: ModuleSpec) -> Any:
            return mock.MagicMock(__path__=[], Search=object, Tensor=object)

        def exec_module(self, module: Any) -> None:
            """There is nothing to run."""

    with ExitStack() as stack:
        for changed in (sys.modules, vars(sys.modules[__name__.partition(".")[0]]), REGISTRY):
            stack.enter_context(mock.patch.dict(changed))
        stack.enter_context(mock.patch.object(sys, "meta_path", [Finder(), *sys.meta_path]))
        yield
