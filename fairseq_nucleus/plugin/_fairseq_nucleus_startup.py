"""What must happen before fairseq is imported.

It lets fairseq 0.12.2 and hydra 1.0 import on Python 3.11+, which rejects their unhashable dataclass defaults, and
moves our --user-dir behind any others, since fairseq loads only the last and we load the rest.

fairseq's commands import fairseq before the user dir, so this file is installed at the top of site-packages
and run by a .pth file. It must stay cheap and must not import `fairseq_nucleus`: fairseq refuses a
`--user-dir` whose name is already imported from another path.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False  # importing typing would slow every Python start
if TYPE_CHECKING:
    from typing import Any

PACKAGES = ("fairseq", "hydra")


def _run_with_hashable_dataclasses(run: Any, module: Any) -> None:
    dataclasses: Any = __import__("dataclasses")
    process_class = dataclasses._process_class

    def process_and_hash(*args: Any, **kwargs: Any) -> Any:
        cls = process_class(*args, **kwargs)
        if cls.__hash__ is None and cls.__module__.partition(".")[0] in PACKAGES:
            cls.__hash__ = object.__hash__
        return cls

    dataclasses._process_class = process_and_hash
    try:
        run(module)
    finally:
        dataclasses._process_class = process_class


def _put_our_user_dir_last(words: list[str]) -> None:
    spans = [
        (at, at + 1 + (word == "--user-dir")) for at, word in enumerate(words) if word.split("=")[0] == "--user-dir"
    ]
    for start, end in spans[:-1]:
        if words[end - 1].rstrip("/").replace("=", "/").split("/")[-1] == "fairseq_nucleus":
            last = spans[-1][1]
            words[start:last] = words[end:last] + words[start:end]
            return


class Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name == "fairseq":
            _put_our_user_dir_last(sys.argv)
        if name not in PACKAGES or sys.version_info < (3, 11):
            return None
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec: Any = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is not None and spec.loader is not None:
            run = spec.loader.exec_module
            spec.loader.exec_module = lambda module: _run_with_hashable_dataclasses(run, module)
        return spec


sys.meta_path.insert(0, Finder())
