"""What an operator sees of a relay between real masters: routes, metrics, commands, the page."""

import os
import re
import stat
import urllib.error
from collections import Counter
from pathlib import Path

import pytest

from harness import REPOSITORY, Minion, made_up_return, wait_until
from harness.browser import Browser

HTML_ID = "<img src=x onerror=alert(1)>"


def code(relay, route):
    try:
        relay.get(route)
    except urllib.error.HTTPError as error:
        return error.code
    return 200


def scrape(relay):
    """Each sample as (name without the prefix, labels, value)."""
    samples = re.findall(r"^syndic_relay_(\w+)(?:\{(.*)\})? (\S+)$", relay.get("/metrics"), re.M)
    return [(n, dict(re.findall(r'(\w+)="(.*?)"', labels)), float(v)) for n, labels, v in samples]


def totals(relay, kind):
    """The sum of each metric for one kind of item, once it is seen that they add up."""
    sums = Counter()
    for name, labels, value in scrape(relay):
        if labels.get("kind", kind) == kind:
            sums[name] += value
    accounted = sums["delivered_total"] + sums["queued_items"] + sums["dropped_total"]
    assert sums["received_total"] == accounted, sums
    return sums


def listening_ports(pid):
    sockets = {str(fd.resolve()).rpartition("/")[2] for fd in Path(f"/proc/{pid}/fd").iterdir()}
    rows = (line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:])
    listening = (row for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in sockets)
    return {int(row[1].partition(":")[2], 16) for row in listening}


def test_a_job_is_shown_everywhere_and_its_payload_nowhere(site):
    site.settle()
    job = site.upper.publish("behind", "cmd.run", "echo hunter2; exit 3")
    job.wait("behind")
    site.settle()

    (shown,) = [row for row in site.relay.status()["recent_jobs"] if row["jid"] == job.jid]
    counts = [shown[key] for key in ("expected", "answered", "failed", "silent")]
    assert (shown["fun"], shown["origin"], counts) == ("cmd.run", site.upper.address, [1, 1, 1, 0])
    terminal = site.relay.cli("status")
    assert terminal.returncode == 0
    assert re.search(rf"^{job.jid} +cmd\.run .* 1 +1 +1 +0$", terminal.stdout, re.M), terminal
    assert site.relay.cli("status", "--json").json()["id"] == "relay"
    assert site.relay.cli("health").returncode == 0
    for route in ("/", "/status", "/metrics", "/healthz", "/readyz"):
        assert "hunter2" not in site.relay.get(route)


@pytest.mark.quick
def test_with_nothing_configured_no_port_is_open_and_the_commands_use_a_private_socket(site):
    relay = site.relay
    assert listening_ports(relay.pid) == {int(relay.admin_url.rpartition(":")[2])}
    # A crash leaves the socket behind.
    relay.kill()
    del relay.settings["admin_listen"]
    relay.start()
    site.lab.prove()

    assert listening_ports(relay.pid) == set()
    assert stat.S_IMODE((relay.state_dir / "admin.sock").stat().st_mode) == 0o600
    assert relay.cli("health").returncode == 0
    assert relay.cli("status", "--json").json()["id"] == "relay"
    assert relay.stop() == 0
    for command, exit_code in [("status", 2), ("health", 1)]:
        result = relay.cli(command)
        assert result.returncode == exit_code
        assert "no relay answers at" in result.stderr and "admin.sock" in result.stderr


@pytest.mark.quick
def test_one_job_can_be_followed_in_the_log_and_in_the_status(site):
    relay, top = site.relay, site.upper.address
    relay.args = ["-l", "debug"]
    try:
        relay.reconfigure()
    finally:
        relay.args = ["-l", "info"]
    elsewhere = site.upper.publish("direct")
    job = site.upper.publish("behind", "cmd.run", "echo hunter2; exit 3")
    job.wait("behind")
    asking = site.upper.publish("behind", "saltutil.find_job", job.jid)
    asking.wait("behind")
    site.settle()

    def steps(jid):
        return {line.partition("] ")[2] for line in relay.log().splitlines() if jid in line}

    assert steps(job.jid) == {
        f"Job {job.jid} (cmd.run) came from {top}",
        f"Job {job.jid} was published below, to 1 minions [published]",
        f"Queued the minion list of job {job.jid} for {top}",
        f"{top} acknowledged the minion list of job {job.jid}",
        f"Queued the return of behind for job {job.jid} for {top}",
        f"{top} acknowledged the return of behind for job {job.jid}",
    }
    assert f"Job {elsewhere.jid} matched no minion below [no_match]" in steps(elsewhere.jid)
    assert "hunter2" not in relay.log()

    shown = relay.cli("status", "--jid", job.jid, "--json").json()
    keys = ("origin", "publication", "answered", "failed", "delivered", "queued")
    assert [shown[key] for key in keys] == [top, "published", 1, 1, 1, {top: 0}]
    assert re.search(
        r"^Publication +no_match$", relay.cli("status", "--jid", elsewhere.jid).stdout, re.M
    )
    unknown = relay.cli("status", "--jid", "20000101000000000000")
    assert (unknown.returncode, "does not know" in unknown.stderr) == (1, True)
    recent = {row["jid"] for row in relay.status()["recent_jobs"]}
    assert recent & {job.jid, elsewhere.jid, asking.jid} == {job.jid}

    relay.reconfigure()
    assert not steps(site.ping().jid)


