import csv
import io
import shutil
import unicodedata

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from coach_ext import open_dataset
from coach_ext.data.formats.common import camera_logs
from tests.data.recordings import FRAMES, inspect, steering, udacity, udacity_rows, write_picture
from tests.support import coach, refusal, shared

HEADER = ["center", "left", "right", "steering", "throttle", "brake", "speed"]
CLEAN = [[20 * index, 20 * index + 8, steering(index), 0.5, 0, (10.12345 + index) * 0.44704] for index in range(FRAMES)]


def values(path="out"):
    return np.array(
        [
            [frame["forward_camera"].mean(), frame["right_camera"].mean(), *frame["action"], *frame["measurements"]]
            for frame in open_dataset(path)
        ]
    )


@settings(max_examples=120)
@given(
    prefix=st.sampled_from(["", "IMG/", "./IMG/", "/Users/Zoë Doe/data/IMG/", "C:\\Users\\José, Jr\\sim\\img\\"]),
    separator=st.sampled_from([",", ", ", ";", "\t", "|"]),
    header=st.sampled_from([[], [HEADER], [["My second lap"], [], [name.title() for name in HEADER]]]),
    decimal=st.sampled_from(".,"),
    quoted=st.booleans(),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    line_end=st.sampled_from(["\n", "\r\n", "\r", "\n\n", "\r\r\n"]),
    tail=st.sampled_from([None, "", "\n\n"]),
)
def test_every_way_of_saving_a_log_gives_the_same_frames(
    tmp_path_factory, prefix, separator, header, decimal, quoted, encoding, line_end, tail
):
    folder = tmp_path_factory.mktemp("log")
    rows = [[*row[:3], *(cell.replace(".", decimal) for cell in row[3:])] for row in udacity_rows(folder, prefix)]
    text = line_end.join(separator.join(f'"{cell}"' if quoted else cell for cell in row) for row in header + rows)
    (folder / "driving_log.csv").write_bytes((text if tail is None else text + line_end + tail).encode(encoding))
    (folder / "._driving_log.csv").write_bytes(b"\0\5\26\7")
    coach("convert", folder, "-o", out := tmp_path_factory.mktemp("out"))
    np.testing.assert_allclose(values(out), CLEAN, atol=1e-5)


@given(
    st.lists(st.tuples(st.floats(-1, 1), st.floats(0, 1), st.floats(0, 60)), min_size=1, max_size=5),
    st.permutations(range(4)),
)
def test_numbers_survive_in_any_order_of_columns(tmp_path_factory, records, order):
    folder, text = tmp_path_factory.mktemp("log"), io.StringIO()
    write_picture(folder / "a.png", 9)
    rows = [["Image path", "Steering angle", "Throttle", "Speed (km/h)"], *(["a.png", *record] for record in records)]
    csv.writer(text).writerows([row[index] for index in order] for row in rows)
    (folder / "log.csv").write_text(text.getvalue())
    coach("convert", folder, "-o", out := tmp_path_factory.mktemp("out"))
    found = [[*frame["action"], frame["measurements"][0] * 3.6] for frame in open_dataset(out)]
    np.testing.assert_allclose(found, records, atol=1e-4)


def test_a_cut_off_last_line_is_counted_wherever_it_ends(tmp_path):
    whole = udacity(tmp_path).read_text()
    last_line = whole.splitlines()[-1]
    for kept in [3, 40, *range(len(last_line) - 20, len(last_line) - 7), len(last_line) - 5, len(last_line) - 2]:
        (tmp_path / "driving_log.csv").write_text(whole[: whole.index(last_line) + kept])
        coach("convert", "driving_log.csv", "-o", out := f"out{kept}")
        np.testing.assert_allclose(values(out), CLEAN[:-1], atol=1e-5)
        assert [entry["reason"][:6] for entry in inspect(out)["skipped"]] == ["line 8"]


