import pytest

from coach_ext.core.console import counted


@pytest.mark.parametrize(("count", "words"), [(0, "0 episodes"), (1, "1 episode"), (2000, "2,000 episodes")])
def test_a_count_agrees_with_its_noun(count, words):
    assert counted(count, "episode") == words
