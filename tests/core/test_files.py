import pytest

from coach_ext import InputError
from coach_ext.core.files import Format, output_folder, replacing


def test_a_failed_write_keeps_the_old_file(tmp_path):
    path = tmp_path / "file"
    path.write_text("old")
    with pytest.raises(ZeroDivisionError), replacing(path) as partial:
        partial.write_text("new")
        raise ZeroDivisionError
    assert [(entry.name, entry.read_text()) for entry in tmp_path.iterdir()] == [("file", "old")]


def test_a_newer_version_is_refused_by_name(tmp_path):
    Format("thing", 2).write(tmp_path / "file", {})
    with pytest.raises(InputError, match=r"thing of format version 2.*Upgrade"):
        Format("thing", 1).read(tmp_path / "file")


def test_a_folder_has_one_writer(tmp_path):
    with output_folder(tmp_path, "marker"), pytest.raises(InputError, match="Another command"):
        output_folder(tmp_path, "marker").__enter__()


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(InputError, match="other files"):
        output_folder(tmp_path, "marker").__enter__()
