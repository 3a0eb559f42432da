//! The snapshot as Prometheus metrics. Label values come from the config or from fixed sets, never from events.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use crate::status::{Counts, DELAY_BUCKETS, Flow, LinkState, Status, UpperStatus};

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub fn encode(status: Status) -> Result<String, fmt::Error> {
    let mut registry = Registry::with_prefix("syndic_relay");
    registry.register_collector(Box::new(Snapshot(status)));
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry)?;
    Ok(text)
}

/// One status, as something that the Prometheus library can encode.
#[derive(Debug)]
struct Snapshot(Status);

impl Collector for Snapshot {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let mut out = Families(encoder);
        process(&mut out, &self.0)?;
        lower(&mut out, &self.0)?;
        links(&mut out, &self.0.uppers)?;
        flows(&mut out, &self.0.uppers)?;
        delay(&mut out, &self.0.uppers)?;
        contract(&mut out, &self.0)?;
        spool(&mut out, &self.0)
    }
}

fn process(out: &mut Families, status: &Status) -> fmt::Result {
    let identity = vec![("id", status.id.as_str()), ("version", status.version.as_str())];
    out.gauge("build_info", "The relay's id and version", [(identity, 1.0)])?;
    out.gauge("uptime_seconds", "Time since the relay started", one(status.uptime_seconds))?;
    out.gauge("job_table_jobs", "Jobs in the job table", one(status.job_table.jobs as f64))?;
    out.gauge("job_table_bytes", "Size of the job table", one(status.job_table.bytes as f64))
}

fn lower(out: &mut Families, status: &Status) -> fmt::Result {
    let lower = &status.lower;
    out.gauge("lower_connected", "Whether the lower bus is being read", one(lower.connected.into()))?;
    out.gauge("lower_stalled", "Whether the lower master does not answer jobs", one(lower.stalled.into()))?;
    out.counter("lower_gaps", "Times the lower bus was lost", one(lower.gaps))?;
    out.counter("lower_read", "Events read from the lower bus", one(lower.read))?;
    out.gauge("lower_waiting_events", "Events waiting for the job cache", one(lower.waiting as f64))?;
    out.gauge("lower_held_jobs", "Jobs waiting for the lower master", one(lower.jobs_held as f64))?;
    out.gauge("pending_catch_ups", "Gaps and overflows still to be rebuilt", one(lower.catching_up as f64))?;
    out.counter("filtered", "Events left out on purpose", by("reason", &lower.filtered, vec![]))?;
    out.counter("skipped", "Faulty events that reached no queue", by("reason", &lower.skipped, vec![]))
}

fn links(out: &mut Families, uppers: &[UpperStatus]) -> fmt::Result {
    let each = |value: fn(&UpperStatus) -> f64| uppers.iter().map(move |u| (upper_label(u), value(u)));
    let states = uppers.iter().flat_map(|u| {
        let labels = |state: LinkState| vec![("upper", u.name.as_str()), ("state", state.name())];
        LinkState::ALL.map(|state| (labels(state), f64::from(state == u.state)))
    });
    let connects = uppers.iter().map(|u| (upper_label(u), u.connects));
    let jobs = uppers.iter().flat_map(|u| by("outcome", &u.jobs, upper_label(u)));
    out.gauge("link_state", "1 for the state that the link is in", states)?;
    out.counter("link_connects", "Times the link became connected", connects)?;
    out.gauge("returns_held", "Whether the master would discard returns", each(|u| u.holds_returns.into()))?;
    out.counter("jobs", "Publications, by what became of them", jobs)?;
    out.gauge("requests_in_flight", "Requests awaiting an answer", each(|u| u.requests_in_flight as f64))?;
    out.gauge("queue_bytes", "Size of the queue", each(|u| u.queue_bytes as f64))?;
    out.gauge("queue_max_bytes", "Limit of the queue", each(|u| u.queue_max_bytes as f64))?;
    out.gauge("queue_oldest_age_seconds", "Age of the oldest queued item", each(|u| u.oldest_seconds))
}

