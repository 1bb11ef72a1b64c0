"""Which tokens may come next. A request has a list of rules, and each is asked about each of its prefixes."""

from ..prefix import Prefix
from .protocol import Allow, Ban, Bias, End, Force, Rule
from .registration import register_rule

__all__ = ["Allow", "Ban", "Bias", "End", "Force", "Prefix", "Rule", "register_rule"]
