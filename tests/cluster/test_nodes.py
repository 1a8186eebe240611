"""A head and two worker nodes: jobs, S3, DDP and faults."""

import io
import json
import re
import shutil
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest
import requests

from lesion.pipeline.run import RunFolder, train
from lesion.system import storage
from lesion.system.cache import working_folder
from tests.cluster.local_cluster import LocalCluster
from tests.cluster.processes import Watched
from tests.support import TINY, lesion_command, run_lesion, set_up, train_here

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster(s3):
    with LocalCluster() as cluster:
        cluster.start_head(dashboard=True)
        cluster.add_worker()
        cluster.add_worker()
        yield cluster


def table(location):
    return pd.read_csv(io.BytesIO(storage.read_bytes(str(location))))


def on_cluster(cluster, *arguments, cwd=None):
    return Watched(lesion_command(*arguments), cluster.driver_env, cwd)


def assert_the_dashboard_shows_the_fits(cluster, log):
    """Its list of runs has no field for metrics. It leads to each worker's log, which has those reported."""

    def get(path, **query):
        token = {"Authorization": f"Bearer {cluster.env['RAY_AUTH_TOKEN']}"}
        answer = requests.get(f"{cluster.dashboard}/api/{path}", query, headers=token, timeout=120)
        answer.raise_for_status()
        return answer

    runs = {run["name"].rpartition("-")[0]: run for run in get("train/v2/runs/v1").json()["train_runs"]}
    assert runs.keys() == {"segmenter", "cnn-fold-0", "cnn-fold-1"}
    for name, run in runs.items():
        assert run["status"] == "FINISHED"
        assert run["run_settings"]["train_loop_config"]["training"]["epochs"] == 5
        (worker,) = run["attempts"][0]["workers"]
        reports = get("v0/logs/file", node_id=worker["node_id"], filename=worker["log_file_path"], lines=-1).text
        losses = [f"{float(loss):.3f}" for loss in re.findall(r"'loss': ([\d.e-]+)", reports)]
        assert len(losses) == 5
        line = rf"{name.replace('-fold-', ', fold ')}, epoch \d: loss ([\d.]+), (?:iou|balanced accuracy) [\d.]+"
        assert re.findall(line, log) == losses


def test_a_job_with_everything_in_s3_gives_a_model_that_predicts(cluster, bucket, drawn, drawn_in_s3, tmp_path):
    shutil.copy(TINY, tmp_path)
    out, busy_nodes, modes = f"{bucket}/run", set(), set()

    def look():
        busy_nodes.add(sum(bool(node.named("RayTrainWorker")) for node in cluster.workers))
        modes.update(folder.stat().st_mode & 0o777 for folder in cluster.folder.glob("cache-[12]/lesion/job-*"))

    flags = ["--working-dir", tmp_path]
    with cluster.submit("train", drawn_in_s3, "--recipe", "tiny.yaml", "--out", out, flags=flags) as job:
        job.finish(meanwhile=look)
    assert_the_dashboard_shows_the_fits(cluster, job.stdout)
    assert len({name.split("/")[0] for name in storage.list_files(f"{out}/tensorboard")}) == 5
    assert storage.list_names(working_folder(f"{out}/cache")) == []
    assert 2 in busy_nodes, "the folds never trained on both nodes at once"
    assert modes == {0o700}
    serial = train_here(drawn, tmp_path / "serial")
    pd.testing.assert_frame_equal(table(f"{out}/oof.csv"), table(serial / "oof.csv"), atol=1e-5)

    with cluster.submit("predict", out, drawn_in_s3, "--out", f"{bucket}/answers.csv") as job:
        job.finish()
    expected = pd.read_csv(io.StringIO(run_lesion("predict", serial, drawn).stdout))
    pd.testing.assert_frame_equal(table(f"{bucket}/answers.csv"), expected, atol=1e-3)
    assert list(cluster.folder.glob("cache-*/lesion/job-*")) == []
    cluster.assert_nothing_is_held()


def test_an_output_in_the_jobs_working_folder_is_refused(cluster, drawn, tmp_path):
    (tmp_path / "notes.txt").write_text("uploaded")
    with cluster.submit("train", drawn, "--out", "runs/ham", flags=["--working-dir", tmp_path]) as job:
        assert "--out runs/ham lies in the job's temporary working folder" in job.finish(1).stdout


def test_a_folder_that_workers_cannot_see_is_refused(cluster, drawn, tmp_path):
    own = "/proc/self/cwd/run"  # The same name in every process, and a different folder.
    with on_cluster(cluster, "train", drawn, "--recipe", TINY, "--out", own, cwd=tmp_path) as run:
        assert f"cannot see {own}/cache" in run.finish(2).stderr
    assert "Preparing" not in run.stderr


