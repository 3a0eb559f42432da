//! Writes families of Prometheus metrics, each with the samples of any number of relays.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

pub type Labels<'a> = Vec<(&'static str, &'a str)>;

/// The text for a scrape, with the prefix `syndic_relay`.
pub fn encode(snapshot: impl Collector) -> Result<String, fmt::Error> {
    let mut registry = Registry::with_prefix("syndic_relay");
    registry.register_collector(Box::new(snapshot));
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry)?;
    Ok(text)
}

/// Writes one family after another.
pub struct Families<'e>(pub DescriptorEncoder<'e>);

impl Families<'_> {
    pub fn gauge<'a>(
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
    pub fn counter<'a>(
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

/// Each value with its labels.
pub fn each<'a, T, V>(
    of: &'a [(Labels<'a>, &'a T)],
    value: impl Fn(&T) -> V,
) -> impl Iterator<Item = (Labels<'a>, V)> {
    of.iter().map(move |(labels, one)| (labels.clone(), value(one)))
}

pub fn with<'a>(labels: &Labels<'a>, name: &'static str, value: &'a str) -> Labels<'a> {
    [&labels[..], &[(name, value)]].concat()
}
