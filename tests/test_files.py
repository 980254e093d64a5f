"""Text, however it was saved."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pip_gpu.files import decode

WESTERN = ["torch", " # ", "\n", "é", "données", "-r ", "…", "“x”", "€", "©", "|"]
OTHER = ["日本語", "привет", "│", "█", "→", "😀"]


@settings(max_examples=200)
@given(st.lists(st.sampled_from(WESTERN + OTHER), max_size=8).map("".join))
def test_unicode_comes_back_as_it_was(text):
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"):
        assert decode(f"six{text}".encode(encoding), "It") == f"six{text}"


@settings(max_examples=200)
@given(st.lists(st.sampled_from(WESTERN), max_size=8).map(" ".join))
def test_windows_1252_comes_back_as_it_was(text):
    assert decode(f"six {text}".encode("cp1252"), "It") == f"six {text}"


@pytest.mark.parametrize(
    ("comment", "encoding"), [("日本語のコメント", "shift_jis"), ("注释", "gbk"), ("привет", "cp1251")]
)
def test_a_comment_in_another_code_page_costs_no_line(comment, encoding):
    lines = decode(f"torch # {comment}\r\ncupy\r\n".encode(encoding), "It").split("\n")
    assert [line.partition(" #")[0] for line in lines] == ["torch", "cupy", ""]
