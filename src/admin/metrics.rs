//! A relay's metrics. On its own `/metrics`, label values come from the config or from fixed sets, never from events.

use std::fmt;
use std::time::Duration;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;

use super::families::{self, Families, Labels, each, with};
use crate::status::{Counts, DELAY_BUCKETS, Heartbeat, LinkState, ReloadStatus, Status, UpperStatus};

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Each<'a, T> = &'a [(Labels<'a>, &'a T)];

pub fn encode(status: Status) -> Result<String, fmt::Error> {
    families::encode(Snapshot(status))
}

/// One status, as something that the Prometheus library can encode.
#[derive(Debug)]
struct Snapshot(Status);

impl Collector for Snapshot {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let (mut out, status) = (Families(encoder), &self.0);
        of_heartbeats(&mut out, &[(vec![], &Heartbeat::of(status, Duration::ZERO))])?;
        out.gauge("job_table_jobs", "Jobs in the job table", [(vec![], status.job_table.jobs as f64)])?;
        out.gauge("job_table_bytes", "Size of the job table", [(vec![], status.job_table.bytes as f64)])?;
        let ReloadStatus { count, has_failed, needs_restart } = &status.reloads;
        out.counter("reloads", "Times the config was read again", [(vec![], *count)])?;
        out.gauge("reload_failed", "Whether the latest reload failed", [(vec![], f64::from(*has_failed))])?;
        out.gauge(
            "settings_pending",
            "Settings that wait for a restart",
            [(vec![], needs_restart.len() as f64)],
        )?;
        out.counter("warnings", "Returns that drew a warning", [(vec![], status.warnings)])?;
        out.counter("repaired", "Returns in which a field was filled", [(vec![], status.repaired)])?;
        out.counter("restored", "Trimmed returns made whole", [(vec![], status.restored)])
    }
}

/// The metrics that a heartbeat carries, for each of these relays.
pub fn of_heartbeats(out: &mut Families, relays: Each<Heartbeat>) -> fmt::Result {
    let identities =
        relays.iter().map(|(labels, r)| (with(&with(labels, "id", &r.id), "version", &r.version), 1.0));
    out.gauge("build_info", "The relay's id and version", identities)?;
    out.gauge("uptime_seconds", "Time since the relay started", each(relays, |r| r.uptime_seconds))?;
    out.counter("violations", "Breaches of the return contract", by("field", relays, |r| &r.violations))?;
    let uppers = relays
        .iter()
        .flat_map(|(labels, r)| r.uppers.iter().map(move |u| (with(labels, "upper", &u.name), u)));
    let uppers: Vec<_> = uppers.collect();
    lower(out, relays)?;
    links(out, &uppers)?;
    flows(out, &uppers)?;
    delay(out, &uppers)?;
    inventory(out, relays)?;
    spool(out, relays)
}

fn lower(out: &mut Families, relays: Each<Heartbeat>) -> fmt::Result {
    let all: Vec<_> = relays.iter().map(|(labels, r)| (labels.clone(), &r.lower)).collect();
    out.gauge("lower_connected", "Whether the lower bus is being read", each(&all, |l| l.connected.into()))?;
    out.gauge(
        "lower_stalled",
        "Whether the lower master does not answer jobs",
        each(&all, |l| l.stalled.into()),
    )?;
    out.counter("lower_gaps", "Times the lower bus was lost", each(&all, |l| l.gaps))?;
    out.counter("lower_read", "Events read from the lower bus", each(&all, |l| l.read))?;
    out.gauge("lower_waiting_events", "Events waiting for the job cache", each(&all, |l| l.waiting as f64))?;
    out.gauge("lower_held_jobs", "Jobs waiting for the lower master", each(&all, |l| l.jobs_held as f64))?;
    out.gauge(
        "pending_catch_ups",
        "Gaps and overflows still to be rebuilt",
        each(&all, |l| l.catching_up as f64),
    )?;
    let members: Vec<_> =
        all.iter().filter_map(|(labels, l)| Some((labels.clone(), l.cluster.as_ref()?))).collect();
    if !members.is_empty() {
        out.gauge(
            "cluster_partners",
            "Relays heard on other members",
            each(&members, |c| c.partners.len() as f64),
        )?;
        out.gauge(
            "cluster_standby",
            "Items kept until a partner delivers them",
            each(&members, |c| c.standby as f64),
        )?;
    }
    out.counter("filtered", "Events left out on purpose", by("reason", &all, |l| &l.filtered))?;
    out.counter("skipped", "Faulty events that reached no queue", by("reason", &all, |l| &l.skipped))
}

