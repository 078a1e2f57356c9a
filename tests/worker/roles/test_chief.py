"""When the chief saves."""

import time

import pytest

from ps.messages import Progress
from worker.roles.chief.base import Chief
from worker.settings import Settings


@pytest.mark.parametrize(("waited", "trained", "is_due"), [(1, 1, False), (29.5, 1, True), (1, 29.5, True)])
def test_a_save_is_due_just_within_the_interval_by_either_clock(waited, trained, is_due):
    chief = object.__new__(Chief)
    chief.settings, chief.saved_at = Settings(checkpoint_interval=30), time.monotonic() - waited
    chief.progress, chief.saved_seconds = Progress(seconds=100 + trained), 100
    assert chief._is_save_due() == is_due
