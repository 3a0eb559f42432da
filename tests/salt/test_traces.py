"""With `tracing` on, one trace runs from the CLI at the top to a minion and back."""

from dataclasses import dataclass

from harness import UPPER, V3008, Gate, Master, Minion, Relay
from harness.collector import PROMPTLY, Collector
from harness.sharing import shared


@dataclass
class Tiers:
    collector: Collector
    top: Master
    region: Master
    site: Master
    relay: Relay


@shared
def traced(lab):
    collector = Collector(lab)

    def started(daemon):
        daemon.env |= PROMPTLY
        daemon.start()
        return daemon

    top, region, site = (
        started(Master(lab, name, V3008, UPPER | collector.settings(name), start=False))
        for name in ("top", "region", "site")
    )
    for master, name in ((top, "direct"), (site, "behind")):
        started(Minion(master, name, collector.settings(name), start=False))
    Relay(site, region, "lower-relay")
    return Tiers(collector, top, region, site, Relay(region, top, "upper-relay"))


def run_by_cli(master, *args):
    return master.job(master.salt("--async", *args).stdout.split()[-1])


def trace_of(data):
    return data["traceparent"].split("-")[1]


def steps(path):
    return [f"{span.service} {span.name.removeprefix('salt.')}" for span in path]


def test_one_trace_runs_from_the_command_to_the_minion_and_back(traced):
    job = run_by_cli(traced.top, "-L", "direct,behind", "test.ping")
    trace, collector = (
        trace_of(job.master.bus.wait(f"salt/job/{job.jid}/new").data),
        traced.collector,
    )
    direct, down = (
        collector.path_to_named(trace, minion, "salt.minion.recv.test.ping")
        for minion in ("direct", "behind")
    )
    back = collector.path_to(job.wait("behind")["traceparent"])

    published = ["top req.send.publish", "top req.recv.publish"]
    assert steps(direct) == [*published, "direct minion.recv.test.ping"]
    published.append("region req.recv.publish")
    assert steps(down) == [*published, "site req.recv.publish", "behind minion.recv.test.ping"]
    returned = ["region req.recv._syndic_return", "top req.recv._syndic_return"]
    assert steps(back) == [*published, *returned]
    assert direct[0] == down[0] == back[0]


def test_jobs_that_run_together_each_keep_their_trace(traced):
    gate = Gate(traced.top.lab.folder("gate"))
    jobs = [run_by_cli(traced.top, "behind", "cmd.run", gate.command) for _ in range(3)]
    gate.open()
    traces = [trace_of(job.wait("behind")) for job in jobs]
    assert traces == [trace_of(job.published()[0].data) for job in jobs]
    assert len(set(traces)) == len(jobs)


def test_an_event_stays_in_the_trace_that_its_minion_began(traced):
    for minion in ("direct", "behind"):
        traced.top.publish(minion, "event.send", f"traced/{minion}")
    direct, behind = (
        steps(traced.collector.path_to(traced.top.bus.wait(f"traced/{name}").data["traceparent"]))
        for name in ("direct", "behind")
    )
    assert direct[-2:] == ["direct req.send._minion_event", "top req.recv._minion_event"]
    tiers = [f"{master} req.recv._minion_event" for master in ("site", "region", "top")]
    assert behind[-4:] == ["behind req.send._minion_event", *tiers]


def test_no_event_of_a_backlog_moves_into_the_trace_of_another(traced):
    parents = [f"00-{number:032x}-{number:016x}-01" for number in range(1, 401)]
    traced.top.freeze()
    for number, parent in enumerate(parents):
        traced.region.bus.fire(f"backlog/{number}", {"traceparent": parent})
    traced.relay.wait_for(
        lambda: traced.relay.status()["uppers"][0]["events"]["queued"] >= 400, "400"
    )
    traced.top.thaw()
    arrived = traced.top.bus.wait_count("backlog/*", len(parents))
    assert [trace_of(event.data) for event in arrived] == [p.split("-")[1] for p in parents]


def test_a_return_that_catch_up_rebuilds_is_in_the_trace_of_its_job(traced):
    gate = Gate(traced.top.lab.folder("gate"))
    job = run_by_cli(traced.top, "behind", "cmd.run", gate.command)
    gate.wait_reached()
    traced.relay.stop()
    gate.open()
    job.at(traced.region).result("behind")
    traced.relay.start()
    rebuilt = job.wait("behind")
    assert rebuilt["_relay"]["rebuilt"]
    assert trace_of(rebuilt) == trace_of(job.published()[0].data)
