"""The alert rules and the dashboard in monitoring/, against a real Prometheus."""

import json
import re
import subprocess
import urllib.parse
import urllib.request
from contextlib import contextmanager

from harness import PATIENCE, REPOSITORY, made_up_return, wait_until

MONITORING = REPOSITORY / "monitoring"
#: What Grafana would put for the dashboard's variables.
VARIABLES = {"$instance": ".+", "$__rate_interval": "1h", "$__range": "1h"}


@contextmanager
def prometheus(relay):
    """Starts one that scrapes `relay`, and gives a function that calls its API."""
    lab = relay.lab
    folder, address = lab.folder("prometheus"), f"{relay.lower.address}:{lab.network.port()}"
    target = {"targets": [relay.settings["admin_listen"]]}
    config = {
        "global": {"scrape_interval": "2s", "evaluation_interval": "1s"},
        "rule_files": [str(MONITORING / "alerts.yml")],
        "scrape_configs": [{"job_name": "syndic-relay", "static_configs": [target]}],
    }
    (folder / "prometheus.yml").write_text(json.dumps(config))
    command = ["prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    server = lab.processes.spawn([*command, f"--web.listen-address={address}"], cwd=folder)
    http = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(route, **parameters):
        url = f"http://{address}/api/v1/{route}?{urllib.parse.urlencode(parameters)}"
        try:
            with http.open(url, timeout=PATIENCE) as response:
                return json.load(response)["data"]
        except OSError:
            return {}

    try:
        yield ask
    finally:
        lab.processes.kill(server)


def test_promtool_passes_the_rules_and_their_unit_tests():
    subprocess.run(["promtool", "check", "rules", MONITORING / "alerts.yml"], check=True)
    subprocess.run(["promtool", "test", "rules", MONITORING / "alerts_test.yml"], check=True)


def test_every_query_finds_data_and_a_violation_raises_its_alert(site):
    site.relay.reconfigure(spool_dir=site.lab.folder("spool"))
    dashboard = json.loads((MONITORING / "dashboard.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    queries += re.findall(r"label_values\((\w+),", json.dumps(dashboard["templating"]))
    queries += re.findall(r"syndic_relay_\w+(?:\{.*?\})?", (MONITORING / "alerts.yml").read_text())

    with prometheus(site.relay) as ask:

        def values(query):
            query = re.sub(r"\$\w+", lambda variable: VARIABLES[variable.group()], query)
            series = ask("query", query=query).get("result", [])
            return [one["value"][1] for one in series if one["value"][1] != "NaN"]

        wait_until(lambda: values("syndic_relay_build_info"), "the first scrape", interval=0.5)
        job = site.upper.publish("behind")
        job.wait("behind")
        site.lower.bus.fire(*made_up_return(job.jid, "broken", retcode=None))

        alert = 'ALERTS{alertname="SyndicRelayViolations",field="retcode",alertstate="firing"}'
        for query in [alert, *queries]:
            wait_until(lambda query=query: values(query), f"data for {query}", interval=0.5)
