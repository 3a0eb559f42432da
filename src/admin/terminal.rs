//! The snapshot as text for a terminal, with what the page shows.

use super::columns::{columns, duration, size, table};
use crate::status::{Counts, Flow, JobDetail, JobStatus, Status, UpperStatus};

/// `earlier` is a snapshot of the same process, from which rates are worked out.
pub fn render(status: &Status, earlier: Option<&Status>) -> String {
    let view = View { status, earlier: earlier.filter(|e| e.uptime_seconds < status.uptime_seconds) };
    [view.summary(), view.links(), view.flows(), view.jobs(), view.violations()].join("\n")
}

/// One job: its way down, its minions, and the way of its returns up.
pub fn render_job(JobDetail { job, publication, delivered, queued }: &JobDetail) -> String {
    let origin = job.origin.as_deref().unwrap_or("below");
    let mut rows = vec![
        ["Job".into(), format!("{}: {}", job.jid, job.fun)],
        ["From".into(), format!("{origin}, first heard of {} ago", duration(job.age_seconds))],
    ];
    rows.extend(publication.as_ref().map(|state| ["Publication".into(), state.clone()]));
    rows.extend([
        [
            "Minions".into(),
            format!("{} expected, {} answered, {} failed", job.expected, job.answered, job.failed),
        ],
        ["Silent".into(), silent(job)],
        ["Acknowledged".into(), format!("{delivered} returns")],
        ["Queued".into(), reasons(queued)],
    ]);
    columns(rows)
}

/// The status to show, with an earlier one from which rates are worked out.
struct View<'a> {
    status: &'a Status,
    earlier: Option<&'a Status>,
}

