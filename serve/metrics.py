"""Prometheus metrics. They hold counts and times, and nothing about a case."""

from collections.abc import Mapping

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

_SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)


class Metrics:
    def __init__(self) -> None:
        self._registry = own = CollectorRegistry()
        self.requests = Counter("lesion_requests", "Requests to /predict; 499 is abandoned.", ["status"], registry=own)
        self.refusals = Counter("lesion_refusals", "Answers that gave no diagnosis.", registry=own)
        self.unfamiliar = Counter("lesion_unfamiliar", "Answers referred for an unfamiliar image.", registry=own)
        self.seconds = Histogram("lesion_request_seconds", "Time to an answer.", buckets=_SECONDS, registry=own)
        self.stage_seconds = Histogram(
            "lesion_stage_seconds", "Time in a stage and its queue.", ["stage"], buckets=_SECONDS, registry=own
        )
        self.held_requests = Gauge("lesion_held_requests", "Requests admitted and not yet answered.", registry=own)
        self.held_bytes = Gauge("lesion_held_bytes", "Bytes that those requests have uploaded.", registry=own)
        self._replicas = Gauge("lesion_replicas", "Running replicas.", ["stage"], registry=own)

    def text(self, replicas: Mapping[str, int]) -> bytes:
        for stage, count in replicas.items():
            self._replicas.labels(stage).set(count)
        return generate_latest(self._registry)
