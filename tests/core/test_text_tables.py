import pytest

from coach_ext import InputError
from coach_ext.core.text_tables import decode, read_numbers


def read(tmp_path, content):
    (tmp_path / "table.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return {name: column.tolist() for name, column in read_numbers(tmp_path / "table.csv", ["pos_x", "result"]).items()}


@pytest.mark.parametrize(
    "content",
    [
        "pos_x,result\n1.5,1\n-2,0\n",
        "\ufeffresult,note,pos_x\r\n1,a,1.5\r\n\r\n0,b,-2",
        "Results of Tuesday\n\nPos X;Result\n1,5;TRUE\n;\n\N{MINUS SIGN}2;FALSE\n",
        'pos_x,result\n"1,5",1\npos_x,result\n-2,0\n7',
        "pos_x\tresult\r1.5\t1\r-2\t0\r".encode("utf-16"),
    ],
)
def test_tables_as_people_save_them(tmp_path, content):
    assert read(tmp_path, content) == {"pos_x": [1.5, -2], "result": [1, 0]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("pos_x,result\n1,1\nabc,0\n", "line 3: pos_x is 'abc'"),
        ('pos_x,result\n"1,234",1\n', "line 2: pos_x is '1,234'"),
        ("pos_x,result\n1,5,1\n", "line 2, has more cells"),
        ("pos_x,other\n1,1\n", "columns result"),
        (b"\x00\xff\x01", "no header"),
    ],
)
def test_what_cannot_be_read_for_certain_is_refused(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content)


@pytest.mark.parametrize("word", ["Seë Lôlö-Ruçnîr", "Roso ✅", "é", "Łukasz", "yaw (°)", "김민수"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_one_word_in_a_table_of_unicode_is_read_as_it_is(word, encoding):
    text = "image,steer,note\n" + "".join(f"IMG/{row}.png,0.{row},{word * (row == 2)}\n" for row in range(5))
    assert decode(text.encode(encoding)) == text
