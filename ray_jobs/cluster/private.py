"""All that rests on Ray's undocumented names, each with its reason. tests/cluster/test_private_names.py watches them.

Importing this module must not import Ray, which reads its variables as it loads.
"""

import json
from collections.abc import Mapping

# Ray documents no label or call that finds the head node.
ON_HEAD = {"node:__internal_head__": 0.001}
# `ray up` leaves the cluster's configuration in the head's home under this name, and no call tells what the
# autoscaler may add. A head that finds no such file asks the cloud's metadata address where it runs.
BOOTSTRAP_CONFIG = "ray_bootstrap_config.yaml"
# Train writes a run's list of checkpoints in place, so a kill can leave half of it. Only this name tells of that.
DAMAGED_CHECKPOINTS = "CheckpointManagerInitializationError"

FOR_WORKERS = {
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # A process a fit, for a warning that the loop has no use for.
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.5",
    "PL_DISABLE_FORK": "1",  # Tune sets it for trials. With the same variables, their tasks share the loaded workers.
}


def for_a_private_ray(cpus: int) -> dict[str, str]:
    return {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Binds everything to loopback, on Linux too.
        "RAY_enable_metrics_collection": "0",  # Nothing would read them.
        "RAY_enable_worker_prestart": "0",  # These would lack the job's variables, and never be used.
        "RAY_prestart_worker_first_driver": "0",
        "RAY_num_workers_soft_limit": str(cpus),  # Idle workers stay loaded between steps.
    }


def for_a_job_with(runtime_env: Mapping[str, object]) -> dict[str, str]:
    """How `ray job submit` hands a driver its runtime environment, to which the driver's own is added."""
    config = json.dumps({"runtime_env": runtime_env})
    return {"RAY_JOB_CONFIG_JSON_ENV_VAR": config, "RAY_OVERRIDE_JOB_RUNTIME_ENV": "1"}


def mute_raylet() -> None:
    """The raylet's notices ignore `log_to_driver`, and would land among the results on standard output."""
    from ray._private import worker

    worker._worker_logs_enabled = False


def keep_to_loopback() -> None:
    """Serve gives each replica a port on every interface, with no option, even where Ray itself keeps to loopback."""
    from ray.serve._private import replica
    from ray.util import get_node_ip_address

    address, listen = get_node_ip_address(), replica.add_port_to_grpc_server
    if address == "127.0.0.1":
        replica.add_port_to_grpc_server = lambda server, _: listen(server, f"{address}:0")  # type: ignore[assignment]


def delete_without_waiting(application: str) -> None:
    """`ray job stop` allows only 3 s, and Serve's public call waits until the replicas are gone."""
    from ray import serve

    serve.delete(application, _blocking=False)


def lean_trainer() -> type:
    """`TorchTrainer` without two helpers, each a process for every run, that no option turns off.

    One hands out Datasets, and fits read shards. The other frees the resources of a controller that died. It learns
    of that from the dashboard, and without one it never ends.
    """
    from ray._private.services import get_webui_url_from_internal_kv as dashboard
    from ray.train.torch import TorchTrainer

    unused = {"DatasetsCallback", *([] if dashboard() else ["PlacementGroupCleanerCallback"])}

    class LeanTrainer(TorchTrainer):
        def _create_default_callbacks(self) -> list:
            return [one for one in super()._create_default_callbacks() if type(one).__name__ not in unused]  # type: ignore[misc]

    return LeanTrainer
