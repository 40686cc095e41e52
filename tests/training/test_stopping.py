from types import SimpleNamespace

import pytest

from salient.training.stopping import StopVote


@pytest.mark.parametrize(
    ("ranks", "asked", "stopped"), [(1, 3, 3), (2, 3, 5), (2, 8, 9), (2, 9, 9), (2, 10, None)]
)
def test_votes_are_read_late_and_none_is_left_open(ranks, asked, stopped):
    cast, read = [], []

    def start_sum(value):
        cast.append(step)
        return lambda: read.append(step) or [value]

    vote = StopVote(SimpleNamespace(count=ranks, start_sum=start_sum), lambda: step >= asked)
    for step in range(10):
        vote.cast()
        if has_passed := vote.has_passed(is_last=step == 9):
            break
    assert (step if has_passed else None) == stopped
    assert read == [min(each + 2 * (ranks > 1), step) for each in cast]
