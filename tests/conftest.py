import sys

import pytest
from hypothesis import settings

from microgrid.core import custom

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def leave_nothing_behind():
    """No test sees the ops that another defined, or its open figures."""
    before = dict(custom.DEFINED)
    yield
    custom.DEFINED.clear()
    custom.DEFINED.update(before)
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")
