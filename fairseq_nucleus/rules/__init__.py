"""Which tokens may come next. A request has a list of rules, and each is asked about each of its prefixes."""

from ..prefix import Prefix
from .protocol import Allow, Ban, Force, Rule

__all__ = ["Allow", "Ban", "Force", "Prefix", "Rule"]
