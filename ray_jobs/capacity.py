"""What the cluster has, counting the nodes that its autoscaler can add."""

from dataclasses import dataclass
from typing import Self

import ray

_UNBOUNDED_NODES = 1000


@dataclass(frozen=True)
class Capacity:
    nodes: list[tuple[float, float]]  # CPUs and GPUs

    @classmethod
    def measure(cls) -> Self:
        running = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        config = ray._private.state.state.get_cluster_config()
        possible = [
            dict(group.resources)
            for group in (config.node_group_configs if config else ())
            for _ in range(min(group.max_count if group.max_count >= 0 else _UNBOUNDED_NODES, _UNBOUNDED_NODES))
        ]
        options = (cls([(node.get("CPU", 0), node.get("GPU", 0)) for node in nodes]) for nodes in (running, possible))
        return max(options, key=lambda option: (option.gpus, option.cpus))

    @property
    def cpus(self) -> int:
        return int(sum(cpus for cpus, _ in self.nodes))

    @property
    def gpus(self) -> int:
        return int(sum(gpus for _, gpus in self.nodes))

    def slots(self, cpus: float, gpus: float = 0) -> int:
        """How many workers of this size fit at once."""
        return int(
            sum(min(own_cpus // cpus, own_gpus // gpus if gpus else own_cpus) for own_cpus, own_gpus in self.nodes)
        )
