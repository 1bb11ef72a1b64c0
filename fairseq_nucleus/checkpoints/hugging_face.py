"""Single files from the Hugging Face hub, through its own cache."""

from __future__ import annotations

from pathlib import Path

import huggingface_hub
from huggingface_hub import utils

from ..errors import InputError


class Unreachable(InputError):
    """The hub does not answer, and its cache does not know the file."""


def fetch(name: str, file_name: str) -> Path | None:
    """None if the hub has no such model or file for this user. An unreachable hub is an error."""
    try:
        return Path(huggingface_hub.hf_hub_download(name, file_name))
    except Exception as error:  # the classes differ between releases and their HTTP clients
        response = getattr(error, "response", None)
        response = getattr(error.__cause__, "response", None) if response is None else response
        if isinstance(error, utils.HFValidationError) or getattr(response, "status_code", None) in (401, 403, 404):
            return None
        # The cache also remembers which files a model lacks.
        if huggingface_hub.try_to_load_from_cache(name, file_name) is huggingface_hub._CACHED_NO_EXIST:
            return None
        if isinstance(error, OSError) and error.filename:
            raise InputError(f"cannot store {file_name} of {name} in {error.filename}: {error.strerror}") from None
        raise Unreachable(f"cannot reach Hugging Face to fetch {file_name} of {name}") from None
