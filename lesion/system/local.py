"""Mapping a job in this process, for work too small to be worth starting Ray."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

from lesion.system.arrays import Batch
from lesion.system.compute import Compute, available_cores, streams_for
from lesion.system.mapping import Job


class LocalMapper:
    def map(self, job: Job) -> Iterator[Batch]:
        threads = min(available_cores(), -(-len(job) // job.batch_size))
        outputs = _in_threads(job, threads) if threads else iter(())
        return job.with_progress(outputs) if len(job) > job.batch_size else outputs


def _in_threads(job: Job, threads: int) -> Iterator[Batch]:
    """Threads share the loaded job: decoding and inference release the GIL."""
    transform, pool = job.load(Compute(streams=streams_for(threads))), ThreadPoolExecutor(threads)
    submitted = (pool.submit(transform, batch) for batch in job.batches())
    try:
        ahead = deque(islice(submitted, 2 * threads))
        while ahead:
            yield ahead.popleft().result()
            ahead.extend(islice(submitted, 1))
    finally:
        pool.shutdown(cancel_futures=True)
