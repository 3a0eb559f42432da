//! The fleet as a table, as metrics, and on the routes `/`, `/healthz`, `/status` and `/metrics`.

use std::cell::RefCell;
use std::fmt;
use std::time::Instant;

use hyper::StatusCode;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;

use super::columns::{duration, table};
use super::families::{self, Families, each, with};
use super::metrics;
use super::page::FLEET_PAGE;
use super::reply::{Reply, encoded, json, page, text};
use super::server::Routes;
use crate::fleet::{Fleet, FleetStatus, SiteState};

impl Routes for RefCell<Fleet> {
    fn get(&self, path: &str) -> Reply {
        let status = || self.borrow().status(Instant::now());
        match path {
            "/healthz" => text(StatusCode::OK, "ok\n"),
            "/status" => json(&status()),
            "/metrics" => encoded(metrics::CONTENT_TYPE, families::encode(status()).ok()),
            "/" => page(&FLEET_PAGE),
            _ => text(StatusCode::NOT_FOUND, "not found: try /, /healthz, /status or /metrics\n"),
        }
    }
}

pub fn render(fleet: &FleetStatus) -> String {
    let number = |value: Option<u64>| value.map_or("-".into(), |value| value.to_string());
    let rows = fleet.sites.iter().map(|site| {
        let relay = site.path.last().filter(|relay| **relay != site.site).map(|relay| format!(" ({relay})"));
        [
            format!("{}{}{}", "  ".repeat(site.path.len() - 1), site.site, relay.unwrap_or_default()),
            site.state.name().into(),
            site.heartbeat_age_seconds.map_or("-".into(), |age| format!("{} ago", duration(age))),
            site.version.clone().unwrap_or("-".into()),
            number(site.minions),
            number(site.backlog),
            number(site.losses),
            site.problems.join("; "),
        ]
    });
    let heads = ["SITE", "STATE", "HEARD", "VERSION", "MINIONS", "BACKLOG", "LOSSES", "PROBLEMS"];
    table("No relay has signed in to this master.\n", heads, rows)
}

/// Each site has its relay's path for its `instance`, so the relay's own alert rules and dashboard serve for it.
impl Collector for FleetStatus {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let mut out = Families(encoder);
        let paths: Vec<_> = self.sites.iter().map(|site| site.path.join("/")).collect();
        let sites = self.sites.iter().zip(&paths);
        let all: Vec<_> =
            sites.map(|(site, path)| (vec![("instance", &**path), ("site", &*site.site)], site)).collect();
        out.gauge(
            "fleet_connected",
            "Whether the master's bus is being read",
            [(vec![], self.connected.into())],
        )?;
        let states = all.iter().flat_map(|(labels, site)| {
            SiteState::ALL.map(|state| (with(labels, "state", state.name()), f64::from(state == site.state)))
        });
        out.gauge("site_state", "1 for the state that the site is in", states)?;
        let ages =
            all.iter().filter_map(|(labels, site)| Some((labels.clone(), site.heartbeat_age_seconds?)));
        out.gauge("site_heartbeat_age_seconds", "Time since the site was heard", ages)?;
        let minions = all.iter().filter_map(|(labels, site)| Some((labels.clone(), site.minions? as f64)));
        out.gauge("site_minions", "Minions that the engine has enrolled", minions)?;
        out.gauge(
            "site_refused_minions",
            "Minions that it has refused",
            each(&all, |site| site.refused as f64),
        )?;
        // What a site said before it went down is no longer so.
        let alive = all.iter().filter(|(_, site)| site.is_heard);
        let heartbeats: Vec<_> =
            alive.filter_map(|(labels, site)| Some((labels.clone(), site.heartbeat.as_deref()?))).collect();
        metrics::of_heartbeats(&mut out, &heartbeats)
    }
}
