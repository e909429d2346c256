//! Resident bytes for each key, over many counts and shapes, and after most keys have gone.

use std::time::Duration;

use crate::Options;
use crate::contender::{Contender, IN_MEMORY};
use crate::load::send_all;
use crate::report::{Report, figure};
use crate::support::{Expect, wait_until};
use crate::template::Batch;

const SWEEP: &str = "memory of keys";
const RETURNED: &str = "memory after 90% of the keys have gone";

/// Readings are this far apart, so that they fall at every stage of a table's doubling.
const READING_STEP: f64 = 1.2;
const FIRST_READING: usize = 100_000;
const MILLION: usize = 1_000_000;

/// A request that makes a key. `K` stands for the key, and `V` for filler of `value_len` bytes.
struct Shape {
    name: String,
    request: &'static str,
    key_len: usize,
    value_len: usize,
    most_keys: usize,
}

fn shapes() -> Vec<Shape> {
    let shape = |kind: &str, request, key_len, value_len, most_keys| {
        let of_value = if value_len > 0 { format!(" of {value_len}") } else { String::new() };
        let name = format!("{kind}{of_value}, key of {key_len}");
        Shape { name, request, key_len, value_len, most_keys }
    };
    let mut shapes = vec![shape("counter", "INCR K", 14, 0, 10 * MILLION)];
    shapes.extend([20, 44].map(|key| shape("counter", "INCR K", key, 0, MILLION)));
    shapes.push(shape("expiring counter", "SET K 1 EX 9000", 24, 0, MILLION));
    shapes.push(shape("lock", "SET K V NX PX 9000000", 16, 32, 10 * MILLION));
    for (key, value) in
        [(12, 8), (14, 32), (16, 64), (12, 100), (36, 100), (20, 200), (20, 500), (20, 1000)]
    {
        shapes.push(shape("string", "SET K V", key, value, MILLION));
    }
    for (key, value) in [(24, 100), (40, 300)] {
        shapes.push(shape("expiring string", "SET K V EX 9000", key, value, MILLION));
    }
    for (kind, request) in [
        ("hash with a value", "HSET K name V"),
        ("list with an item", "RPUSH K V"),
        ("set with a member", "SADD K V"),
        ("sorted set with a member", "ZADD K 1 V"),
        ("stream with a value", "XADD K 1-1 name V"),
    ] {
        let most_keys = if request.starts_with('X') { 150_000 } else { MILLION };
        shapes.extend([12, 28].map(|key| shape(kind, request, key, 10, most_keys)));
    }
    shapes
}

impl Shape {
    /// Sends each server `request` for each of these keys.
    fn send(&self, contenders: &[Contender], request: &str, numbers: impl Iterator<Item = usize>) {
        let (value, mut batches) = ("v".repeat(self.value_len), vec![Batch::default()]);
        let mut key = vec![b'k'; self.key_len];
        for number in numbers {
            if batches.last().is_some_and(|batch| batch.bytes.len() > 256 * 1024) {
                batches.push(Batch::default());
            }
            key[self.key_len - 8..].copy_from_slice(
                &itoa::Buffer::new().format(100 * MILLION + number).as_bytes()[1..],
            );
            let args = request.split(' ').map(|word| match word {
                "K" => &key[..],
                "V" => value.as_bytes(),
                word => word.as_bytes(),
            });
            batches.last_mut().unwrap().push(&args.collect::<Vec<_>>());
        }
        contenders.iter().for_each(|contender| send_all(contender.server.address, &batches));
    }

    /// Servers that have run the request before, so that its code and their buffers are resident.
    fn start(&self, options: &Options) -> (Vec<Contender>, Vec<f64>) {
        let contenders = options.contenders(IN_MEMORY);
        for _ in 0..10 {
            self.send(&contenders, self.request, 0..1000);
            self.send(&contenders, "DEL K", 0..1000);
        }
        let empty = contenders.iter().map(Contender::resident_bytes).collect();
        (contenders, empty)
    }
}

fn bytes_for_each((contenders, empty): &(Vec<Contender>, Vec<f64>), keys: usize) -> Vec<f64> {
    let grown = contenders.iter().zip(empty).map(|(it, empty)| it.resident_bytes() - empty);
    grown.map(|bytes| bytes / keys as f64).collect()
}

/// One load that grows, with readings along the way.
fn sweep(shape: &Shape, options: &Options, report: &mut Report) {
    let (servers, mut readings) = (shape.start(options), Vec::new());
    let mut keys = 0;
    while keys < shape.most_keys {
        let next = ((keys as f64 * READING_STEP) as usize).clamp(FIRST_READING, shape.most_keys);
        shape.send(&servers.0, shape.request, keys..next);
        keys = next;
        let bytes = bytes_for_each(&servers, keys);
        readings.push((bytes[0], bytes[1..].iter().copied().fold(f64::NAN, f64::min), keys));
    }
    let mean = |of: fn(&(f64, f64, usize)) -> f64| {
        readings.iter().map(of).sum::<f64>() / readings.len() as f64
    };
    let shares = readings.iter().map(|&(ours, theirs, keys)| (ours / theirs, keys));
    let (worst, worst_at) = shares.max_by(|a, b| a.0.total_cmp(&b.0)).expect("there is a reading");
    let head = [
        "Bytes for each key",
        "tidelock",
        "Leaner peer",
        "Mean share",
        "Worst share",
        "At this many keys",
    ];
    let cells = [
        shape.name.clone(),
        figure(mean(|it| it.0)),
        figure(mean(|it| it.1)),
        format!("{:.2}", mean(|it| it.0 / it.1)),
        format!("**{worst:.2}**"),
        worst_at.to_string(),
    ];
    report.row(SWEEP, &head, &cells, &[]);
}

/// Resident bytes for each remaining key, with `activedefrag` on in all servers that have it.
fn after_deletions(
    shape: &Shape,
    name: &str,
    removal: &str,
    options: &Options,
    report: &mut Report,
) {
    let servers = shape.start(options);
    shape.send(&servers.0, shape.request, 0..MILLION);
    let mut rng = fastrand::Rng::with_seed(1);
    let doomed: Vec<_> = (0..MILLION).filter(|_| rng.u32(..10) > 0).collect();
    shape.send(&servers.0, removal, doomed.iter().copied());
    let left = MILLION - doomed.len();
    for mut client in servers.0.iter().map(|contender| contender.server.connect()) {
        // A peer that was built without it refuses this.
        client.run("CONFIG SET activedefrag yes active-defrag-ignore-bytes 1mb");
        wait_until("the keys have expired", || client.run("DBSIZE").int() == left as i64);
    }
    // Allocators give freed pages back after a delay, which is 10 seconds for the peers'.
    std::thread::sleep(Duration::from_secs(12));
    report.costs(RETURNED, name, &bytes_for_each(&servers, left));
}

pub fn measure(options: &Options, report: &mut Report) {
    let shapes = shapes();
    for shape in shapes.iter().filter(|shape| options.wants(SWEEP, &shape.name)) {
        sweep(shape, options, report);
    }
    for (shape, how, removal) in [
        ("counter, key of 14", "deleted", "DEL K"),
        ("string of 200, key of 20", "expired", "PEXPIRE K 500"),
        ("hash with a value of 10, key of 12", "deleted", "DEL K"),
    ] {
        let name = format!("{shape}, {how}");
        if options.wants(RETURNED, &name) {
            let shape = shapes.iter().find(|it| it.name == shape).expect("it is listed");
            after_deletions(shape, &name, removal, options, report);
        }
    }
}
