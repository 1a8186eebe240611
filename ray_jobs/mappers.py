"""Choosing between this process and Ray, by the size of the job."""

from collections.abc import Iterator
from contextlib import contextmanager

from lesion.local import LocalMapper
from lesion.mapping import Mapper
from ray_jobs.cluster import joins_cluster, ray_session

# Below these many images, Ray's start costs more than it gives.
_FOR_A_CLUSTER, _FOR_A_PRIVATE_RAY = 64, 2000


@contextmanager
def mapper_for(images: int) -> Iterator[Mapper]:
    if images < (_FOR_A_CLUSTER if joins_cluster() else _FOR_A_PRIVATE_RAY):
        yield LocalMapper()
        return
    with ray_session():
        from ray_jobs.executor import RayExecutor

        yield RayExecutor.for_prediction()
