"""Atomic file writes."""

import os
import stat

import pytest

import policygraph as pg
from policygraph.utils.files import write_atomically, write_text


def test_error_in_block_keeps_old_file_and_leaves_no_temporary(tmp_path):
    path = tmp_path / "data.txt"
    path.write_text("old")

    def write_and_fail():
        with write_atomically(path) as temporary_path:
            temporary_path.write_text("new")
            raise OSError(28, "No space left on device")

    with pytest.raises(pg.StorageError, match="No space left"):
        write_and_fail()
    assert [(child.name, child.read_text()) for child in tmp_path.iterdir()] == [
        ("data.txt", "old")
    ]


def test_private_file_is_private_during_and_after_write(tmp_path):
    path = tmp_path / "data.txt"
    path.touch(0o640)
    with write_atomically(path) as temporary_path:
        assert stat.S_IMODE(temporary_path.stat().st_mode) == 0o600
    assert stat.S_IMODE(path.stat().st_mode) == 0o640


def test_symbolic_link_is_followed(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "target")
    write_text("text", tmp_path / "link")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "target").read_text() == "text"


def test_named_pipe_receives_contents(tmp_path):
    path = tmp_path / "pipe"
    os.mkfifo(path)
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_text("a,b\n", path)
        assert reader.read() == b"a,b\n"
    assert path.is_fifo()


def test_open_descriptor_is_appended_to(tmp_path):
    with (tmp_path / "log").open("a") as log:
        print("first", file=log, flush=True)
        write_text("second\n", f"/dev/fd/{log.fileno()}")
    assert (tmp_path / "log").read_text() == "first\nsecond\n"


def test_name_of_255_bytes_is_accepted(tmp_path):
    path = tmp_path / ("\u5b66" * 85)
    write_text("text", path)
    assert path.read_text() == "text"


def test_directory_is_synced_after_rename(tmp_path, monkeypatch):
    path = tmp_path / "data.txt"
    calls = []
    monkeypatch.setattr(
        os, "fsync", lambda fd: calls.append((stat.S_ISDIR(os.fstat(fd).st_mode), path.exists()))
    )
    write_text("text", path)
    assert calls == [(False, False), (True, True)]


def test_exclusive_write_loses_to_earlier_writer(tmp_path):
    path = tmp_path / "data.txt"
    with pytest.raises(FileExistsError), write_atomically(path, overwrite=False):
        path.write_text("earlier")
    assert [child.read_text() for child in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize("name", ["missing/data.txt", "."])
def test_unwritable_path_raises_storage_error(tmp_path, name):
    with pytest.raises(pg.StorageError, match="Could not write"):
        write_text("text", tmp_path / name)
