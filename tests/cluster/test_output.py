"""One writer for a folder, and results that are replaced whole, on a disk and on S3."""

import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from pyarrow import fs

import lesion
from lesion.data.reading.files import list_folder
from lesion.errors import LesionError
from lesion.pipeline.run_folder import RunFolder
from lesion.system import claims, storage
from lesion.system.cache import Step, working_folder
from lesion.system.claims import Claim
from lesion.system.output import OutputFolder, whole
from ray_jobs.api import training
from tests.cluster.processes import Watched
from tests.serve.running import serving
from tests.support import TINY, lesion_command, run_lesion, train_here


@pytest.fixture(params=["disk", "s3"])
def root(request, tmp_path):
    return request.getfixturevalue("bucket") + "/run" if request.param == "s3" else str(tmp_path / "run")


OLD = dict.fromkeys(["model/manifest.json", "model/members/a/graph", "metrics.json", "report.html"], b"old")
NEW = dict.fromkeys(["model/manifest.json", "model/members/b/graph", "metrics.json", "figures/roc"], b"new")
KEPT = {"cache/step": b"cached", "notes": b"the user's", "run.json": b'{"format_version": 1, "finished": true}'}

# Stops itself before its nth change to a file, or runs to the end.
OVERWRITE = f"""
import itertools, os, signal, sys
from lesion.pipeline.run_folder import RunFolder
from lesion.system import storage
from lesion.system.cache import working_folder
location, fault, step = sys.argv[1:]
steps = itertools.count()

def failing(change):
    def changed(*arguments):
        if next(steps) == int(step):
            if fault == "full":
                raise OSError(28, "No space left on device")
            os.kill(os.getpid(), getattr(signal, fault))
        return change(*arguments)
    return changed

signal.signal(signal.SIGINT, signal.default_int_handler)
for name in ("write_bytes", "remove", "duplicate"):
    setattr(storage, name, failing(getattr(storage, name)))
os.replace = failing(os.replace)
with RunFolder(location, overwrite=True) as folder, folder.new_results() as results:
    storage.publish(results, {NEW})
sys.exit(0 if next(steps) <= int(step) else 1)
"""


def results_in(folder):
    names = (name for name in storage.list_files(folder) if name not in KEPT and "/." not in f"/{name}")
    return {name: storage.read_bytes(f"{folder}/{name}") for name in names}


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["SIGKILL", "SIGINT", "full"])
@pytest.mark.parametrize("place", ["disk", "s3"])
def test_a_fault_at_each_step_leaves_the_old_run_or_the_new(request, tmp_path, place, fault):
    root = request.getfixturevalue("bucket") if place == "s3" else tmp_path
    outcomes = []
    for step in itertools.count():
        run = f"{root}/{step}"
        storage.publish(run, OLD | KEPT)
        done = subprocess.run([sys.executable, "-c", OVERWRITE, run, fault, str(step)], capture_output=True)
        found, in_place = results_in(whole(run)), results_in(run)
        assert found in (OLD, NEW), step
        assert in_place.items() <= OLD.items() or in_place.items() <= NEW.items(), step
        assert in_place == found or fault == "SIGKILL", step
        assert storage.read_bytes(whole(f"{run}/model") + "/manifest.json") == found["model/manifest.json"]

        with pytest.raises(LesionError, match="already holds results"):
            RunFolder(run)
        assert results_in(run) == found
        assert set(storage.list_files(run)) - {".results.json"} == {*found, *KEPT}
        outcomes.append(found == NEW)
        if done.returncode == 0:
            break
    assert outcomes == sorted(outcomes)
    assert outcomes.count(False) > len(NEW) and outcomes.count(True) > len(OLD) + len(NEW)
    assert storage.list_names(f"{run}/model/members") == ["b"]


def test_results_are_copied_where_there_are_no_hard_links(tmp_path, monkeypatch):
    def link(*_):
        raise PermissionError

    monkeypatch.setattr(os, "link", link)
    with OutputFolder(str(tmp_path)) as folder, folder.new_results() as results:
        storage.publish(results, NEW)
    assert results_in(str(tmp_path)) == NEW


def test_a_second_writer_is_refused_until_the_first_is_killed(root):
    program = "import sys, lesion.system.claims as c; c.Claim(sys.argv[1]); print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", program, root], stdin=-1, stdout=-1) as first:
        first.stdout.readline()
        with pytest.raises(LesionError, match=rf"Another command is writing .* \(process {first.pid} on"):
            RunFolder(root, overwrite=True)
        first.kill()
    RunFolder(root).close()
    assert storage.list_files(root) == []


