"""The launch files, against Ray's own schemas and parsers."""

import re
import subprocess
from pathlib import Path

import pytest
import ray
import yaml
from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr
from ray.autoscaler._private.util import prepare_config, validate_config
from ray.serve.schema import ServeDeploySchema

from benchmarks.gpu_model import jobs_recipe, passes
from ray_jobs.cli import build_parser
from ray_jobs.cluster.autoscaler import NODE_TYPES_VARIABLE, nodes_allowed
from serve.settings import ServerSettings

ROOT = Path(__file__).parents[2]


def read(name):
    return yaml.safe_load((ROOT / name).read_text())


def test_cluster_yaml_is_valid_and_closed():
    config = prepare_config(read("cluster.yaml"))  # with Ray's defaults filled in
    validate_config(config)
    commands = " ".join(command for key, given in config.items() if key.endswith("_commands") for command in given)
    assert "0.0.0.0" not in commands
    assert "ray-wheels" not in commands
    assert commands.count("RAY_AUTH_MODE=token ray start") == commands.count("ray start") == 2
    for kind in config["available_node_types"].values():
        (network,) = kind["node_config"]["NetworkInterfaces"]
        assert network["Groups"]
        assert network["AssociatePublicIpAddress"] is False
        assert kind["node_config"]["IamInstanceProfile"]
    assert sum(node.get("GPU", 0) for node in nodes_allowed(config)) == 8


@pytest.mark.parametrize("name", ["cluster.yaml", "deploy/Dockerfile", "deploy/rayjob.yaml", "deploy/rayservice.yaml"])
def test_ray_is_pinned_to_the_release_that_the_tests_run(name):
    (pinned,) = re.findall(r'(?:ray==|rayVersion: ")(\d+\.\d+)\.\d+', (ROOT / name).read_text())
    assert ray.__version__.startswith(f"{pinned}.")


def as_kuberay_sees_it(spec):
    assert spec["authOptions"] == {"mode": "token"}
    assert spec["headGroupSpec"]["serviceType"] == "ClusterIP"
    config = _derive_autoscaling_config_from_ray_cr({"metadata": {"name": "a", "namespace": "b"}, "spec": spec})
    return [(node["CPU"], node.get("GPU", 0)) for node in nodes_allowed(config)]


def test_the_ray_job_declares_the_workers_that_it_has():
    job = read("deploy/rayjob.yaml")["spec"]
    build_parser().parse_args(job["entrypoint"].removeprefix("python -m ray_jobs").split())
    (head,) = job["rayClusterSpec"]["headGroupSpec"]["template"]["spec"]["containers"]
    (declared,) = (variable["value"] for variable in head["env"] if variable["name"] == NODE_TYPES_VARIABLE)
    nodes = nodes_allowed({"available_node_types": yaml.safe_load(declared)})
    assert [(node["CPU"], node.get("GPU", 0)) for node in nodes] == as_kuberay_sees_it(job["rayClusterSpec"])


def test_the_ray_service_builds_the_app_and_demands_a_key():
    service = read("deploy/rayservice.yaml")["spec"]
    assert as_kuberay_sees_it(service["rayClusterConfig"])
    (app,) = ServeDeploySchema(**yaml.safe_load(service["serveConfigV2"])).applications
    (plain,) = read("deploy/serve.yaml")["applications"]
    assert app.import_path == plain["import_path"]
    assert app.args.keys() == plain["args"].keys() | {"api_key_file"}


def test_the_service_can_run_the_model_that_the_job_trains():
    job, service = read("deploy/rayjob.yaml")["spec"], read("deploy/rayservice.yaml")["spec"]
    (app,) = ServeDeploySchema(**yaml.safe_load(service["serveConfigV2"])).applications
    settings, recipe = ServerSettings.model_validate(app.args), jobs_recipe()
    assert build_parser().parse_args(job["entrypoint"].split()[3:]).out == settings.model

    costs = re.findall(r"One pass of `(\w+)` \| ([\d.]+) s \| ([\d.]+) GB", (ROOT / "docs/cluster.md").read_text())
    cpu_seconds, gigabytes = ({cost[0]: float(cost[column]) for cost in costs} for column in (1, 2))
    seconds = sum(cpu_seconds[name] * count for name, count in passes(recipe).items()) / settings.threads
    assert seconds <= 1.5 and 8 * 3 * seconds < settings.timeout_s  # eight photographs, on a third of the speed

    (group,) = service["rayClusterConfig"]["workerGroupSpecs"]
    (worker,) = group["template"]["spec"]["containers"]
    limits = worker["resources"]["limits"]
    replicas = int(limits["cpu"]) // settings.cpus
    stages = [
        sum(gigabytes[name] for name in recipe.used_trunks),
        sum(gigabytes[name] * recipe.folds for name in passes(recipe).keys() - recipe.used_trunks),
    ]
    fullest = sorted(2 * stage + 0.5 for stage in stages * settings.max_replicas)[-int(replicas) :]  # graphs twice
    assert settings.cpus >= settings.threads and replicas >= len(stages)
    assert sum(fullest) * 1e9 < 0.9 * int(limits["memory"].removesuffix("Gi")) * 2**30


@pytest.mark.parametrize(("locked", "status"), [(0, 0), (7, 0), (1000, 1)])
def test_a_node_waits_for_apts_lock_but_not_for_ever(locked, status):
    (command,) = (command for command in read("cluster.yaml")["setup_commands"] if "apt-get" in command)
    stand_ins = f'sleep() {{ :; }}; sudo() {{ [ $((++calls)) -gt {locked} ] && echo "$2"; }}'
    done = subprocess.run(["bash", "-c", f"{stand_ins}; {command}"], capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout.split()) == (status, [] if status else ["update", "install"])
