"""python -m benchmarks.nodes: `lesion predict` with LESION_MODEL on one worker node and on two, of one CPU each."""

import os
import shutil
import subprocess
import tempfile

from benchmarks import material
from benchmarks.as_commands import LESION, trained
from benchmarks.timing import seconds
from ray_jobs.cluster.session import QUIET
from tests.cluster.local_cluster import LocalCluster

IMAGES = 512

os.environ.update(QUIET, RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
with tempfile.TemporaryDirectory() as folder, LocalCluster() as cluster:
    for number in range(IMAGES):
        shutil.copyfile(material.images()[number % 48], f"{folder}/{number}.jpg")
    command = [*LESION, "predict", str(trained().absolute()), folder, "--format", "isic"]
    cluster.start_head()
    print("| Worker nodes | Time |\n|---|---|")
    for nodes in (1, 2):
        cluster.add_worker()
        taken = seconds(lambda: subprocess.run(command, env=cluster.driver_env, stdout=subprocess.PIPE, check=True))
        print(f"| {nodes} | {taken:.0f} s |", flush=True)