def test_the_relay_is_alive_but_not_ready_without_the_lower_bus(site):
    site.lower.kill()
    wait_until(lambda: code(site.relay, "/readyz") == 503, "the relay to be unready")

    assert code(site.relay, "/healthz") == 200
    assert site.relay.cli("health", "--live").returncode == 0
    health = site.relay.cli("health")
    assert health.returncode == 1
    assert "the lower bus is not connected" in health.stderr
    assert site.relay.cli("status").returncode == 1
    site.lower.start()
    wait_until(lambda: code(site.relay, "/readyz") == 200, "the relay to be ready")


def test_metrics_add_up_through_an_outage_that_overflows_the_queue(site):
    site.relay.reconfigure(queue_max_bytes="1MiB")
    job = site.upper.publish("behind")
    job.wait("behind")
    site.settle()
    before = totals(site.relay, "return")
    series = [sample[:2] for sample in scrape(site.relay)]

    site.upper.kill()
    wait_until(lambda: code(site.relay, "/readyz") == 503, "the relay to be unready")
    site.lower.bus.fire_many((f"bulk/{n}", {"text": "x" * 50_000}) for n in range(40))
    site.lower.bus.fire_many(made_up_return(job.jid, f"m{n}", retcode="one") for n in range(20))
    wait_until(lambda: totals(site.relay, "return")["violations_total"] == 20, "the returns")
    returns, events = totals(site.relay, "return"), totals(site.relay, "event")
    assert returns["queued_items"] >= 20
    assert returns["queue_oldest_age_seconds"] > 0
    assert 0 < returns["queue_bytes"] <= 1 << 20
    assert events["dropped_total"] >= 20

    site.upper.start()
    wait_until(lambda: code(site.relay, "/readyz") == 200, "the relay to be ready")
    site.upper.wait_ready()
    site.settle()
    after = totals(site.relay, "return")
    assert after["delivered_total"] == after["delay_seconds_count"] >= before["received_total"] + 20
    assert after["dropped_total"] == 0
    assert totals(site.relay, "event")["dropped_total"] == events["dropped_total"]
    assert [sample[:2] for sample in scrape(site.relay)] == series, "events made new series"


def test_the_docs_name_every_metric(site):
    site.relay.reconfigure(spool_dir=site.lab.folder("spool"))
    served = {re.sub(r"_(bucket|sum|count)$", "", name) for name, *_ in scrape(site.relay)}
    section = (REPOSITORY / "docs/monitoring.md").read_text().split("## Metrics")[1].split("## ")[0]
    first_cells = " ".join(re.findall(r"^\| (.*?) \|", section, re.M))
    # These need the extension or a cluster, whose own tests read them.
    elsewhere = {"inventory_minions", "cluster_partners", "cluster_standby"}
    assert set(re.findall(r"`(\w+)`", first_cells)) - served == elsewhere
    assert served <= set(re.findall(r"`(\w+)`", first_cells))


def test_the_heartbeat_tells_the_top_of_losses_and_of_the_backlog_for_another_master(site):
    dead = f"{site.lab.network.address()}:{site.lab.network.port()}"
    uppers = {"syndic_master": [site.upper.address, dead]}
    site.relay.reconfigure(master=uppers, heartbeat_interval=1)
    site.lower.bus.fire_many((f"backlog/{n}", {}) for n in range(50))
    site.lower.bus.fire_raw(b"cut/short\n\n\x81\xa1a")

    def tells_of_the_loss(beat):
        return beat["lower"]["skipped"]["truncated"] == 1 and len(beat["uppers"]) == 2

    beat = site.upper.bus.wait("syndic/relay/heartbeat", tells_of_the_loss).data
    assert (beat["v"], beat["id"], beat["interval_seconds"]) == (1, "relay", 1)
    assert [upper["state"] for upper in beat["uppers"]] == ["connected", "connecting"]
    assert beat["uppers"][1]["events"]["queued"] >= 50
    assert beat["uppers"][1]["queue_bytes"] > 0
    site.upper.bus.wait_count("syndic/relay/heartbeat", 2, tells_of_the_loss)


def test_the_page_shows_a_minion_id_made_of_html_as_text(site):
    odd = Minion(site.lower, HTML_ID, {"sock_dir": "run"})
    site.lab.prove()
    odd.kill()
    job = site.upper.publish(["behind", HTML_ID], "cmd.run", "exit 3")
    job.wait("behind")
    other = site.upper.publish(["behind", HTML_ID])
    site.lower.bus.wait(f"salt/job/{other.jid}/new")
    site.lower.bus.fire(*made_up_return(other.jid, HTML_ID, retcode=None))
    site.settle()

    with Browser(site.lab, site.relay.admin_url) as page:
        page.wait_text("#verdict", "Ready")
        page.wait_text("#tiers", site.upper.address)
        page.wait_text("#tiles", "/s")
        page.wait_text("#jobs", f"2\t1\t1\t1\t{HTML_ID}")
        page.wait_text("#violations", f"{other.jid}\t{HTML_ID}\tretcode")
        assert page.evaluate("document.images.length") == 0
        assert page.evaluate("getComputedStyle(document.querySelector('main')).display") == "grid"
        page.screenshot(Path(os.environ.get("SYNDIC_RELAY_SCREENSHOT", site.lab.root / "page.png")))

        assert page.reported("Runtime.exceptionThrown") == []
        assert page.reported("Log.entryAdded") == []
        fetched = {sent["request"]["url"] for sent in page.reported("Network.requestWillBeSent")}
        assert fetched - {"data:,"} == {f"{site.relay.admin_url}/{path}" for path in ("", "status")}

        site.relay.stop()
        page.wait_text("#verdict", "The relay does not answer")
        site.relay.start()
        page.wait_text("#verdict", "Ready")