def test_missing_and_broken_pictures_are_skipped_and_split_the_episode(tmp_path, monkeypatch):
    monkeypatch.setattr(camera_logs, "_ROWS_PER_PART", 2)
    udacity(tmp_path)
    (tmp_path / "IMG" / "center_3.jpg").unlink()
    (tmp_path / "IMG" / "left_4.jpg").write_bytes((tmp_path / "IMG" / "left_4.jpg").read_bytes()[:-5])
    write_picture(tmp_path / "IMG" / "center_0.jpg", 0, (5, 5))
    assert "center_3.jpg: the picture is missing (driving_log.csv, line 4)" in coach("convert", ".", "-o", "out").errors
    np.testing.assert_allclose(values(), [CLEAN[index] for index in (1, 2, 5, 6, 7)], atol=1e-5)
    coach("convert", ".", "-o", "out")
    assert [entry["file"] for entry in inspect()["skipped"]] == [
        "IMG/center_0.jpg",
        "IMG/center_3.jpg",
        "IMG/left_4.jpg",
    ]
    assert inspect()["episodes"] == 2


@pytest.mark.parametrize("header", [[], [HEADER]])
def test_an_empty_column_is_ignored(tmp_path, header):
    rows = header + udacity_rows(tmp_path)
    (tmp_path / "log.csv").write_text("".join(",".join(["", *row[:4], "", *row[4:]]) + "\n" for row in rows))
    coach("convert", "log.csv", "-o", "out")
    np.testing.assert_allclose(values(), CLEAN, atol=1e-5)


def test_absent_side_cameras_are_left_out(tmp_path):
    rows = udacity_rows(tmp_path)
    (tmp_path / "log.csv").write_text("".join(",".join([row[0], "", "", *row[3:]]) + "\n" for row in rows))
    coach("convert", "log.csv", "-o", "out")
    assert set(inspect()["fields"]) == {"forward_camera", "measurements", "high_level_command", "action"}
    assert inspect()["frames"] == FRAMES


def test_pictures_are_found_under_other_spellings_but_never_in_another_folder(tmp_path):
    write_picture(tmp_path / "run1" / "0.png", 1)
    write_picture(tmp_path / "run1" / unicodedata.normalize("NFD", "É.PNG"), 2)
    (tmp_path / "log.csv").write_text("image,steer\nD:\\Run1\\0.png,0\nD:\\Run1\\é.png,0\nrun2/0.png,0\n", "utf-8")
    coach("convert", "log.csv", "-o", "out")
    assert [frame["forward_camera"].mean() for frame in open_dataset("out")] == [1, 2]
    assert len(inspect()["skipped"]) == 1


def test_a_column_mapping_with_units_commands_and_episodes(tmp_path):
    udacity_rows(tmp_path)
    (tmp_path / "mine.csv").write_text(
        "t;Bild;Lenkung;v;Befehl;Runde\n0;center_0.jpg;-12,5;36;Left;a\n1;center_1.jpg;25;18;follow;b\n"
        "2;center_2.jpg;0;0;reverse;b\n3;center_3.jpg;;0;left;b\n"
    )
    assert "--columns" in refusal("convert", "mine.csv", "-o", "out")
    flags = ("--columns", "image=bild,steer=3,speed=v,command=Befehl,episode=Runde", "--speed-unit", "km/h")
    assert "line 3: steer is 25, beyond full lock" in refusal("convert", "mine.csv", "-o", "out", *flags)
    coach("convert", "mine.csv", "-o", "out", *flags, "--full-lock", "-25")
    found = [[*frame["action"], *frame["measurements"], frame["high_level_command"]] for frame in open_dataset("out")]
    assert (found, inspect()["episodes"]) == ([[0.5, 10, 1], [-1, 5, 0]], 2)
    assert [entry["reason"] for entry in inspect()["skipped"]] == [
        "line 4: its command is missing or unknown ('reverse')",
        "line 5: its steer is missing or unknown ('')",
    ]


