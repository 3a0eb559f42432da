"""A real Prometheus, with the alert rules in monitoring/."""

import json
import urllib.parse
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from .lab import Lab
from .network import http
from .releases import REPOSITORY
from .waiting import PATIENCE

MONITORING = REPOSITORY / "monitoring"


@contextmanager
def prometheus(lab: Lab, job: str, target: str) -> Iterator[Callable[[str], list[str]]]:
    """Starts one that scrapes `target`, and gives a function from a query to its values."""
    folder, address = lab.folder("prometheus"), f"{lab.network.address()}:{lab.network.port()}"
    scrape = {"job_name": job, "honor_labels": True, "static_configs": [{"targets": [target]}]}
    config = {
        "global": {"scrape_interval": "2s", "evaluation_interval": "1s"},
        "rule_files": [str(MONITORING / "*alerts.yml")],
        "scrape_configs": [scrape],
    }
    (folder / "prometheus.yml").write_text(json.dumps(config))
    command = ["prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    server = lab.processes.spawn([*command, f"--web.listen-address={address}"], cwd=folder)

    def values(query: str) -> list[str]:
        url = f"http://{address}/api/v1/query?{urllib.parse.urlencode({'query': query})}"
        try:
            with http.open(url, timeout=PATIENCE) as response:
                series = json.load(response)["data"]["result"]
        except OSError:
            return []
        return [one["value"][1] for one in series if one["value"][1] != "NaN"]

    try:
        yield values
    finally:
        lab.processes.kill(server)