fn links(out: &mut Families, all: Each<UpperStatus>) -> fmt::Result {
    let states = all.iter().flat_map(|(labels, u)| {
        LinkState::ALL.map(|state| (with(labels, "state", state.name()), f64::from(state == u.state)))
    });
    out.gauge("link_state", "1 for the state that the link is in", states)?;
    out.counter("link_connects", "Times the link became connected", each(all, |u| u.connects))?;
    out.gauge(
        "upper_extension",
        "Whether the master's engine has asked",
        each(all, |u| u.has_extension.into()),
    )?;
    out.gauge(
        "returns_held",
        "Whether the master would discard returns",
        each(all, |u| u.holds_returns.into()),
    )?;
    out.counter("jobs", "Publications, by what became of them", by("outcome", all, |u| &u.jobs))?;
    out.gauge(
        "requests_in_flight",
        "Requests awaiting an answer",
        each(all, |u| u.requests_in_flight as f64),
    )?;
    out.gauge("queue_bytes", "Size of the queue", each(all, |u| u.queue_bytes as f64))?;
    out.gauge("queue_max_bytes", "Limit of the queue", each(all, |u| u.queue_max_bytes as f64))?;
    out.gauge("queue_oldest_age_seconds", "Age of the oldest queued item", each(all, |u| u.oldest_seconds))
}

fn flows(out: &mut Families, uppers: Each<UpperStatus>) -> fmt::Result {
    let all = uppers.iter().flat_map(|(labels, u)| {
        [(with(labels, "kind", "return"), &u.returns), (with(labels, "kind", "event"), &u.events)]
    });
    let all: Vec<_> = all.collect();
    out.counter("received", "Items routed to an upper master", each(&all, |flow| flow.received))?;
    out.counter("delivered", "Items that it acknowledged", each(&all, |flow| flow.delivered))?;
    out.gauge("queued_items", "Items waiting or in flight", each(&all, |flow| flow.queued as f64))?;
    out.counter("dropped", "Items given up", by("reason", &all, |flow| &flow.dropped))?;
    out.counter("resent", "Items sent again that may be repeats", each(&all, |flow| flow.resent))?;
    out.counter("rebuilt", "Items rebuilt from the lower job cache", each(&all, |flow| flow.rebuilt))
}

fn delay(out: &mut Families, uppers: Each<UpperStatus>) -> fmt::Result {
    let help = "Time from reading a return to its acknowledgement";
    let mut family = out.0.encode_descriptor("delay_seconds", help, None, MetricType::Histogram)?;
    uppers.iter().try_for_each(|(labels, upper)| {
        // The encoder adds the buckets up, and a forged heartbeat must not overflow that.
        let counts = upper.delay.buckets.map(|count| count.min(1 << 56));
        let buckets: Vec<_> = DELAY_BUCKETS.into_iter().chain([f64::INFINITY]).zip(counts).collect();
        let (sum, count) = (upper.delay.sum_seconds, counts.iter().sum());
        family.encode_family(labels)?.encode_histogram::<NoLabelSet>(sum, count, &buckets, None)
    })
}

fn inventory(out: &mut Families, relays: Each<Heartbeat>) -> fmt::Result {
    let minions = relays.iter().filter_map(|(labels, r)| Some((labels.clone(), r.inventory.minions? as f64)));
    out.gauge("inventory_minions", "The lower master's own minions, once an engine has asked", minions)?;
    out.counter(
        "inventory_dropped",
        "Messages about the inventory that were given up",
        each(relays, |r| r.inventory.dropped),
    )
}

fn spool(out: &mut Families, relays: Each<Heartbeat>) -> fmt::Result {
    let all: Vec<_> =
        relays.iter().filter_map(|(labels, r)| Some((labels.clone(), r.spool.as_ref()?))).collect();
    if all.is_empty() {
        return Ok(());
    }
    out.gauge("spool_bytes", "Size of the spool", each(&all, |s| s.bytes as f64))?;
    out.gauge("spool_max_bytes", "Limit of the spool", each(&all, |s| s.max_bytes as f64))?;
    out.gauge("spool_degraded", "Whether new items are in memory only", each(&all, |s| s.degraded.into()))?;
    out.counter(
        "quarantine_refused",
        "Returns lost to a full quarantine",
        each(&all, |s| s.quarantine_refused),
    )?;
    out.counter("spool_damaged", "Spool records lost to damage", each(&all, |s| s.damaged))
}

/// A sample for each of the `counts` of each, with its name under `label`.
fn by<'a, T>(
    label: &'static str,
    of: Each<'a, T>,
    counts: fn(&T) -> &Counts,
) -> impl Iterator<Item = (Labels<'a>, u64)> {
    of.iter().flat_map(move |(labels, one)| {
        counts(one).iter().map(move |(name, count)| (with(labels, label, name), *count))
    })
}