@pytest.mark.parametrize(
    ("codes", "commands"),
    [
        ("2224053", [0, 0, 0, 2, 0, 3, 1]),
        ("0123", [0, 1, 2, 3]),
        ("44423", [0, 0, 0, 2, 3]),
        ("4444", [0, 0, 0, 0]),
        *((codes, None) for codes in ("2453", "2332", "1450", "44402", "00023", ["-1", "0", "1"])),
    ],
)
def test_command_numbers_are_read_only_where_they_are_clear(tmp_path, codes, commands):
    write_picture(tmp_path / "a.png", 0)
    (tmp_path / "log.csv").write_text("image,steer,command\n" + "".join(f"a.png,0,{code}\n" for code in codes))
    if commands:
        coach("convert", "log.csv", "-o", "out")
        assert [frame["high_level_command"] for frame in open_dataset("out")] == commands
    else:
        assert "--columns command=command:" in refusal("convert", "log.csv", "-o", "out")


@pytest.mark.parametrize(("numbering", "commands"), [("from0", [2, 3]), ("carla08", [0, 1]), ("carla09", [2, 3])])
def test_the_numbering_of_commands_can_be_named(tmp_path, numbering, commands):
    log = log_with(tmp_path, "image,steer,order\na.png,0,2\na.png,0,3\n")
    coach("convert", log, "-o", "out", "--columns", f"command=order:{numbering}")
    assert [frame["high_level_command"] for frame in open_dataset("out")] == commands


@pytest.mark.parametrize(
    ("numbers", "message"),
    [
        ("left,0,0,1", "steer is 'left'"),
        ("0,7,7,7,7,7,7,7,7", "more than 7 cells"),
    ],
)
def test_what_is_ambiguous_stops_with_its_line(tmp_path, numbers, message):
    lines = udacity(tmp_path).read_text().splitlines()
    lines[2] = ",".join([*lines[2].split(",")[:3], numbers])
    (tmp_path / "driving_log.csv").write_text("\n".join(lines))
    errors = refusal("convert", "driving_log.csv", "-o", "out")
    assert ("driving_log.csv, line 3" in errors, message in errors) == (True, True)


def test_several_logs(tmp_path):
    for name in ("lap 1", "lap 2"):
        udacity(tmp_path / "laps" / name)
    coach("convert", "laps", "-o", "out")
    assert (inspect()["frames"], inspect()["episodes"]) == (2 * FRAMES, 2)
    shutil.copy("laps/lap 1/driving_log.csv", "laps/lap 1/backup.csv")
    assert "may list the same frames" in refusal("convert", "laps", "-o", "other")
    shutil.rmtree("laps/lap 2/IMG")
    assert "the picture is missing" in refusal("convert", "laps/lap 2", "-o", "other")


def log_with(folder, text, pictures=("a.png",)):
    for shade, name in enumerate(pictures):
        write_picture(folder / name, shade)
    (folder / "log.csv").write_text(text)
    return folder / "log.csv"


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_line_break_in_a_quoted_cell_splits_no_episode(tmp_path, ending):
    rows = ["image,steer,note", "a.png,0.1,fine", 'a.png,0.2,"two', 'lines"', "a.png,0.3,fine", ""]
    outcome = coach("convert", log_with(tmp_path / "log", ending.join(rows)), "-o", "out")
    assert "3 frames in 1 episode" in outcome.output
    assert outcome.errors == ""


