"""Errors that a user can act on. Commands print them as one line, without a traceback."""

INSTALL_FAIRSEQ = "fairseq is not installed. Install it with: pip install --no-deps fairseq==0.12.2"


class NucleusError(Exception):
    """The base of this package's errors."""


class SettingsError(NucleusError, ValueError):
    """A setting is out of range, or does not go with another setting, the task or the model."""


class InputError(NucleusError, ValueError):
    """A file or folder cannot be used."""


class WriteError(InputError):
    """A result cannot be written."""


class UnfinishedError(NucleusError):
    """Some parts of the work failed, and the others are kept."""


class DecodingError(NucleusError, RuntimeError):
    """A sentence cannot be decoded."""
