"""The command line on the Ray that it starts for itself."""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest

from lesion.pipeline.run import RunFolder, train
from lesion.system.compute import Compute, available_cores
from lesion.training.trainer import run_fit
from ray_jobs.cluster.session import QUIET
from tests.cluster.processes import Watched, alive, wait_for
from tests.support import TINY, lesion_command, set_up


def training(drawn, out, *flags):
    return lesion_command("train", drawn, "--recipe", TINY, "--out", out, *flags)


def rays_folder(run):
    (store,) = run.until(lambda: run.named("gcs_server"))
    return Path(re.search(r"--log_dir=(.*?)/session_", " ".join(store.cmdline()))[1])


def finished_steps(out):
    """Those that a finished run keeps."""
    files = set(Path(out).glob("cache/**/step.json")) - set(Path(out).glob("cache/lesion-working-files/*/step.json"))
    return {file: file.stat().st_mtime_ns for file in files}


@pytest.fixture(scope="module")
def resumed(drawn, tmp_path_factory):
    """A run that Ctrl-C stops inside Ray Train, and the same command again."""
    out = tmp_path_factory.mktemp("private") / "run"
    with Watched(training(drawn, out)) as stopped:
        folder = rays_folder(stopped)
        stopped.until(lambda: stopped.look_at_sockets() or "Training members" in stopped.stderr)
        stopped.until(lambda: stopped.look_at_sockets() or stopped.named("RayTrainWorker"))
        os.killpg(stopped.process.pid, signal.SIGINT)
        stopped.finish(130, seconds=60)
        survivors, steps = alive(stopped.family), finished_steps(out)
    with Watched(training(drawn, out)) as second:
        second.finish(meanwhile=second.look_at_sockets)
        survivors += alive(second.family)
    return SimpleNamespace(out=out, stopped=stopped, second=second, survivors=survivors, steps=steps, folder=folder)


def test_nothing_is_left_after_ctrl_c_or_success(resumed):
    assert len(resumed.stopped.family) > 10
    assert resumed.survivors == []
    assert not resumed.folder.exists()


def test_the_same_command_redoes_no_finished_step(resumed):
    assert "The same command resumes" in resumed.stopped.stderr
    assert any(file.parent.name.startswith("fit-") for file in resumed.steps)
    assert resumed.steps.items() < finished_steps(resumed.out).items()
    assert ["Reading the segmenter" in run.stderr for run in (resumed.stopped, resumed.second)] == [True, False]


def test_output_is_progress_and_results_only(resumed):
    for run in (resumed.stopped, resumed.second):
        lines = [line for line in run.stderr.splitlines() if line.strip()]
        others = [line for line in lines if not re.fullmatch(r".{32} *\d+% \|.{24}\|.* gone, \S+ left *", line)]
        others = [line for line in others if not re.fullmatch(r".*, epoch \d+: loss [\d.]+, [a-z ]+ [\d.]+", line)]
        assert len(others) < min(len(lines), 8)
        text = "\n".join([*others, run.stdout]).replace(str(resumed.out), "")
        assert not re.search(r"(?i)\bray|warning|traceback|tensorboard|\.cc:|\.py:|╭|\x1b", text), text
    assert resumed.stopped.stdout == ""


def test_every_socket_is_on_loopback(resumed):
    assert resumed.stopped.addresses | resumed.second.addresses in ({"127.0.0.1"}, {"127.0.0.1", "::1"})


