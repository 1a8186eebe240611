"""Compiled graphs are kept for the next process, and whatever happens to them changes no answer."""

import errno
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import lesion
from lesion.inference import compiled, runtime
from lesion.system import compute
from tests.inference.test_model_files import flip_a_bit
from tests.support import run_lesion


@pytest.fixture(autouse=True)
def kept(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return lambda: sorted(compiled._folder().glob("*"))


@pytest.fixture
def image(unseen):
    return min((unseen / "images").iterdir())


@pytest.fixture
def compilations(monkeypatch):
    runtime.cpu_precision()
    calls, compile_graph = [], runtime._compile
    monkeypatch.setattr(runtime, "_compile", lambda *given: calls.append(1) or compile_graph(*given))
    return calls


def test_a_second_load_compiles_nothing_and_answers_alike(tiny_run, image, kept, compilations):
    first = lesion.load(tiny_run).predict(image, age=50)
    assert len(compilations) == len(kept()) > 2
    compilations.clear()
    assert lesion.load(tiny_run).predict(image, age=50) == first
    assert not compilations
    assert kept()[0].parent.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("other", ["threads", "runtime", "processor"])
def test_a_graph_compiled_for_something_else_is_not_used(tiny_run, kept, monkeypatch, other):
    lesion.load(tiny_run, threads=1)
    before = len(kept())
    if other == "runtime":
        monkeypatch.setattr("openvino.get_version", lambda: "2099.1")
    if other == "processor":
        monkeypatch.setattr("numpy.show_config", lambda _: {"SIMD Extensions": {"found": []}})
    lesion.load(tiny_run, threads=2 if other == "threads" else 1)
    assert len(kept()) == 2 * before


@pytest.mark.parametrize("damage", [flip_a_bit, lambda file: os.truncate(file, 99), lambda file: os.truncate(file, 0)])
def test_a_damaged_entry_is_compiled_again(tiny_run, image, kept, compilations, damage):
    first = lesion.load(tiny_run).predict(image)
    graphs = len(compilations)
    for file in kept():
        damage(file)
    for _ in range(2):
        assert lesion.load(tiny_run).predict(image) == first
        assert len(compilations) == 2 * graphs


def test_a_model_is_checked_though_its_graphs_are_kept(tiny_run, tmp_path):
    lesion.load(folder := shutil.copytree(tiny_run / "model", tmp_path / "model"))
    flip_a_bit(folder / "segmenter.onnx")
    with pytest.raises(lesion.LesionError, match=r"segmenter\.onnx is missing or damaged"):
        lesion.load(folder)


def test_a_home_that_cannot_be_written_is_done_without(tiny_run, image, tmp_path, monkeypatch):
    (tmp_path / "cache").touch()  # Permissions would not stop root.
    first = lesion.load(tiny_run).predict(image)
    (tmp_path / "cache").unlink()

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "replace", full)
    assert lesion.load(tiny_run).predict(image) == first
    assert first.prediction and not os.listdir(compiled._folder())


def test_the_longest_unused_entries_make_room_and_those_in_use_stay(kept, monkeypatch):
    monkeypatch.setattr(compiled, "MOST_BYTES", 300)
    for key in "abc":
        compiled.keep(key, bytes(100))
    for day, file in enumerate(kept()):
        os.utime(file, (0, day * 86400))
    assert compiled.find("a").tobytes() == bytes(100)
    compiled.keep("d", bytes(100))
    assert [file.name[0] for file in kept()] == list("acd")
    for key in "ef":
        compiled.keep(key, bytes(100))
    assert [file.name[0] for file in kept()] == list("ade")


@pytest.mark.slow
def test_processes_that_fill_the_cache_together_agree(tiny_run, image, kept):
    with ThreadPoolExecutor(4) as pool:
        tables = set(pool.map(lambda _: run_lesion("predict", tiny_run, image).stdout, range(6)))
    assert len(tables) == 1 and kept()


@pytest.mark.parametrize(("cores", "expected"), [(1, {1}), (2, {1, 2}), (6, {1, 2, 4, 6}), (16, {1, 2, 4, 8, 16})])
def test_jobs_of_all_sizes_share_a_few_numbers_of_streams(cores, expected, monkeypatch):
    monkeypatch.setattr(compute, "available_cores", lambda: cores)
    streams = {calls: compute.streams_for(calls) for calls in range(1, 100)}
    assert set(streams.values()) == expected
    assert all(min(calls, cores) / 2 < own <= calls for calls, own in streams.items())
