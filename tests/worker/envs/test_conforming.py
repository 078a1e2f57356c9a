"""Whole numbers in a Discrete space, in each type that an environment may give them."""

import numpy as np
import pytest
from gymnasium import spaces

from worker.common.errors import BrokenEnvironment
from worker.envs.conforming import conformer


@pytest.mark.parametrize("kind", [int, np.int8, np.int64, float, np.array])
def test_a_discrete_value_is_taken_only_within_its_space(kind):
    conform = conformer(spaces.Discrete(3, start=-1))
    for value in (-1, 0, 1):
        taken = conform(kind(value))
        assert (taken.item(), taken.shape, taken.dtype) == (value, (), np.int64)
    for value in (-2, 2):
        with pytest.raises(BrokenEnvironment, match=f"returned {value} in observation, which is outside its space"):
            conform(kind(value))
