import os
import stat

import pytest

from iidlp.host import files

pytestmark = pytest.mark.skipif(os.name != "posix", reason="modes and links are POSIX's")


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("before", [0o600, 0o640, 0o666, 0o400])
def test_a_replaced_file_keeps_its_mode_and_its_draft_is_private(tmp_path, before):
    (path := tmp_path / "kept.txt").write_text("old")
    path.chmod(before)
    os.utime(path, (0, 0))
    with files.replacing(path) as draft:
        draft.write_text("new")
        assert mode(draft) & 0o077 == 0
    assert (path.read_text(), mode(path)) == ("new", before)
    assert path.stat().st_mtime > 0


def test_a_new_file_has_the_usual_mode(tmp_path):
    (tmp_path / "plain").write_text("")
    files.write_text(tmp_path / "deep" / "new", "")
    assert mode(tmp_path / "deep" / "new") == mode(tmp_path / "plain")


def test_a_link_is_written_through_and_its_target_s_folder_synced(tmp_path, monkeypatch):
    (folder := tmp_path / "elsewhere").mkdir()
    (link := tmp_path / "link").symlink_to("elsewhere/target")
    synced = []
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append((os.fstat(fd).st_ino, link.exists())))
    for text in ("to a dangling link", "to a file"):
        files.write_text(link, text)
        assert link.is_symlink()
        assert [one.read_text() for one in folder.iterdir()] == [text]
    assert synced[1] == (folder.stat().st_ino, True)


def test_a_pipe_stays_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    files.write_text(pipe, "text")
    assert os.read(reader, 9) == b"text"
    os.close(reader)