def test_a_log_with_only_a_header_is_said_to_have_no_rows(tmp_path):
    assert "no rows" in refusal("convert", log_with(tmp_path / "log", "image,steer\n"), "-o", "out")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (",".join([*HEADER[:5], "reverse", "speed_kmh"]) + "\na.png,a.png,a.png,0.5,0,1,36\n", [[0.5, 0, 1, 10]]),
        (",".join(HEADER) + "\na.png,,,0.5,0,1,10\n", [[0.5, 0, 1, 4.4704]]),
        ('image,steer,note\na.png,0.5,"bump\na.png,1,\n', [[0.5], [1]]),
        ("image,steer,throttle,reverse\na.png,0.5,1,True\n", [[0.5, 1]]),
        ("# image,steer\na.png,0.5\n# a.png,1\n", [[0.5]]),
        ("image,steer,brake,speed\na.png,0.5,,\n", [[0.5]]),
        ("image,steer\na.png,0.5\nImage,Steering\na.png,1\n", [[0.5], [1]]),
        ("a.png,,,0,0,0,1,407884E-06\na.png,,,0,1,0,0,5\na.png,,,-0,5,1,0,20\n", [[0, 0, 0, 0], [-0.5, 1, 0, 8.9408]]),
    ],
)
def test_what_columns_mean(tmp_path, text, expected):
    (tmp_path / "notes.txt").write_text("The loss after 3 epochs is in loss.png\n")
    coach("convert", log_with(tmp_path, text).parent, "-o", "out")
    found = [[*frame["action"], *frame.get("measurements", ())] for frame in open_dataset("out")]
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert ["two ways" in entry["reason"] for entry in inspect()["skipped"]] == [True] * ("0,1,0,0,5" in text)


def test_a_second_header_with_other_columns_stops(tmp_path):
    log = log_with(tmp_path, "image,steer,throttle\na.png,0,1\nimage,throttle,steer\na.png,1,0\n")
    assert "line 3, is a header with other columns" in refusal("convert", log, "-o", "out")


def test_merged_folders_serve_only_if_their_names_differ(tmp_path):
    log = log_with(tmp_path, "image,steer\n/a/frames/0.png,0\n/b/frames/1.png,0\n", ["IMG/0.png", "IMG/1.png"])
    coach("convert", log, "-o", "out")
    assert [frame["forward_camera"].mean() for frame in open_dataset("out")] == [0, 1]
    log.write_text("image,steer\n/a/IMG/0.png,0\n/b/IMG/0.png,1\n")
    assert "names 0.png in both" in refusal("convert", log, "-o", "other")


def test_a_zip_with_unflagged_names_and_pictures_above_the_log(tmp_path):
    (tmp_path / "all" / "labels").mkdir(parents=True)
    (tmp_path / "all" / "frames").mkdir()
    Image.fromarray(np.full((4, 4), 5000, np.uint16)).save("all/frames/vidXXo.png")
    (tmp_path / "all" / "labels" / "log.csv").write_text("image,steer\n../frames/vidéo.png,0\n", "utf-8")
    archive = tmp_path / shutil.make_archive("packed", "zip", ".", "all")
    archive.write_bytes(archive.read_bytes().replace(b"vidXXo", "vidéo".encode()))
    coach("convert", archive, "-o", "out")
    assert open_dataset("out")[0]["forward_camera"].mean() == 5000 // 256


def test_a_changed_recording_is_never_mixed_with_its_earlier_state(tmp_path):
    log = log_with(tmp_path, "image,steer\nframes/0.png,0\nframes/1.png,0\n", ["frames/0.png"])
    coach("convert", log, "-o", "out")
    assert inspect(log)["frames"] == 1
    write_picture(tmp_path / "frames" / "1.png", 1)
    assert "has changed since" in refusal("convert", log, "-o", "out")
    assert inspect(log)["frames"] == 2
    coach("inspect", ".", "--sheet", "sheet.png")
    assert "Reading" not in coach("inspect", ".").output


def test_the_real_log_with_decimal_commas(tmp_path):
    rows = [line.split(",") for line in shared("udacity/driving_log.csv").read_text().splitlines()]
    log = log_with(tmp_path, "".join(f"a.png,,,{','.join(row[3:]).replace('.', ',')}\n" for row in rows))
    coach("convert", log, "-o", "out")
    found = [[*frame["action"], frame["measurements"][0] / 0.44704] for frame in open_dataset("out")]
    np.testing.assert_allclose(found, [list(map(float, row[3:])) for row in rows], rtol=1e-5)


def test_the_advice_to_convert_first_does_not_depend_on_a_files_name(tmp_path):
    (tmp_path / "notes --old").mkdir()
    assert "flag of `coach convert`" not in refusal("inspect", "notes --old")