def test_more_than_the_cluster_can_ever_give_is_refused(cluster, drawn, tmp_path):
    with on_cluster(cluster, "train", drawn, "--recipe", TINY, "--out", tmp_path, "--set", "gpus_per_fold=4") as run:
        assert "gpus_per_fold is 4, but the cluster can have at most 2 CPUs and 0 GPUs" in run.finish(2).stderr


def test_a_rank_that_fails_does_not_leave_the_other_waiting(cluster, drawn, tmp_path):
    class Planned(Exception):
        pass

    def block_the_export(title, fits):
        storage.write_bytes(fits[0].step.folder, b"a file where the first rank alone will want a folder")
        raise Planned

    context, labelled = set_up(drawn, tmp_path / "cache")
    context.executor.workers_per_fit, context.executor.fit = 2, block_the_export
    with pytest.raises(Planned):
        train(context, labelled, RunFolder(str(tmp_path)))
    with on_cluster(cluster, "train", drawn, "--recipe", TINY, "--out", tmp_path, "--set", "workers_per_fold=2") as run:
        run.finish(2, seconds=600)
    assert run.stderr.splitlines()[-1].startswith("lesion: segmenter: Cannot write")
    assert "cut short" not in run.stderr
    cluster.assert_nothing_is_held()


def test_a_sweep_runs_from_s3_and_holds_nothing_afterwards(cluster, bucket, drawn_in_s3):
    flags = ["--recipe", TINY, "--set", "members.cnn=null", "--trials", 3]
    with on_cluster(cluster, "tune", drawn_in_s3, "--out", f"{bucket}/sweep", *flags) as run:
        run.finish()
    trials = table(f"{bucket}/sweep/trials.csv")
    assert sorted(trials["trial"]) == [0, 1, 2, 3]
    assert trials["error"].isna().all()
    assert sum("tfevents" in name for name in storage.list_files(f"{bucket}/sweep/tensorboard")) == 3
    cluster.assert_nothing_is_held()


class Epochs:
    """How far each fit's checkpoint has got, which must never go back."""

    def __init__(self, cache, total):
        self.folder, self.total, self.reached = Path(working_folder(str(cache))), total, {}

    def least(self):
        for file in self.folder.glob("train/cnn-*/checkpoint_manager_snapshot.json"):
            with suppress(FileNotFoundError, json.JSONDecodeError):
                epochs = self.total * json.loads(file.read_text())["latest_checkpoint_result"]["metrics"]["progress"]
                assert epochs >= self.reached.get(file, 0)
                self.reached[file] = epochs
        return min(self.reached.values()) if len(self.reached) == 2 else 0

    def advance(self, run):
        """Until both folds have finished some more epochs."""
        self.least()
        target = self.least() + 5
        run.until(lambda: self.least() >= target)
        assert self.least() < self.total - 5, "the fits ended before they could be disturbed"


def test_lost_workers_nodes_and_drivers_change_nothing(cluster, drawn, tmp_path):
    out, total = tmp_path / "run", 160
    changes = {"members.cnn.training.epochs": total, "members.cnn.training.batch_size": 8}
    command = ["train", drawn, "--recipe", TINY, "--out", out, *(f"--set={k}={v}" for k, v in changes.items())]
    epochs = Epochs(out / "cache", total)

    def busy(word):
        return [node for node in cluster.workers if node.named(word)]

    with on_cluster(cluster, *command) as run:
        run.until(lambda: busy("ray::Map"))[0].named("ray::Map")[0].kill()
        run.until(lambda: busy("ray::Map"))[0].kill()
        cluster.add_worker()
        epochs.advance(run)
        run.process.kill()
    cluster.assert_nothing_is_held()
    with on_cluster(cluster, *command) as run:
        epochs.advance(run)
        for node in busy("RayTrainWorker"):
            node.named("RayTrainWorker")[0].kill()
        run.until(lambda: "cut short" in run.stderr)
        epochs.advance(run)
        losses = run.stderr.count("cut short")
        busy("RayTrainWorker")[0].kill()
        run.finish(meanwhile=epochs.least)
    cluster.add_worker()

    assert run.stderr.count("cut short") > losses
    assert not re.search(r"cnn, fold \d, epoch 1:", run.stderr), "a fit started again from nothing"
    undisturbed = train_here(drawn, tmp_path / "undisturbed", changes)
    assert table(out / "oof.csv")["image"].is_unique
    pd.testing.assert_frame_equal(table(out / "oof.csv"), table(undisturbed / "oof.csv"), atol=1e-5)
