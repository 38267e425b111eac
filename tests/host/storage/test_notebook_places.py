"""A save belongs to its notebook, whatever happens to the notebook's name."""

import hashlib
import os
import shutil
from types import SimpleNamespace

import nbformat
import pytest

from devwidget import DeviceError
from devwidget.core.platform.birth_times import birth_time
from devwidget.host.storage.notebook_place import NotebookPlace, expanded


def write_notebook(path, *cells):
    nbformat.write(nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells))), path)
    return path


@pytest.fixture
def env(tmp_path):
    return {"DEVWIDGET_SAVES": str(tmp_path / "saves")}


@pytest.fixture
def place_for(tmp_path, monkeypatch):
    """The place that a kernel has which was told this notebook. A restarted kernel has the same key."""

    def make(notebook, key=None):
        monkeypatch.setenv("JPY_SESSION_NAME", str(notebook))
        kernel = SimpleNamespace(parent=None, session=SimpleNamespace(key=key))
        return NotebookPlace(SimpleNamespace(starting_dir=str(tmp_path), user_ns={}, kernel=kernel))

    return make


@pytest.mark.parametrize("new_name", ["study.ipynb", "elsewhere/study.ipynb"])
def test_a_renamed_notebook_keeps_its_folder_and_the_next_of_its_name_gets_another(
    place_for, env, tmp_path, new_name
):
    untitled = write_notebook(tmp_path / "Untitled.ipynb")
    running = place_for(untitled)
    folder = running.folder(env, create=True)
    (tmp_path / "elsewhere").mkdir()
    renamed = untitled.rename(tmp_path / new_name)
    write_notebook(untitled)
    assert place_for(untitled).folder(env, create=True) != folder
    assert running.folder(env) == folder
    assert place_for(renamed).folder(env) == folder


def test_two_notebooks_that_swap_names_keep_their_folders(place_for, env, tmp_path):
    first, second = write_notebook(tmp_path / "a.ipynb", "1"), write_notebook(tmp_path / "b.ipynb", "2")
    folders = [place_for(path).folder(env, create=True) for path in (first, second)]
    first.rename(tmp_path / "aside")
    second.rename(first)
    (tmp_path / "aside").rename(second)
    assert [place_for(path).folder(env) for path in (second, first)] == folders


@pytest.mark.parametrize("new_name", ["b.ipynb", "old/a.ipynb"])
def test_a_copy_has_its_own_folder_even_under_the_originals_old_name(place_for, env, tmp_path, new_name):
    (tmp_path / "old").mkdir()
    original = write_notebook(tmp_path / "a.ipynb", "1")
    folder = place_for(original).folder(env, create=True)
    shutil.copy(original.rename(tmp_path / new_name), original)
    assert place_for(original).folder(env) != folder


def test_a_notebook_that_git_has_written_anew_keeps_its_folder(place_for, env, tmp_path):
    notebook = write_notebook(tmp_path / "a.ipynb", "1")
    folder = place_for(notebook).folder(env, create=True)
    os.replace(shutil.copy(notebook, tmp_path / "checked-out"), notebook)
    assert place_for(notebook).folder(env) == folder


def test_a_deleted_notebooks_folder_is_listed_for_its_namesake_but_not_used(place_for, env, tmp_path):
    notebook = write_notebook(tmp_path / "a.ipynb", "1")
    folder = place_for(notebook).folder(env, create=True)
    notebook.unlink()
    namesake = place_for(write_notebook(notebook, "1"))
    assert namesake.folder(env, create=True) != folder
    assert namesake.unclaimed_folders(env) == [folder]


def test_a_restart_finds_the_folder_of_a_notebook_that_was_named_unseen(place_for, env, tmp_path):
    named, stale = write_notebook(tmp_path / "study.ipynb"), tmp_path / "Untitled.ipynb"
    folder = place_for(stale, b"first").folder(env, create=True)
    assert place_for(stale, b"second").folder(env, create=True) != folder
    assert place_for(named, b"first").folder(env) == folder
    assert place_for(named, b"third").folder(env) == folder


def folder_of_version_1(notebook):
    key = hashlib.sha256(os.fsencode(os.path.realpath(notebook))).hexdigest()
    folder = notebook.parent / "saves" / f"{notebook.stem}-{key[:10]}"
    folder.mkdir(parents=True)
    return folder


def test_a_folder_without_a_record_is_found_and_then_follows_a_rename(place_for, env, tmp_path):
    notebook = write_notebook(tmp_path / "study.ipynb")
    folder = folder_of_version_1(notebook)
    assert place_for(notebook).folder(env) == folder
    assert place_for(notebook.rename(tmp_path / "final.ipynb")).folder(env) == folder


def test_an_old_untitled_folder_is_only_listed_for_a_newer_notebook(place_for, env, tmp_path):
    notebook = write_notebook(tmp_path / "Untitled.ipynb")
    if birth_time(str(notebook)) is None:
        pytest.skip("this file system does not record when a file was made")
    folder = folder_of_version_1(notebook)
    os.utime(folder, (0, 0))
    assert place_for(notebook).folder(env) != folder
    assert place_for(notebook).unclaimed_folders(env) == [folder]


def test_a_path_takes_environment_variables_and_refuses_an_unset_one():
    assert expanded("$DISK/${USER}_a/5$", {"DISK": "/d", "USER": "me"}) == "/d/me_a/5$"
    with pytest.raises(DeviceError, match="SCRATCH, which is not set"):
        expanded("$SCRATCH/run", {})


def test_a_kernel_without_a_server_follows_a_rename(start_kernel, tmp_path):
    untitled = write_notebook(tmp_path / "Untitled.ipynb")
    first = start_kernel("%load_ext devwidget", env={"JPY_SESSION_NAME": untitled})
    renamed = untitled.rename(tmp_path / "study.ipynb")
    write_notebook(untitled)
    assert "study-" in first.run("work = 1\n%device save").text
    second = start_kernel("%load_ext devwidget", env={"JPY_SESSION_NAME": untitled})
    assert "no save of its own" in second.attempt("%device load").error
    second.run("work = 2\n%device save")
    third = start_kernel("%load_ext devwidget\n%device load", env={"JPY_SESSION_NAME": renamed})
    assert third.value("work") == 1
