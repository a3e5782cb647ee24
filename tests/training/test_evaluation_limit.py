import pytest

from metafarm import load_study
from metafarm.errors import InputError
from metafarm_training.evaluation.evaluate import require_room


def test_a_test_set_that_would_take_gigabytes_is_refused_with_its_cost():
    study = load_study("pillar")  # of 2,222 values
    require_room(22_502, study)
    with pytest.raises(InputError, match=r"about 88\.9 GB\. Test on at most 22,502 rows"):
        require_room(1_000_000, study)
