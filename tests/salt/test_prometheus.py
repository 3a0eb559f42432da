"""The alert rules and the dashboard in monitoring/, against a real Prometheus."""

import json
import re
import subprocess

import pytest

from harness import made_up_return, wait_until
from harness.prometheus import MONITORING, prometheus

#: What Grafana would put for the dashboard's variables.
VARIABLES = {"$instance": ".+", "$__rate_interval": "1h", "$__range": "1h"}


@pytest.mark.parametrize("rules", ["alerts", "fleet-alerts"])
def test_promtool_passes_the_rules_and_their_unit_tests(rules):
    subprocess.run(["promtool", "check", "rules", MONITORING / f"{rules}.yml"], check=True)
    subprocess.run(["promtool", "test", "rules", MONITORING / f"{rules}_test.yml"], check=True)


def test_every_query_finds_data_and_a_violation_raises_its_alert(site):
    site.relay.reconfigure(spool_dir=site.lab.folder("spool"))
    dashboard = json.loads((MONITORING / "dashboard.json").read_text())
    queries = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    queries += re.findall(r"label_values\((\w+),", json.dumps(dashboard["templating"]))
    queries += re.findall(r"syndic_relay_\w+(?:\{.*?\})?", (MONITORING / "alerts.yml").read_text())

    with prometheus(site.lab, "syndic-relay", site.relay.settings["admin_listen"]) as ask:

        def values(query):
            return ask(re.sub(r"\$\w+", lambda variable: VARIABLES[variable.group()], query))

        wait_until(lambda: values("syndic_relay_build_info"), "the first scrape", interval=0.5)
        job = site.upper.publish("behind")
        job.wait("behind")
        site.lower.bus.fire(*made_up_return(job.jid, "broken", retcode=None))

        alert = 'ALERTS{alertname="SyndicRelayViolations",field="retcode",alertstate="firing"}'
        for query in [alert, *queries]:
            wait_until(lambda query=query: values(query), f"data for {query}", interval=0.5)
