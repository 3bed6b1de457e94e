"""Prometheus metrics. No label holds a caller, a space or a name."""

import contextlib
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from sap_backend.domain.errors import SetupRequired
from sap_backend.startup.backend import Backend


class _Tenants(Collector):
    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def collect(self) -> Iterator[Metric]:
        requests = CounterMetricFamily(
            "dsp_tenant_requests", "Requests sent to a tenant", labels=["environment"]
        )
        workers = GaugeMetricFamily("dsp_cli_workers", "Warm CLI processes", labels=["environment"])
        for name, tenant in self._backend.tenants.items():
            requests.add_metric([name], tenant.user.client.requests_sent)
            workers.add_metric([name], len(tenant.connection.pool.workers))
        yield from (requests, workers)


class Metrics:
    def __init__(self, backend: Backend) -> None:
        self._registry = CollectorRegistry()
        self._registry.register(_Tenants(backend))
        ProcessCollector(registry=self._registry)
        self._calls = Counter("dsp_calls", "Calls ended", ["rpc", "outcome"], registry=self._registry)
        self._seconds = Histogram("dsp_call_seconds", "Time a call took", ["rpc"], registry=self._registry)

    def count(self, rpc: str, outcome: str, seconds: float) -> None:
        self._calls.labels(rpc, outcome).inc()
        self._seconds.labels(rpc).observe(seconds)

    @contextlib.contextmanager
    def serve(self, address: str) -> Iterator[None]:
        host, _, port = address.rpartition(":")
        try:
            server, _ = start_http_server(int(port), host.strip("[]"), self._registry)
        except OSError:
            raise SetupRequired(f"DSP_METRICS_LISTEN: cannot listen on {address}.") from None
        with server:
            try:
                yield
            finally:
                server.shutdown()
