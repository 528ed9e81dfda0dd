import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from ml_engine.errors import InputError
from ml_engine.formats.text import decode


@settings(max_examples=150)
@given(st.text("aZ09 ^_,°µ²éÃßœ€–山田Σя", max_size=12), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
@example("10°", "utf-8")
@example("山aaÃa", "utf-8")
def test_a_short_name_in_unicode_comes_back_as_it_was(name, encoding):
    assert decode(name.encode(encoding)) == name


@settings(max_examples=150)
@given(st.text("aZ09 ^_,éüñÅØßÏ", max_size=12))
@example("10°")
@example("Z0a¢aÏ")
def test_a_short_name_in_windows_text_comes_back_as_it_was(name):
    assert decode(name.encode("cp1252")) == name


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_one_accent_at_the_end_of_a_long_file(encoding):
    assert decode(("1,2\r\n" * 20_000 + "Cérebro\r").encode(encoding)) == "1,2\n" * 20_000 + "Cérebro\n"


def test_other_bytes_are_refused():
    with pytest.raises(InputError, match="not text in"):
        decode("山田　太郎".encode("shift_jis"))
