"""Which copy of the package this is."""

from pathlib import Path

__version__ = "0.1.0"
USER_DIR = Path(__file__).resolve().parent
