//! Collects the metrics that Prometheus reads. Engines have no HTTP port, so their figures come from their reports.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use cubegate_ha::EngineKey;
use cubegate_protocol::report::{DURATIONS, StreamUsage, Usage};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use crate::Running;

pub type Timings<const LABELS: usize> = Family<[(&'static str, String); LABELS], Histogram>;

pub fn timings<const LABELS: usize>() -> Timings<LABELS> {
    // A histogram adds the last bound itself.
    Family::new_with_constructor(|| Histogram::new(DURATIONS.into_iter().take(DURATIONS.len() - 1)))
}

pub fn registry() -> Registry {
    Registry::with_prefix("cubegate")
}

pub struct LaunchTimings(Timings<2>);

impl Default for LaunchTimings {
    fn default() -> Self {
        Self(timings())
    }
}

impl LaunchTimings {
    pub fn observe(&self, key: &EngineKey, has_started: bool, duration: Duration) {
        let outcome = if has_started { "started" } else { "failed" };
        let labels = [("share_level", key.level.clone()), ("outcome", outcome.to_owned())];
        self.0.get_or_create(&labels).observe(duration.as_secs_f64());
    }

    pub fn register(&self, metrics: &mut Registry) {
        metrics.register(
            "engine_launch_seconds",
            "Launches by this gateway, until the engine registered",
            self.0.clone(),
        );
    }
}

type Labels = Vec<(&'static str, String)>;
type Gauge = (&'static str, &'static str, fn(&Usage) -> usize);

const GAUGES: [Gauge; 5] = [
    ("engine_sessions", "Open sessions", |usage| usage.sessions),
    ("engine_running_statements", "Statements that run or wait for their turn", |usage| {
        usage.running_statements
    }),
    ("engine_jobs", "Jobs that the engine holds", |usage| usage.jobs),
    ("engine_memory_bytes", "What queries and builds hold", |usage| usage.memory),
    ("engine_memory_limit_bytes", "What queries and builds may hold", |usage| usage.memory_limit),
];

type StreamGauge = (&'static str, &'static str, fn(&StreamUsage) -> Option<u64>);

const STREAM_GAUGES: [StreamGauge; 4] = [
    ("stream_up", "Whether the topic's end is known", |stream| Some(stream.lag.is_some().into())),
    ("stream_lag", "Offsets of the topic that are not stored yet", |stream| stream.lag),
    ("stream_rejected_events", "Events that could not be read", |stream| Some(stream.rejected_events)),
    ("stream_lost_offsets", "Offsets that Kafka deleted before they were read", |stream| {
        Some(stream.lost_offsets)
    }),
];

/// The labels and the usage of each engine. One that did not answer has no usage.
#[derive(Debug)]
pub struct EngineMetrics(Vec<(Labels, Option<Usage>)>);

impl EngineMetrics {
    pub fn of(engines: Vec<Running>) -> Self {
        let figures = engines.into_iter().map(|Running { engine, report }| {
            let EngineKey { level, owner, subdomain } = engine.key();
            let labels = vec![
                ("engine", engine.id),
                ("share_level", level),
                ("owner", owner),
                ("subdomain", subdomain),
            ];
            (labels, report.ok().map(|report| report.usage))
        });
        Self(figures.collect())
    }
}

impl Collector for EngineMetrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let answering = || self.0.iter().filter_map(|(labels, usage)| Some((labels, usage.as_ref()?)));
        let mut up =
            encoder.encode_descriptor("engine_up", "Whether the engine answers", None, MetricType::Gauge)?;
        for (labels, usage) in &self.0 {
            up.encode_family(labels)?.encode_gauge(&u64::from(usage.is_some()))?;
        }
        for (name, help, value) in GAUGES {
            let mut gauge = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (labels, usage) in answering() {
                gauge.encode_family(labels)?.encode_gauge(&(value(usage) as u64))?;
            }
        }
        // While one job engine replaces another, both report.
        let streams =
            BTreeMap::from_iter(answering().flat_map(|(_, usage)| &usage.streams).map(|it| (&it.name, it)));
        for (name, help, value) in STREAM_GAUGES {
            let mut gauge = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (stream, value) in streams.values().filter_map(|stream| Some((stream, value(stream)?))) {
                gauge.encode_family(&[("stream", stream.name.as_str())])?.encode_gauge(&value)?;
            }
        }
        let help = "Statements that have ended, until their last row";
        let mut statements =
            encoder.encode_descriptor("engine_statement_seconds", help, None, MetricType::Histogram)?;
        for (labels, usage) in answering() {
            for it in &usage.statements {
                let own = [("route", it.route.clone()), ("state", it.outcome.name().to_owned())];
                let (labels, buckets) =
                    ([labels, &own[..]].concat(), Vec::from_iter(DURATIONS.into_iter().zip(it.counts)));
                statements.encode_family(&labels)?.encode_histogram::<NoLabelSet>(
                    it.seconds,
                    it.counts.iter().sum(),
                    &buckets,
                    None,
                )?;
            }
        }
        Ok(())
    }
}
