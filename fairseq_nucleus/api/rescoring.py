"""The names that `experiments` takes from `text/rescoring.py`."""

from ..text.rescoring import Rescorer, Target

__all__ = ["Rescorer", "Target"]
