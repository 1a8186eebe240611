"""Each of these fails when Ray changes something that `ray_jobs.cluster.private` rests on."""

import inspect
import mmap
from pathlib import Path
from unittest.mock import Mock

import pytest
import ray

from ray_jobs.cluster import private
from ray_jobs.cluster.session import QUIET

RAY = Path(ray.__file__).parent


def test_ray_still_reads_each_variable():
    folders = ("_private", "_common", "train/v2/_internal", "tune")
    source = "".join(file.read_text() for folder in folders for file in (RAY / folder).rglob("*.py"))
    names = [
        name for name in QUIET | private.FOR_WORKERS | private.for_a_private_ray(1) if name != "ORT_DISABLE_TELEMETRY"
    ]
    with (
        (RAY / "core/src/ray/raylet/raylet").open("rb") as file,
        mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as raylet,
    ):
        assert [name for name in names if f'"{name}"' not in source and raylet.find(name.encode()) < 0] == []


def test_workers_have_the_variables_that_tune_gives_a_trial():
    from ray.tune.execution.class_cache import DEFAULT_ENV_VARS

    assert DEFAULT_ENV_VARS.items() <= private.FOR_WORKERS.items()


def test_the_head_still_has_its_resource():
    from ray._common.constants import HEAD_NODE_RESOURCE_NAME

    assert private.ON_HEAD.keys() == {HEAD_NODE_RESOURCE_NAME}


def test_ray_up_writes_the_file_that_spares_the_head_its_call_to_the_cloud():
    from ray.autoscaler._private import commands

    for source in (
        inspect.getsource(commands),
        (RAY / "dashboard/modules/usage_stats/usage_stats_head.py").read_text(),
    ):
        assert f'"~/{private.BOOTSTRAP_CONFIG}"' in source


def test_the_raylets_notices_are_muted(monkeypatch, capsys):
    from ray._private import worker

    monkeypatch.setattr(worker, "_worker_logs_enabled", True)
    assert "print_to_stdstream(" in inspect.getsource(worker.listen_error_messages)
    worker.print_to_stdstream({"lines": ["heard"], "pid": "raylet", "is_err": False}, ignore_prefix=False)
    private.mute_raylet()
    worker.print_to_stdstream({"lines": ["muted"], "pid": "raylet", "is_err": False}, ignore_prefix=False)
    assert capsys.readouterr().out.split()[-1] == "heard"


@pytest.mark.parametrize(("node", "bound"), [("127.0.0.1", "127.0.0.1:0"), ("192.0.2.1", "[::]:0")])
def test_a_replica_keeps_to_loopback_where_ray_does(monkeypatch, node, bound):
    from ray.serve._private import replica

    assert 'add_port_to_grpc_server(self._server, "[::]:0")' in inspect.getsource(replica)
    monkeypatch.setattr(replica, "add_port_to_grpc_server", replica.add_port_to_grpc_server)  # to restore it
    monkeypatch.setattr(ray.util, "get_node_ip_address", lambda: node)
    private.keep_to_loopback()
    replica.add_port_to_grpc_server(server := Mock(), "[::]:0")
    server.add_insecure_port.assert_called_once_with(bound)


@pytest.mark.parametrize(("dashboard", "also"), [("127.0.0.1:8265", set()), (None, {"PlacementGroupCleanerCallback"})])
def test_the_lean_trainer_drops_its_two_helpers_and_no_more(monkeypatch, tmp_path, dashboard, also):
    from ray.train import RunConfig
    from ray.train.torch import TorchTrainer

    monkeypatch.setattr("ray._private.services.get_webui_url_from_internal_kv", lambda: dashboard)
    trainers = (
        kind(print, run_config=RunConfig(storage_path=tmp_path)) for kind in (TorchTrainer, private.lean_trainer())
    )
    whole, lean = ({type(one).__name__ for one in trainer._create_default_callbacks()} for trainer in trainers)
    assert whole - lean == {"DatasetsCallback"} | also


def test_half_a_list_of_checkpoints_raises_the_error_that_we_know():
    from ray.train.v2._internal.execution.checkpoint.checkpoint_manager import CheckpointManager

    with pytest.raises(Exception) as caught:
        CheckpointManager._load_state(Mock(), '{"checkpoint_res')
    assert caught.typename == private.DAMAGED_CHECKPOINTS


def test_serve_can_still_delete_without_waiting():
    from inspect import signature

    from ray import serve

    assert signature(serve.delete).parameters["_blocking"].default is True