fn flows(out: &mut Families, uppers: &[UpperStatus]) -> fmt::Result {
    let flows = uppers.iter().flat_map(|u| {
        let labels = |kind| vec![("upper", u.name.as_str()), ("kind", kind)];
        [(labels("return"), &u.returns), (labels("event"), &u.events)]
    });
    let each = |value: fn(&Flow) -> u64| flows.clone().map(move |(labels, flow)| (labels, value(flow)));
    let queued = flows.clone().map(|(labels, flow)| (labels, flow.queued as f64));
    let dropped = flows.clone().flat_map(|(labels, flow)| by("reason", &flow.dropped, labels));
    out.counter("received", "Items routed to an upper master", each(|flow| flow.received))?;
    out.counter("delivered", "Items that it acknowledged", each(|flow| flow.delivered))?;
    out.gauge("queued_items", "Items waiting or in flight", queued)?;
    out.counter("dropped", "Items given up", dropped)?;
    out.counter("resent", "Items sent again that may be repeats", each(|flow| flow.resent))?;
    out.counter("rebuilt", "Items rebuilt from the lower job cache", each(|flow| flow.rebuilt))
}

fn delay(out: &mut Families, uppers: &[UpperStatus]) -> fmt::Result {
    let help = "Time from reading a return to its acknowledgement";
    let mut family = out.0.encode_descriptor("delay_seconds", help, None, MetricType::Histogram)?;
    uppers.iter().try_for_each(|upper| {
        let bounds = DELAY_BUCKETS.into_iter().chain([f64::INFINITY]);
        let buckets: Vec<_> = bounds.zip(upper.delay.buckets).collect();
        let (sum, count) = (upper.delay.sum_seconds, upper.delay.buckets.iter().sum());
        family.encode_family(&upper_label(upper))?.encode_histogram::<NoLabelSet>(sum, count, &buckets, None)
    })
}

fn contract(out: &mut Families, status: &Status) -> fmt::Result {
    out.counter("violations", "Breaches of the return contract", by("field", &status.violations, vec![]))?;
    out.counter("warnings", "Returns that drew a warning", one(status.warnings))?;
    out.counter("repaired", "Returns in which a field was filled", one(status.repaired))?;
    out.counter("restored", "Trimmed returns made whole", one(status.restored))
}

fn spool(out: &mut Families, status: &Status) -> fmt::Result {
    let Some(spool) = &status.spool else { return Ok(()) };
    out.gauge("spool_bytes", "Size of the spool", one(spool.bytes as f64))?;
    out.gauge("spool_max_bytes", "Limit of the spool", one(spool.max_bytes as f64))?;
    out.gauge("spool_degraded", "Whether new items are in memory only", one(spool.degraded.into()))?;
    out.counter("quarantine_refused", "Returns lost to a full quarantine", one(spool.quarantine_refused))?;
    out.counter("spool_damaged", "Spool records lost to damage", one(spool.damaged))
}

type Labels<'a> = Vec<(&'static str, &'a str)>;

fn one<T>(value: T) -> [(Labels<'static>, T); 1] {
    [(vec![], value)]
}

fn upper_label(upper: &UpperStatus) -> Labels<'_> {
    vec![("upper", &upper.name)]
}

/// A sample for each of `counts`, with its name under `label`.
fn by<'a>(label: &'static str, counts: &'a Counts, base: Labels<'a>) -> Vec<(Labels<'a>, u64)> {
    counts.iter().map(|(name, count)| ([&base[..], &[(label, name)]].concat(), *count)).collect()
}

/// Writes one family of metrics after another.
struct Families<'e>(DescriptorEncoder<'e>);

impl Families<'_> {
    fn gauge<'a>(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (Labels<'a>, f64)>,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, MetricType::Gauge)?;
        samples.into_iter().try_for_each(|(labels, value)| match labels.is_empty() {
            true => family.encode_gauge(&value),
            false => family.encode_family(&labels)?.encode_gauge(&value),
        })
    }

    /// The encoder adds `_total` to `name`.
    fn counter<'a>(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = (Labels<'a>, u64)>,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, MetricType::Counter)?;
        samples.into_iter().try_for_each(|(labels, value)| match labels.is_empty() {
            true => family.encode_counter::<NoLabelSet, _, u64>(&value, None),
            false => family.encode_family(&labels)?.encode_counter::<NoLabelSet, _, u64>(&value, None),
        })
    }
}
