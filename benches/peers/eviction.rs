//! A cache that is too small for its keys: how often it hits, and how fast it takes writes.

use crate::Options;
use crate::contender::{Contender, IN_MEMORY};
use crate::load::send_all;
use crate::report::{Report, figure};
use crate::template::Batch;
use crate::work::{Work, fill};

const HIT_RATE: &str = "hit rate while evicting";
const THROUGHPUT: &str = "throughput while evicting";

const KEYS: usize = 1_000_000;
const REQUESTS: usize = 1_500_000;

/// Fills a key in after a miss, as an application would.
const LOOK_ASIDE: &str = "return redis.call('GET', KEYS[1]) and 1 \
    or redis.call('SET', KEYS[1], string.rep('v', ARGV[1]), 'EX', 9000)";

const fn flags(policy: &'static str) -> [&'static str; 6] {
    ["--appendonly", "no", "--maxmemory", "16mb", "--maxmemory-policy", policy]
}

/// Requests for keys whose popularity follows Zipf's law, with an exponent of 0.99.
fn trace(value_len: usize) -> Vec<Batch> {
    let weights = (1..=KEYS).scan(0.0, |sum, rank| {
        *sum += (rank as f64).powf(-0.99);
        Some(*sum)
    });
    let (sums, mut rng): (Vec<f64>, _) = (weights.collect(), fastrand::Rng::with_seed(1));
    let (sha, len) =
        (sha1_smol::Sha1::from(LOOK_ASIDE).digest().to_string(), value_len.to_string());
    let mut batches = vec![Batch::default(); REQUESTS / 100];
    for batch in &mut batches {
        for _ in 0..100 {
            let point = rng.f64() * sums[KEYS - 1];
            let key = format!("page:{}", sums.partition_point(|&sum| sum < point));
            batch.push(&["EVALSHA", &sha, "1", &key, &len]);
        }
    }
    batches
}

/// The percentage of hits in the second half of the trace, and the resident megabytes that it adds.
fn hit_rate(contender: &Contender, trace: &[Batch]) -> (f64, f64) {
    let (mut client, empty) = (contender.server.connect(), contender.resident_bytes());
    client.call(&["SCRIPT", "LOAD", LOOK_ASIDE]);
    for half in trace.chunks(trace.len() / 2) {
        client.run("CONFIG RESETSTAT");
        send_all(contender.server.address, &half.to_vec());
    }
    let [hits, misses] =
        ["keyspace_hits", "keyspace_misses"].map(|it| client.info(it).parse::<f64>().unwrap());
    (100.0 * hits / (hits + misses), (contender.resident_bytes() - empty) / f64::from(1 << 20))
}

pub fn measure(options: &Options, report: &mut Report) {
    for (policy, value_len) in
        ["allkeys-lru", "allkeys-lfu"].into_iter().flat_map(|it| [(it, 100), (it, 1000)])
    {
        let name = format!("{policy}, values of {value_len}");
        if options.wants(HIT_RATE, &name) {
            let (contenders, trace) = (options.contenders(&flags(policy)), trace(value_len));
            let results: Vec<_> = contenders.iter().map(|it| hit_rate(it, &trace)).collect();
            let mut cells = vec![name];
            cells.extend(
                results.iter().map(|&(rate, size)| format!("{} ({})", figure(rate), figure(size))),
            );
            let head = ["Hits, % (resident MiB)", "tidelock", "Redis", "Valkey"];
            report.row(HIT_RATE, &head, &cells, &[]);
        }
    }
    static FLAGS: [[&str; 6]; 3] =
        [flags("allkeys-lru"), flags("allkeys-lfu"), flags("volatile-ttl")];
    // The requests go round 128,000 keys, of which about a third fit.
    let value = "<bytes 300>";
    for flags in &FLAGS {
        let row = |name, request: &str| Work {
            flags,
            ..Work::new(THROUGHPUT, &format!("{name}, {}", flags[5]), request)
        };
        row("SET", &format!("SET key:<i> {value} EX 9000")).measure(options, report);
        row("script", "EVALSHA SHA 1 key:<i> 300").script(LOOK_ASIDE).measure(options, report);
    }
    few_volatile_keys(options, report);
}

/// Each server gets 4 MiB beyond what two million keys without an expiry time take in it.
fn few_volatile_keys(options: &Options, report: &mut Report) {
    let name = "SET, volatile-lru, among 2 million lasting keys";
    if options.wants(THROUGHPUT, name) {
        let contenders = options.contenders(IN_MEMORY);
        fill(&contenders, &[(2_000_000, "SET lasting:<i> 1")]);
        for mut client in contenders.iter().map(|contender| contender.server.connect()) {
            let [used, left_out] = ["used_memory", "mem_not_counted_for_evict"]
                .map(|it| client.info(it).parse::<usize>().unwrap());
            let limit = used - left_out + (4 << 20);
            client.run(&format!("CONFIG SET maxmemory-policy volatile-lru maxmemory {limit}"));
        }
        let work = Work::new(THROUGHPUT, name, "SET key:<i> <bytes 300> EX 9000");
        let (rates, tails) = work.race(options, &contenders, options.rounds, options.turn());
        report.rates(THROUGHPUT, name, &rates, Some(&tails));
    }
}
