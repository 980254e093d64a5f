import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pip_gpu
from pip_gpu.errors import NoFitError, UsageError
from pip_gpu.inputs.requirements_files import read_requirements

DIGEST = "ab" * 32
TEXT = f"""\
# a comment, and a continued one \\
Torch [opt] >=2 , <3  # why
six==1.0 \\
    --hash=sha256:{DIGEST} \\
    --hash sha256:{DIGEST}
pywin32; sys_platform == "win32"
https://example.invalid/a/pkg-1.0%2Bcu126-py3-none-any.whl#sha256={DIGEST} ; python_version >= "3"
named @ git+https://example.invalid/x.git@main
--extra-index-url=https://${{TOKEN}}@example.invalid/simple
-r sub/more.txt
"""


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_files_read_as_pip_reads_them(tmp_path, monkeypatch, encoding, newline):
    monkeypatch.setenv("TOKEN", "secret")
    (tmp_path / "sub" / "wheels").mkdir(parents=True)
    for name, text in {"r.txt": TEXT, "sub/more.txt": "-cc.txt\n-f wheels\ncupy # é", "sub/c.txt": "numpy<2"}.items():
        (tmp_path / name).write_bytes(text.replace("\n", newline).encode(encoding))
    request = read_requirements(files=["r.txt"]).for_target({"sys_platform": "linux"})
    assert [(line.name, str(line.specifier)) for line in request.lines] == [
        ("torch", "<3,>=2"), ("six", "==1.0"), ("pkg", "==1.0+cu126"), ("named", ""), ("cupy", ""),
    ]  # fmt: skip
    assert (request.lines[0].extras, request.lines[1].origin) == (("opt",), "r.txt:3")
    assert request.lines[1].hashes == (f"sha256:{DIGEST}",) * 2
    assert list(map(str, request.constraints)) == ["numpy<2"]
    assert [(option, value.replace("\\", "/")) for option, value in request.settings] == [
        ("--extra-index-url", "https://secret@example.invalid/simple"),
        ("--find-links", "sub/wheels"),
    ]


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"-r r.txt", "includes itself"),
        (b"-r gone.txt", "Cannot read"),
        (b"-r .", "is a folder"),
        (b"six\ntorch=2.1", r"r.txt:2.*\n.*=="),
        (b"--frobnicate", "not an option"),
        (b"-i", "lacks its value"),
        (b"six --hash=md5:00", "sha256"),
        (b"./nowhere", "nothing is there"),
        (b"\x00\x01\x02\xff\x00\x00", "not a text file"),
    ],
)
def test_broken_files_name_the_cause(tmp_path, content, said):
    (tmp_path / "r.txt").write_bytes(content)
    with pytest.raises(UsageError, match=said):
        read_requirements(files=["r.txt"])


PIECES = [
    "torch",
    "-r",
    "-e",
    "--hash=",
    "@",
    "[",
    "]",
    ";",
    "==",
    "1.0",
    " ",
    "\\",
    "\n",
    "#",
    "'",
    '"',
    "://",
    "http",
    ".",
    "/",
    "(",
    "${A}",
    ".whl",
    "é",
    "~",
    "file:",
]


@settings(max_examples=400)
@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_any_text_is_read_or_refused(tmp_path, text):
    (tmp_path / "r.txt").write_text(text, encoding="utf-8")
    try:
        lines = read_requirements(files=["r.txt"]).lines
    except UsageError as error:
        assert error.message
    else:
        assert all("\n" not in str(line) for line in lines)


@pytest.mark.parametrize(
    "text", ["torch===+cu126", "torch===latest", f"torch=={'9' * 5000}", f"a; python_version>'{'9' * 5000}'"], ids=len
)
def test_a_version_that_is_none(text):
    with pytest.raises(UsageError):
        pip_gpu.plan(text, gpu="t4")


PIECES = [
    *(
        "torch",
        "cupy",
        "app[x]",
        "==",
        "===",
        ">=",
        "~=",
        "!=",
        "2.7.1",
        "2.*",
        "+cu126",
        "1!2",
        "0" * 5000,
        ",",
        " @ ",
    ),
    *(
        "http://127.0.0.1/a-1-py3-none-any.whl",
        "http://[",
        "file:",
        "./",
        "~",
        "#egg=a",
        "; ",
        "python_version",
        " < '3'",
    ),
    *("-r ", "-c ", "-e ", "-i ", "-f ", "--hash=", "sha256:00", "--pre", "--only-final ", "${HOME}", "${NOTHING}"),
    *(" ", "\n", "\\\n", "#", "'", '"', "é", "r.txt"),
]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=8).map("".join))
def test_any_requirements_file_is_planned_or_refused(tmp_path, text):
    (tmp_path / "r.txt").write_text(text, encoding="utf-8")
    with suppress(UsageError, NoFitError):
        plan = pip_gpu.plan(requirement="r.txt", gpu="t4", platform="linux", python_version="3.12")
        assert json.loads(json.dumps(plan.to_json()))["schema"] == 1


@given(
    st.lists(
        st.sampled_from(["torch==2.7.1", "cupy>=13,<15", "app[x] ; os_name != 'a'", "-i http://127.0.0.1/s"]),
        max_size=4,
    ),
    st.sampled_from(["", "  ", "\t"]),
    st.sampled_from(["", "  # why", "\n\n# note", " \\\n"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_layout_and_encoding_change_nothing(tmp_path, lines, indent, ending, newline, encoding):
    def read(data):
        (tmp_path / "r.txt").write_bytes(data)
        written = read_requirements(files=["r.txt"])
        return [(str(line), line.marker) for line in written.lines], written.settings

    typed = "".join(f"{indent}{line}{ending}\n" for line in lines).replace("\n", newline)
    assert read(typed.encode(encoding)) == read("\n".join(lines).encode())
