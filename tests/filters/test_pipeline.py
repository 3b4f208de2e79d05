import numpy as np
import pytest

import coach_ext as coach
from coach_ext import InputError
from coach_ext.core.driving_spaces import camera_space, corl2017_image_space
from coach_ext.core.spaces import Space
from coach_ext.filters.action import PedalFilter
from coach_ext.filters.pipeline import Pipeline
from coach_ext.policy.spec import stored_pipeline

Reduction = coach.ObservationReductionBySubPartsNameFilter
VECTOR = Space("vector", (3,), "float32", names=("forward_speed", "x", "y"), units=("m/s", "m", "m"))


def crop_and_shrink(height, width, top=115):
    return Pipeline(
        camera_space(),
        {
            "crop": coach.ObservationCropFilter((top, 0, 0), (510, -1, -1)),
            "shrink": coach.ObservationRescaleToSizeFilter(coach.ImageObservationSpace((height, width, 3))),
            "bytes": coach.ObservationToUInt8Filter(0, 255),
        },
    )


def test_spaces_follow_the_data():
    pipeline = crop_and_shrink(88, 200)
    frames = np.full((2, 600, 800, 3), 255, np.uint8)
    frames[:, 115:510] = 0
    frames[:, 115:510, ::4] = 200
    assert [space.shape for space in pipeline.stages[1:3]] == [(395, 800, 3), (88, 200, 3)]
    assert pipeline.stored == pipeline.output == corl2017_image_space()
    # Nothing outside the crop leaks in, and one bright column in four averages to a quarter.
    np.testing.assert_array_equal(pipeline.reader(pipeline.raw)(frames), np.full((2, 88, 200, 3), 50))


def test_a_cropped_dataset_is_not_cropped_again():
    frames = np.random.default_rng(0).integers(256, size=(1, 88, 200, 3), dtype=np.uint8)
    np.testing.assert_array_equal(crop_and_shrink(88, 200).reader(corl2017_image_space())(frames), frames)
    halved = crop_and_shrink(44, 100).reader(corl2017_image_space())(frames)
    np.testing.assert_allclose(halved, frames.reshape(1, 44, 2, 100, 2, 3).mean(axis=(2, 4)), atol=0.5)


def test_a_cropped_dataset_gets_the_rest_of_a_tighter_crop():
    frames = np.random.default_rng(0).integers(256, size=(1, 88, 200, 3), dtype=np.uint8)
    np.testing.assert_array_equal(
        crop_and_shrink(44, 200, top=312).reader(corl2017_image_space())(frames), frames[:, 44:]
    )


def test_a_dataset_that_shows_too_little_is_refused():
    with pytest.raises(InputError, match="do not show all"):
        crop_and_shrink(88, 200, top=0).reader(corl2017_image_space())


def test_to_uint8_scales_and_clips_after_the_entry():
    pipeline = Pipeline(camera_space("depth", 1, 4), {"bytes": coach.ObservationToUInt8Filter(0, 100)})
    depths = np.array([0, 20, 100, 1000], np.float32).reshape(1, 1, 4, 1)
    assert (pipeline.stored.dtype, pipeline.output.dtype) == ("float32", "uint8")
    assert pipeline.reader(pipeline.stored)(depths).ravel().tolist() == [0, 51, 255, 255]


def test_labels_are_never_averaged():
    shrink = coach.ObservationRescaleToSizeFilter(coach.ImageObservationSpace((1, 1, 1)))
    pipeline = Pipeline(camera_space("segmentation", 2, 2), {"shrink": shrink})
    assert pipeline.reader(pipeline.raw)(np.array([0, 10, 0, 10], np.uint8).reshape(1, 2, 2, 1)).item() in (0, 10)


@pytest.mark.parametrize(
    ("method", "names", "values"),
    [
        (Reduction.ReductionMethod.Keep, ("forward_speed", "y"), [1, 3]),
        (Reduction.ReductionMethod.Discard, ("x",), [2]),
    ],
)
def test_parts_are_kept_or_dropped_by_name(method, names, values):
    pipeline = stored_pipeline(Pipeline(VECTOR, {"pick": Reduction(["y", "forward_speed"], method)}).to_json(), None)
    assert pipeline.output.names == names
    assert pipeline.reader(VECTOR)(np.array([[1, 2, 3]])).tolist() == [values]


def test_vectors_are_matched_by_name_and_unit():
    pipeline = Pipeline(VECTOR.select([0]), {})
    assert pipeline.reader(VECTOR.select([2, 0]))(np.array([[5.0, 7.0]])).tolist() == [[7]]
    with pytest.raises(InputError, match="other units"):
        pipeline.reader(Space("vector", (1,), "float32", names=("forward_speed",), units=("km/h",)))


def test_pedals():
    from coach_ext.core.driving_spaces import ACTION_SPACE

    actions = np.array([[0, 0, 0.05], [0, 0.6, 0.4], [0, 0.1, 0.7]])
    assert PedalFilter().apply({"action": actions}, None, {"action": ACTION_SPACE})[0][:, 2].tolist() == [0, 0, 0.7]
    assert (
        not PedalFilter(allow_braking=False).apply({"action": actions}, None, {"action": ACTION_SPACE})[0][:, 2].any()
    )