@pytest.mark.parametrize("seen_from", ["this machine", "another"])
def test_of_writers_that_start_together_exactly_one_wins(root, monkeypatch, seen_from):
    if seen_from == "another":
        monkeypatch.setattr(claims, "is_running", lambda _: None)
        monkeypatch.setattr(claims, "RENEWAL_SECONDS", 0.2)
    barrier = threading.Barrier(4)

    def claim(_):
        barrier.wait()
        try:
            return Claim(root)
        except LesionError:
            return None

    with ThreadPoolExecutor(4) as pool:
        (winner,) = filter(None, pool.map(claim, range(4)))
    winner.release()


def test_a_silent_machine_loses_its_claim_and_cannot_publish(root, monkeypatch):
    monkeypatch.setattr(claims, "is_running", lambda _: None)
    monkeypatch.setattr(claims, "RENEWAL_SECONDS", 3600)
    monkeypatch.setattr(claims, "EXPIRY_SECONDS", 0.3)
    asleep = OutputFolder(root)
    with pytest.raises(LesionError, match="taken over"), asleep, asleep.new_results() as results:
        storage.publish(results, OLD)
        with OutputFolder(root) as folder, folder.new_results() as results:
            storage.publish(results, NEW)
    assert results_in(root) == NEW


def test_one_of_a_steps_writers_supplies_all_its_files(root):
    step, barrier = Step.at(root, "fit", 1), threading.Barrier(3)

    def write(writer):
        barrier.wait()
        step.publish(dict.fromkeys("abcd", bytes([writer])), writer=writer)
        return {storage.read_bytes(step.file(name))[0] for name in "abcd"} | {step.result()["writer"]}

    with ThreadPoolExecutor(3) as pool:
        assert len(set().union(*pool.map(write, range(3)))) == 1
    assert storage.list_files(step.folder) == [*"abcd", "step.json"]


def test_only_a_killed_writers_partial_file_is_removed(tmp_path):
    program = "import sys, lesion.system.storage as s\nwith s.open_output(sys.argv[1]): print(flush=True); input()"
    command = [sys.executable, "-c", program, tmp_path / "table"]
    with subprocess.Popen(command, stdin=-1, stdout=-1) as running:
        running.stdout.readline()
        spared = {*tmp_path.iterdir(), tmp_path / f".abc-1-1.{'0' * 32}.partial", tmp_path / ".mine.partial"}
        with subprocess.Popen(command, stdin=-1, stdout=-1) as killed:
            killed.stdout.readline()
            killed.kill()
        for file in [*spared, abandoned := tmp_path / f".{'1' * 32}.partial"]:
            file.touch()
        os.utime(abandoned, (time.time() - 2 * 86400,) * 2)
        assert len(list(tmp_path.iterdir())) == 5
        storage.write_bytes(str(tmp_path / "other"), b"")
        assert set(tmp_path.iterdir()) == spared | {tmp_path / "other"}
        running.communicate(b"\n")
    assert running.returncode == 0


def test_a_folder_with_no_marker_object_is_removed(tmp_path, monkeypatch):
    class LikeGcs:
        get_file_info = fs.LocalFileSystem().get_file_info

        def delete_dir(self, path):
            shutil.rmtree(path)
            raise FileNotFoundError(f"No such object: {path}/")

    storage.write_bytes(str(tmp_path / "model/graph"), b"")
    monkeypatch.setattr(storage, "filesystem", lambda location: (LikeGcs(), location))
    storage.remove(str(tmp_path / "model"))
    assert not (tmp_path / "model").exists()


def test_the_last_run_to_finish_clears_a_shared_cache(root):
    cache = f"{root}/cache"
    kept = ["fit-1/step.json", "tokens/mine.txt", "train/mole.jpg", "tune/notes.txt"]  # The last three are a user's.
    storage.publish(cache, dict.fromkeys(kept, b"{}"))
    storage.publish(working_folder(cache), dict.fromkeys(["train/fit/checkpoint", "tokens-1/step.json"], b"{}"))
    with pytest.raises(KeyboardInterrupt), RunFolder(f"{root}/stopped") as folder, folder.running(cache):
        raise KeyboardInterrupt
    with RunFolder(f"{root}/other") as folder, folder.running(cache):
        pass
    assert storage.exists(f"{working_folder(cache)}/train/fit/checkpoint")
    with RunFolder(f"{root}/stopped") as folder, folder.running(cache):
        pass
    assert sorted(storage.list_files(cache)) == kept


