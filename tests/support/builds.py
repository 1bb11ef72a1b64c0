"""What differs on the older builds that scripts/test_builds.sh makes."""

import re

import pytest

from fairseq_nucleus.devices import has_torch


def needs_torch(version):
    return pytest.mark.skipif(not has_torch(version), reason=f"this needs torch {version}")


def without_notice(log):
    """Before 2.6, each checkpoint gets a warning."""
    return re.sub(r".* from running code: that needs torch 2.6\n", "", log)
