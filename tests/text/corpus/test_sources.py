import sys
from pathlib import Path

import pytest

from structxl_jax.errors import InputError
from structxl_jax.files.sources import find_sources
from tests.launch import offline
from tests.text.corpora import write


def names(root, *inputs):
    return [
        str(Path(source.path).relative_to(root)) for source in find_sources([root / each for each in inputs])
    ]


def test_a_folder_is_read_in_order_without_its_clutter(tmp_path):
    for name in ("b/2", "b/1", "a.txt", ".DS_Store", "README.md", "b/_SUCCESS", ".git/config"):
        write(tmp_path / name, "text")
    (tmp_path / "b/up").symlink_to(tmp_path)
    assert names(tmp_path, ".") == ["a.txt", "b/1", "b/2"]
    assert names(tmp_path, "README.md") == ["README.md"]


def test_globs_expand_and_no_file_comes_twice(tmp_path):
    for name in ("x/1.txt", "x/y/2.txt", "x/3.gz"):
        write(tmp_path / name, "text")
    assert names(tmp_path, "**/*.txt", "x") == ["x/1.txt", "x/y/2.txt", "x/3.gz"]


@pytest.mark.parametrize("name", ["a [1].txt", "*.txt", "née 文.txt", "two\nlines", "tfds:x", "-"])
def test_a_name_is_a_name_before_it_is_a_pattern(tmp_path, name):
    for each in (name, "a 1.txt"):
        write(tmp_path / each, "text")
    assert names(tmp_path, name) == [name]


@pytest.mark.parametrize(
    ("name", "message"), [("gone", "no such file"), ("*.gz", "no file matches"), (".", "holds no files")]
)
def test_an_input_that_gives_nothing_is_refused(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        names(tmp_path, name)


@pytest.mark.full
def test_a_bucket_is_read_like_a_folder_and_its_outage_is_not_bad_input(tmp_path):
    pytest.importorskip("gcp_storage_emulator")
    offline.require()
    offline.run([sys.executable, Path(__file__).with_name("bucket_scenario.py")], home=tmp_path)
