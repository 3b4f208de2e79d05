import pytest

from coach_ext.core.console import TimeLeft, counted


@pytest.mark.parametrize(("count", "words"), [(0, "0 episodes"), (1, "1 episode"), (2000, "2,000 episodes")])
def test_a_count_agrees_with_its_noun(count, words):
    assert counted(count, "episode") == words


def test_the_time_left_leaves_out_the_start_and_spreads_a_pause():
    left = TimeLeft(total=1001, done=0)
    assert [left.text(0, now_s=0), left.text(1, now_s=30)] == ["", ""]
    assert left.text(501, now_s=130) == "1:40 left"
    assert left.text(501, now_s=150) == "2:00 left"
