import errno
import os

import pytest

from compare.files.whole import write_whole


@pytest.fixture
def old(tmp_path):
    (tmp_path / "file").write_text("old")
    return tmp_path / "file"


def test_a_full_disk_leaves_the_old_file_alone_and_names_it(old):
    def pieces():
        yield "half"
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(OSError, match="No space") as caught:
        write_whole(old, pieces())
    assert caught.value.filename == str(old)
    assert (list(old.parent.iterdir()), old.read_text()) == ([old], "old")


def test_the_mode_stays(old):
    old.chmod(0o640)
    write_whole(old, ["ne", "w\r\n"])
    assert (old.read_bytes(), old.stat().st_mode & 0o777) == (b"new\r\n", 0o640)


def test_a_link_in_a_folder_from_elsewhere_is_not_followed(old, tmp_path):
    (tmp_path / "link").symlink_to(old)
    write_whole(tmp_path / "link", ["new"])
    assert (old.read_text(), (tmp_path / "link").read_text()) == ("old", "new")


def test_a_pipe_is_written_into_and_stays_one(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write_whole(pipe, ["new"])
        assert reader.read() == "new" and pipe.is_fifo()
