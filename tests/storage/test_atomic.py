import errno
import os
import sys
from pathlib import Path

import pytest

from greycells.errors import InputError
from greycells.storage.atomic import check_output, remove_drafts, replacing, write_atomically

WINDOWS = sys.platform == "win32"


def linked(make, source, path):
    """Windows lets only some users make symbolic links."""
    try:
        make(source, path)
        path.stat()
    except OSError as error:
        pytest.skip(f"cannot make a link here: {error}")
    return path


@pytest.fixture
def existing(tmp_path):
    path = tmp_path / "model"
    path.write_bytes(b"old")
    return path


def test_a_write_replaces_the_file_with_ordinary_permissions(existing):
    ordinary = existing.stat().st_mode
    write_atomically(existing, b"new")
    assert existing.read_bytes() == b"new"
    assert existing.stat().st_mode == ordinary
    assert list(existing.parent.iterdir()) == [existing]


def test_a_full_disk_leaves_the_previous_file_and_no_litter(existing, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(InputError, match="No space left"):
        write_atomically(existing, b"new")
    assert existing.read_bytes() == b"old"
    assert list(existing.parent.iterdir()) == [existing]


def test_a_link_is_written_through(existing, tmp_path):
    write_atomically(linked(os.symlink, existing, tmp_path / "link"), b"new")
    assert existing.read_bytes() == b"new"


def test_an_existing_output_needs_force(existing):
    with pytest.raises(InputError, match="--force"):
        check_output(existing)
    check_output(existing, force=True)
    assert list(existing.parent.iterdir()) == [existing]


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_an_input_is_never_an_output(existing, tmp_path, link):
    linked(link, existing, tmp_path / "alias")
    with pytest.raises(InputError, match="also an input"):
        check_output(tmp_path / "alias", inputs=[tmp_path / "gone", existing], force=True)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        (".", "is a folder"),
        ("no/model", "no folder"),
        ("x" * 300, "Cannot write" if WINDOWS else "too long"),
    ],
)
def test_impossible_outputs_are_refused(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        check_output(tmp_path / name, force=True)


def test_drafts_of_killed_writers_are_removed_and_no_others(existing, tmp_path):
    killed = [replacing(existing), replacing(tmp_path / "other")]
    files = [writer.__enter__() for writer in killed]
    for file in files:
        file.close()  # as a process's end does
    drafts = [Path(file.name) for file in files]
    remove_drafts(existing)
    assert set(tmp_path.iterdir()) == {existing, drafts[1]}


@pytest.mark.skipif(WINDOWS, reason="Windows has access lists in place of these bits")
def test_a_private_file_stays_private(existing):
    existing.chmod(0o600)
    write_atomically(existing, b"new")
    assert existing.stat().st_mode & 0o777 == 0o600


def test_a_file_in_an_input_folder_is_an_input_unless_it_is_a_model(tmp_path):
    (tmp_path / "good").mkdir()
    text, model = tmp_path / "good" / "1.txt", tmp_path / "m.safetensors"
    text.touch()
    model.touch()
    check_output(model, inputs=[tmp_path], force=True)
    with pytest.raises(InputError, match="also an input"):
        check_output(text, inputs=[tmp_path], force=True)


def test_a_folder_that_refuses_new_files_is_tried_once(tmp_path, monkeypatch):
    tries = []

    def refuse(path, *_):
        tries.append(path)
        raise PermissionError(errno.EACCES, "Access is denied")

    monkeypatch.setattr(Path, "open", refuse)
    with pytest.raises(InputError, match="Access is denied"):
        check_output(tmp_path / "model")
    assert len(tries) == 1