impl View<'_> {
    fn rate(&self, counter: impl Fn(&Status) -> Option<u64>) -> String {
        let rate = self.earlier.and_then(|earlier| {
            let growth = counter(self.status)?.checked_sub(counter(earlier)?)?;
            Some(growth as f64 / (self.status.uptime_seconds - earlier.uptime_seconds))
        });
        rate.map_or("-".into(), |rate| format!("{rate:.1}/s"))
    }

    fn summary(&self) -> String {
        let Status { id, site, version, lower, spool, inventory, reloads, .. } = self.status;
        let ready = if self.status.is_ready() { "ready" } else { "NOT READY" };
        let bus = match (lower.connected, lower.stalled) {
            (true, false) => "connected",
            (true, true) => "connected, but THE MASTER HAS STALLED",
            (false, _) => "NOT CONNECTED",
        };
        let read = format!("{} events read ({})", lower.read, self.rate(|s| Some(s.lower.read)));
        let up = duration(self.status.uptime_seconds);
        let mut rows = vec![
            ["Relay".into(), format!("{id}: {ready}, version {version}, up {up}")],
            [
                "Lower bus".into(),
                format!("{bus}, {read}, {} gaps, {} jobs held", lower.gaps, lower.jobs_held),
            ],
            ["Skipped".into(), reasons(&lower.skipped)],
            ["Violations".into(), reasons(&self.status.violations)],
        ];
        if lower.catching_up > 0 {
            rows.push(["Catching up".into(), format!("{} gaps still to be rebuilt", lower.catching_up)]);
        }
        if reloads.has_failed {
            rows.push(["Reload".into(), "FAILED, so the old settings stay: see the log".into()]);
        }
        if !reloads.needs_restart.is_empty() {
            rows.push(["Needs a restart".into(), reloads.needs_restart.join(", ")]);
        }
        if let Some(cluster) = &lower.cluster {
            let partners = if cluster.partners.is_empty() {
                "no other relay".into()
            } else {
                cluster.partners.join(", ")
            };
            rows.push(["Cluster".into(), format!("hears {partners}, {} on standby", cluster.standby)]);
        }
        if !lower.relays.is_empty() {
            rows.push(["Relays below".into(), lower.relays.join(", ")]);
        }
        let with_extension = self.status.uppers.iter().filter(|upper| upper.has_extension);
        let names: Vec<_> = with_extension.map(|upper| upper.name.as_str()).collect();
        rows.push([
            "Extension".into(),
            if names.is_empty() { "on no upper master".into() } else { format!("on {}", names.join(", ")) },
        ]);
        rows.extend(
            inventory
                .minions
                .map(|count| ["Inventory".into(), format!("{count} minions, as the site {site}")]),
        );
        rows.extend(inventory.notes.iter().map(|note| [String::new(), note.clone()]));
        if let Some(spool) = spool {
            let (used, limit) = (size(spool.bytes), size(spool.max_bytes));
            let fault = if spool.degraded { ", CANNOT BE WRITTEN" } else { "" };
            rows.push(["Spool".into(), format!("{used} of {limit}, {} damaged{fault}", spool.damaged)]);
        }
        columns(rows)
    }

    fn links(&self) -> String {
        let rows = self.status.uppers.iter().map(|upper| {
            [
                upper.name.clone(),
                format!("{} for {}", upper.state.name(), duration(upper.state_seconds)),
                format!("{} of {}", size(upper.queue_bytes), size(upper.queue_max_bytes)),
                duration(upper.oldest_seconds),
                reasons(&upper.jobs),
                upper.detail.clone(),
            ]
        });
        table("", ["UPPER MASTER", "LINK", "QUEUE", "OLDEST", "JOBS", ""], rows)
    }

    fn flows(&self) -> String {
        let row = |index: usize, kind: &str, pick: fn(&UpperStatus) -> &Flow| {
            let upper = &self.status.uppers[index];
            let flow = pick(upper);
            [
                format!("{kind} to {}", upper.name),
                self.rate(|status| {
                    Some(pick(status.uppers.iter().find(|other| other.name == upper.name)?).delivered)
                }),
                flow.received.to_string(),
                flow.delivered.to_string(),
                flow.queued.to_string(),
                flow.resent.to_string(),
                flow.rebuilt.to_string(),
                reasons(&flow.dropped),
            ]
        };
        let rows = (0..self.status.uppers.len())
            .flat_map(|index| [row(index, "returns", |u| &u.returns), row(index, "events", |u| &u.events)]);
        table("", ["FLOW", "RATE", "RECEIVED", "DELIVERED", "QUEUED", "RESENT", "REBUILT", "DROPPED"], rows)
    }

    fn jobs(&self) -> String {
        let rows = self.status.recent_jobs.iter().map(|job| {
            [
                job.jid.clone(),
                job.fun.clone(),
                job.origin.clone().unwrap_or("below".into()),
                duration(job.age_seconds),
                job.expected.to_string(),
                job.answered.to_string(),
                job.failed.to_string(),
                silent(job),
            ]
        });
        let heads = ["JOB", "FUNCTION", "FROM", "AGE", "EXPECTED", "ANSWERED", "FAILED", "SILENT"];
        table("No recent jobs.\n", heads, rows)
    }

    fn violations(&self) -> String {
        let rows = self.status.recent_violations.iter();
        let rows = rows.map(|v| {
            [v.jid.clone(), v.minion.clone(), v.field.clone(), v.cause.clone(), duration(v.age_seconds)]
        });
        table("No recent violations.\n", ["VIOLATION IN JOB", "MINION", "FIELD", "CAUSE", "AGE"], rows)
    }
}

fn silent(job: &JobStatus) -> String {
    let named = job.silent_minions.join(", ");
    match job.silent.saturating_sub(job.silent_minions.len() as u64) {
        _ if named.is_empty() => job.silent.to_string(),
        0 => format!("{}: {named}", job.silent),
        more => format!("{}: {named} and {more} more", job.silent),
    }
}

fn reasons(counts: &Counts) -> String {
    let seen: Vec<_> =
        counts.iter().filter(|(_, n)| **n > 0).map(|(name, n)| format!("{name} {n}")).collect();
    if seen.is_empty() { "none".into() } else { seen.join(", ") }
}
