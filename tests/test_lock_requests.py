"""What a lock does not ask the index for, and that its answer is the same all the same."""

from support import wheels
from support.running import cli

NAMES = [f"part{number}" for number in range(8)]


def lock(*more):
    return cli("requirements", "app", "--lock", "--gpu", "h100", "--driver", "580", *more)


def stock(index):
    index.add(wheels.wheel("app", "1.0", NAMES), *(wheels.wheel(name, "1.0") for name in NAMES))


def hashes_in(done):
    return {line.strip(" \\").rpartition(":")[2] for line in done.out.splitlines() if "--hash" in line}


def test_pages_that_uv_has_read_are_not_read_again(index, monkeypatch):
    stock(index)
    index.cache_control = "max-age=600"
    assert hashes_in(lock()) == set(index.hashes.values())
    assert [path for path, _, _ in index.log].count("/simple/part3/") == 1


def test_a_page_is_still_read_where_there_is_a_choice_of_files(index, tmp_path):
    stock(index)
    index.cache_control = "max-age=600"
    index.add(yanked := wheels.wheel("part1", "1.0", tag="py311-none-any"))
    index.attributes[yanked[0]] = 'data-yanked=""'
    name, data = wheels.wheel("part2", "1.0", tag="py30-none-any")
    (tmp_path / "links").mkdir()
    (tmp_path / "links" / name).write_bytes(data)
    found = hashes_in(lock("-f", "links", "--python-version", "3.11"))
    assert index.hashes[yanked[0]] not in found and len(found) == len(NAMES) + 2


def test_a_wheel_for_a_glibc_that_uv_does_not_know_keeps_its_hash(index):
    stock(index)
    index.cache_control = "max-age=600"
    index.add(wheel := wheels.wheel("part1", "1.0", tag="py3-none-manylinux_2_24_x86_64"))
    assert index.hashes[wheel[0]] in hashes_in(lock("--glibc", "2.26", "--platform", "linux-x86_64"))
