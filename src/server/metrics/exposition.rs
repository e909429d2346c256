//! Builds a page in Prometheus's text format.

use prometheus::TextEncoder;
use prometheus::proto::{self, LabelPair, Metric, MetricFamily, MetricType};

use crate::clock::{NANOS_PER_SECOND, Nanos};
use crate::histogram::Histogram;

/// From a quick command to a stalled disk.
const BOUNDS_IN_MICROS: [u64; 15] = [
    10, 30, 100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000,
    1_000_000, 5_000_000,
];

pub type Labels = Vec<(&'static str, String)>;

/// Each name gets the prefix `tidelock_`.
#[derive(Default)]
pub struct Page(Vec<MetricFamily>);

impl Page {
    pub fn number(&mut self, name: &str, help: &str, value: f64) {
        self.numbers(name, help, [(Labels::new(), value)]);
    }

    /// By Prometheus's convention, it is a counter if its name ends in `_total`, and else a gauge.
    pub fn numbers(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (Labels, f64)>,
    ) {
        if name.ends_with("_total") {
            self.add(name, help, MetricType::COUNTER, series, |metric, value| {
                let mut counter = proto::Counter::default();
                counter.set_value(value);
                metric.set_counter(counter);
            });
        } else {
            self.add(name, help, MetricType::GAUGE, series, |metric, value| {
                let mut gauge = proto::Gauge::default();
                gauge.set_value(value);
                metric.set_gauge(gauge);
            });
        }
    }

    pub fn histograms<'a>(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = (Labels, &'a Histogram)>,
    ) {
        self.add(name, help, MetricType::HISTOGRAM, series, |metric, times| {
            let bucket = |micros: u64| {
                let mut bucket = proto::Bucket::default();
                bucket.set_upper_bound(seconds(micros * 1000));
                bucket.set_cumulative_count(times.count_up_to(micros * 1000));
                bucket
            };
            let mut histogram = proto::Histogram::default();
            histogram.set_bucket(BOUNDS_IN_MICROS.map(bucket).into());
            histogram.set_sample_count(times.count());
            histogram.set_sample_sum(seconds(times.total()));
            metric.set_histogram(histogram);
        });
    }

    fn add<T>(
        &mut self,
        name: &str,
        help: &str,
        kind: MetricType,
        series: impl IntoIterator<Item = (Labels, T)>,
        set_value: impl Fn(&mut Metric, T),
    ) {
        let label = |(name, value): (&str, String)| {
            let mut pair = LabelPair::default();
            pair.set_name(name.into());
            pair.set_value(value);
            pair
        };
        let metrics = Vec::from_iter(series.into_iter().map(|(labels, value)| {
            let mut metric = Metric::from_label(labels.into_iter().map(label).collect());
            set_value(&mut metric, value);
            metric
        }));
        if !metrics.is_empty() {
            let mut family = MetricFamily::default();
            family.set_name(format!("tidelock_{name}"));
            family.set_help(help.into());
            family.set_field_type(kind);
            family.set_metric(metrics);
            self.0.push(family);
        }
    }

    pub fn into_text(self) -> String {
        TextEncoder::new().encode_to_string(&self.0).expect("each family has a name and a series")
    }
}

pub fn seconds(nanos: Nanos) -> f64 {
    nanos as f64 / NANOS_PER_SECOND as f64
}
