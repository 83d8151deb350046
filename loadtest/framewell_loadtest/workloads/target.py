"""What a workload runs against."""

import urllib.request
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from prometheus_client.parser import text_string_to_metric_families

from framewell import Client
from framewell_loadtest.rig import Bucket


@dataclass(frozen=True)
class Target:
    url: str
    token: str | None = None
    transfer: Literal["auto", "direct", "proxy"] = "auto"
    bucket: Bucket | Path | None = None
    """Where `sweep` goes when it bypasses Framewell."""
    service_cpu: Callable[[], float | None] | None = None
    """The service's CPU seconds so far. By default, from its /metrics."""
    drop_caches: Callable[[], None] | None = None
    """Empties the caches below the service, before cold playback."""

    def client(self, **settings: Any) -> Client:
        # A load test reports an outage instead of riding it out.
        return Client(self.url, token=self.token or "", transfer=self.transfer, retry_for=5, **settings)

    def cpu(self) -> float | None:
        return self.service_cpu() if self.service_cpu else self._cpu_from_metrics()

    def _cpu_from_metrics(self) -> float | None:
        request = urllib.request.Request(f"{self.url.rstrip('/')}/metrics")
        if self.token:
            request.add_unredirected_header("Authorization", f"Bearer {self.token}")
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                request, timeout=2
            ) as reply:
                lines = [line for line in reply if line.startswith(b"process_cpu_seconds_total")]
            families = text_string_to_metric_families(b"".join(lines).decode())
            return sum(sample.value for family in families for sample in family.samples) if lines else None
        except (OSError, ValueError):
            return None
