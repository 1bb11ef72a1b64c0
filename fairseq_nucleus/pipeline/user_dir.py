"""A user's own fairseq extension. It comes before the other settings, since it may add a search and its flags."""

from __future__ import annotations

from argparse import Namespace
from typing import Any

from fairseq import utils

from ..errors import InputError
from ..settings.decode import RunSettings
from ..version import USER_DIR


def import_user_dir(value: Any) -> None:
    folder = RunSettings.read({"user_dir": value}).user_dir
    try:
        if folder != USER_DIR.name:  # which is loaded already, wherever it lies
            utils.import_user_module(Namespace(user_dir=folder))
    except FileNotFoundError:
        raise InputError(f"--user-dir must be a folder, got {folder!r}") from None
