"""A head and two workers, started as cluster.yaml starts them, that share a network and a bucket but no disk."""

import io
import shutil
import subprocess
import sys
import tempfile

import pandas as pd
import pytest

from tests.cluster.hosts import SWITCH, Network
from tests.support import TINY, run_lesion

pytestmark = pytest.mark.slow
S3 = {
    "AWS_ENDPOINT_URL": f"http://{SWITCH}:9000",
    "AWS_ACCESS_KEY_ID": "test",
    "AWS_SECRET_ACCESS_KEY": "test",
    "AWS_DEFAULT_REGION": "us-east-1",
}
UPLOAD = """
import boto3, pathlib, sys
client, folder = boto3.client("s3"), pathlib.Path(sys.argv[1])
client.create_bucket(Bucket="work")
for file in folder.rglob("*.*"):
    client.put_object(Bucket="work", Key=f"drawn/{file.relative_to(folder)}", Body=file.read_bytes())
"""
SHOW = "import boto3, sys; boto3.client('s3').download_fileobj('work', sys.argv[1], sys.stdout.buffer)"


@pytest.fixture(scope="module")
def network(drawn):
    trial = "unshare --map-root-user --net --mount sh -c 'ip link add br0 type bridge && ip link add type veth'"
    if not shutil.which("nsenter") or subprocess.run(trial, shell=True).returncode:
        pytest.skip("needs ip, nsenter, and the right to make network namespaces")
    # Ray's sockets lie in here, and their paths must be short.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, Network(folder, S3) as network:
        network.switch.start(sys.executable, "-m", "moto.server", "-H", SWITCH, "-p", 9000, ready="Running on")
        network.switch.start(sys.executable, "-c", UPLOAD, drawn).finish()
        head, *workers = map(network.add_host, ("head", "one", "two"))
        start = ["ray", "start", "--block", "--disable-usage-stats", f"--object-store-memory={100 << 20}"]
        head.start(*start, "--head", "--num-cpus=0", "--dashboard-host=127.0.0.1", ready="Ray runtime started")
        for worker in workers:
            join = [f"--address={head.address}:6379", "--num-cpus=1", "--num-gpus=0"]
            worker.ray = worker.start(*start, *join, ready="Ray runtime started")
        shutil.copy(TINY, network.folder / "head")
        yield network


def submit(network, *arguments):
    job = ["python", "-m", "ray_jobs", *arguments]
    return network.hosts[0].start("ray", "job", "submit", "--address", "http://127.0.0.1:8265", "--", *job)


def train(network, out, *flags):
    """Only the head has the recipe. Gives the most hosts that were training at once."""
    busy, recipe = {0}, network.disk / "tiny.yaml"
    job = submit(network, "train", "s3://work/drawn", "--recipe", recipe, "--out", f"s3://work/{out}", *flags)
    job.finish(meanwhile=lambda: busy.add(sum(bool(host.ray.named("RayTrainWorker")) for host in network.hosts[1:])))
    return max(busy)


def table(network, name):
    return pd.read_csv(io.StringIO(network.switch.start(sys.executable, "-c", SHOW, name).finish().stdout))


def test_a_job_across_hosts_gives_what_one_process_does(network, drawn, tiny_run):
    assert train(network, "run") == 2
    pd.testing.assert_frame_equal(table(network, "run/oof.csv"), pd.read_csv(tiny_run / "oof.csv"), atol=1e-5)
    submit(network, "predict", "s3://work/run", "s3://work/drawn", "--out", "s3://work/answers.csv").finish()
    expected = pd.read_csv(io.StringIO(run_lesion("predict", tiny_run, drawn).stdout))
    pd.testing.assert_frame_equal(table(network, "answers.csv"), expected, atol=1e-3)
    assert list(network.folder.glob("*/lesion/job-*")) == []


def test_ddp_spans_hosts(network):
    changes = ["workers_per_fold=2", "members.head=null", "segmenter={kind: classical}", "vote.method=majority"]
    changes += ["training.epochs=20"]  # Without a crop, the recipe's five teach it too little.
    assert train(network, "ddp", *(f"--set={change}" for change in changes)) == 2
    rows = table(network, "ddp/oof.csv")
    assert (rows["prediction"] == rows["label"]).mean() > 0.7


def test_a_folder_on_the_heads_own_disk_is_refused(network):
    out = network.disk / "run"
    job = submit(network, "train", "s3://work/drawn", "--recipe", network.disk / "tiny.yaml", "--out", out).finish(1)
    assert f"cannot see {out}" in job.stdout
    assert "Preparing" not in job.stdout