@pytest.mark.slow
def test_train_refuses_a_second_command_and_resumes_a_killed_overwrite(drawn, tiny_run, tmp_path):
    run = shutil.copytree(tiny_run, tmp_path / "run")
    old = {name: content for name, content in results_in(str(run)).items() if not name.startswith("cache/")}
    command = ["train", drawn, "--recipe", TINY, "--out", run, "--overwrite", "--set", "members.cnn=null"]
    with Watched(lesion_command(*command)) as first:
        first.until(lambda: list(run.glob(".claim-*")))
        assert "Another command is writing" in run_lesion(*command, status=2).stderr
        first.until((run / ".incoming/model/manifest.json").exists)
        first.process.kill()
    assert old.items() <= results_in(str(run)).items()
    run_lesion(*command)
    assert storage.list_names(str(run / "model/members")) == ["head"]
    assert [path.name for path in run.rglob(".*")] == [".results.json"]


KILLED_IN_THE_MOVE = """
import os, signal, sys
from lesion.pipeline.run_folder import RunFolder
from lesion.system import storage
run, new = sys.argv[1:]
duplicate = storage.duplicate
storage.duplicate = lambda source, target: (duplicate(source, target), os.kill(os.getpid(), signal.SIGKILL))
with RunFolder(run, overwrite=True) as folder, folder.new_results() as results:
    storage.publish(results, {name: f"{new}/{name}" for name in storage.list_files(new) if name[0] != "."})
"""


@pytest.mark.slow
def test_every_reader_gets_the_new_run_after_a_kill_in_the_final_move(drawn, unseen, tiny_run, tmp_path):
    run = shutil.copytree(tiny_run, tmp_path / "run")
    new = train_here(drawn, tmp_path / "new", {"members.cnn": None}, cache=shutil.move(run / "cache", tmp_path))
    (new / "run.json").unlink()
    assert subprocess.run([sys.executable, "-c", KILLED_IN_THE_MOVE, run, new]).returncode == -signal.SIGKILL
    assert not (run / "model/manifest.json").exists() and not (run / "metrics.json").exists()

    image = next((unseen / "images").iterdir())
    expected = lesion.load(new).predict(image)
    assert expected != lesion.load(tiny_run).predict(image)
    for model in (lesion.load(run), lesion.load(run / "model"), lesion.Run(run).model):
        assert model.predict(image) == expected
    assert lesion.Run(run).metrics == lesion.Run(new).metrics
    assert lesion.Run(run).oof.equals(lesion.Run(new).oof)
    assert set(lesion.compare(new, run)["difference"]) == {0}
    assert run_lesion("predict", run, image).stdout == run_lesion("predict", new, image).stdout
    scored = [lesion.evaluate(one, unseen, tmp_path / f"scores-{one.name}").test for one in (run, new)]
    assert scored[0].equals(scored[1])
    with serving(run, tmp_path) as server:
        answer = server.predict(image.read_bytes()).json()
    assert answer["probabilities"] == pytest.approx(expected.probabilities, abs=1e-3)

    assert "already holds results" in run_lesion("train", drawn, "--recipe", TINY, "--out", run, status=2).stderr
    assert results_in(str(run)) == results_in(str(new))
    assert not (run / ".incoming").exists()


def test_a_users_own_file_is_never_replaced_or_a_result_read_as_data(tmp_path):
    (tmp_path / "test.csv").write_text("mine")
    with pytest.raises(LesionError, match="in the way"), OutputFolder(str(tmp_path)) as out, out.new_results() as new:
        storage.write_bytes(f"{new}/test.csv", b"ours")
    assert (tmp_path / "test.csv").read_text() == "mine"
    for _ in range(2):
        with OutputFolder(str(tmp_path / "report")) as out, out.new_results() as new:
            storage.write_bytes(f"{new}/test.csv", b"ours")
    assert list_folder(str(tmp_path)).tables == [str(tmp_path / "test.csv")]


def test_an_unfinished_overwrite_keeps_its_recipe(tmp_path):
    with RunFolder(str(tmp_path)) as folder:
        folder.choose_recipe("gpu")
        with folder.new_results() as results:
            storage.write_bytes(f"{results}/metrics.json", b"{}")
    for expected in (None, "gpu"):
        with RunFolder(str(tmp_path), overwrite=True) as folder:
            assert folder.chosen_recipe == expected
            folder.choose_recipe("gpu")


def test_a_sweep_never_replaces_a_model_that_is_being_moved_into_place(root):
    storage.publish(
        f"{root}/.incoming", NEW | {".results.json": json.dumps({"files": [*NEW], "replaced": []}).encode()}
    )
    with pytest.raises(LesionError, match="holds a model"):
        training.tune("data", root, overwrite=True)
