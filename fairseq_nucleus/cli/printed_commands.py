"""Commands that are printed to be pasted."""

from __future__ import annotations

import shlex

from ..decoding.generate_command import user_dir_flags


def generate_command(data: str, flags: list[str], user_dir: str | None = None) -> str:
    return shlex.join(["fairseq-generate", data, *user_dir_flags(user_dir), *flags, "--search", "dynamic-beam"])