def test_ray_gives_the_serial_result(resumed, drawn, tmp_path):
    context, labelled = set_up(drawn, tmp_path / "cache")

    def fit(title, fits):
        """Threads change the order of sums, so each fit gets as many as it does on Ray."""
        heavy = [fit for fit in fits if not fit.part.is_light]
        for fit in fits:
            run_fit(fit, Compute(threads=1 if fit.part.is_light else min(max(available_cores() // len(heavy), 1), 8)))

    context.executor.fit = fit
    train(context, labelled, RunFolder(str(tmp_path)))
    for name in ("split.csv", "oof.csv"):
        pd.testing.assert_frame_equal(pd.read_csv(resumed.out / name), pd.read_csv(tmp_path / name), atol=1e-5)


@pytest.mark.parametrize(
    ("stage", "send", "number"),
    [
        ("gcs_server", os.killpg, signal.SIGINT),
        ("ray::Map", os.kill, signal.SIGTERM),
        pytest.param("ray::Map", os.killpg, signal.SIGTERM, marks=pytest.mark.slow),
        pytest.param("ray::ImplicitFunc", os.killpg, signal.SIGINT, marks=pytest.mark.slow),
    ],
)
def test_a_signal_at_any_stage_leaves_nothing(tiny_run, drawn, tmp_path, stage, send, number):
    shutil.copytree(tiny_run / "cache", tmp_path / "cache", ignore=shutil.ignore_patterns("vote-*", "images"))
    with Watched(training(drawn, tmp_path)) as run:
        folder = rays_folder(run)
        run.until(lambda: run.named(stage))
        send(run.process.pid, number)
        run.finish(130, seconds=60)
        assert alive(run.family) == []
    assert not folder.exists()
    assert "Traceback" not in run.stderr
    assert not (tmp_path / "model").exists()


def test_a_killed_driver_leaves_nothing_for_long(drawn, tmp_path):
    with Watched(training(drawn, tmp_path)) as run:
        folder = rays_folder(run)
        run.until(lambda: run.named("ray::Map"))
        run.process.kill()
        wait_for(lambda: not alive(run.family), seconds=30)
    assert not folder.exists()


# The raylet dies as it starts, while the driver waits for its first answer, or while the driver waits for work.
RAYLET_DIES = """
import subprocess, sys, time, psutil
from ray_jobs import cli
from ray_jobs.cluster import private

def raylet():
    return next(child for child in psutil.Process().children() if child.name() == "raylet")

def arrange():
    import ray
    start, greet, init = ray._private.node.Node.start_raylet, ray._raylet.CoreWorker, ray.init
    if sys.argv[1] == "starting":
        ray._private.node.Node.start_raylet = lambda *a, **k: (start(*a, **k), time.sleep(1), raylet().kill())
    elif sys.argv[1] == "greeted":
        later = lambda: subprocess.Popen(f"sleep 2; kill -9 {raylet().pid}", shell=True)
        ray._raylet.CoreWorker = lambda *a: (raylet().suspend(), later(), greet(*a))[-1]
    else:
        ray.init = lambda *a, **k: (init(*a, **k), raylet().kill(), time.sleep(3600))

private.mute_raylet = arrange
sys.exit(cli.main(sys.argv[2:]))
"""


@pytest.mark.slow
@pytest.mark.parametrize("when", ["starting", "greeted", "waited for"])
def test_a_raylet_that_dies_ends_the_command_with_a_reason(drawn, tmp_path, when):
    with Watched([sys.executable, "-c", RAYLET_DIES, when, "train", drawn, "--recipe", TINY, "--out", tmp_path]) as run:
        folder = rays_folder(run)
        wait_for(lambda: not alive(run.family), 180, run.look)
        assert run.process.wait() != 0
    assert run.stderr.count("Ray's scheduler died") == 1
    assert "Traceback" not in run.stderr
    assert not folder.exists()


@pytest.mark.slow
def test_nothing_calls_outside_even_with_ddp(drawn, tmp_path):
    """Without the tests' own precautions, so in a network that has only loopback."""
    isolated = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if not (shutil.which("strace") and shutil.which("unshare")) or subprocess.run([*isolated, "true"]).returncode:
        pytest.skip("needs strace, and the right to make a network namespace")
    precautions = {*QUIET, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "AWS_EC2_METADATA_DISABLED", "HF_HUB_OFFLINE"}
    env = {name: value for name, value in os.environ.items() if name not in precautions} | {"HOME": str(tmp_path)}
    trace = ["strace", "-f", "--seccomp-bpf", "-e", "trace=connect,bind,listen", "-o", tmp_path / "calls"]
    workers = min(available_cores(), 2)
    command = training(drawn, tmp_path / "run", "--set", f"workers_per_fold={workers}")
    with Watched([*isolated, *trace, *command], env) as run:
        run.finish()

    calls = (tmp_path / "calls").read_text().splitlines()
    outside = [call for call in calls if "AF_INET" in call and not re.search(r'"(::ffff:)?127\.0\.0\.1"|"::1"', call)]
    listeners = {match.groups() for call in calls if (match := re.match(r"(\d+) +listen\((\d+)", call))}
    # Ray finds a free port by binding to port 0, without listening there.
    probes = [call for call in outside if " bind(" in call and "htons(0)" in call]
    assert len(listeners) > 5
    assert [call for call in outside if call not in probes] == []
    assert not any(re.match(r"(\d+) +bind\((\d+)", call).groups() in listeners for call in probes)
    assert not (tmp_path / ".ray").exists()
