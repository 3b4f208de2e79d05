import pytest

from coach_ext.data.formats.common.recording import FlagNeededError, UnusableError
from coach_ext.data.manifest import Manifest, Skipped
from coach_ext.data.skips import Losses


def test_the_refusal_of_a_large_loss_blames_nothing_that_was_left_out_on_purpose():
    skipped = [Skipped("link", "it is a link"), Skipped("crashed", "it has a collision"), Skipped("cut", "it is cut")]
    manifest = Manifest(fields={}, source={}, shard_frames=[100], parts={"whole": 0}, skipped=skipped)
    losses = Losses()
    losses.add("crashed", UnusableError("it has a collision", lost_parts=0))
    losses.add("cut", UnusableError("it is cut"))

    with pytest.raises(FlagNeededError, match=r"About 50% of routes had to be skipped, beginning with cut \(it is cut"):
        losses.require_few(manifest, "routes")
