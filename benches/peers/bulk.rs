//! Commands that combine, cut or copy much of a collection at once.

use std::slice::from_ref;
use std::time::Instant;

use tidelock::resp::Frame;

use crate::contender::{Contender, IN_MEMORY};
use crate::load::Load;
use crate::report::{Report, paired_ratio};
use crate::template::{Batch, repeated};
use crate::work::fill;
use crate::{Options, interleave};

const SECTION: &str = "in bulk";
const SIZES: [usize; 3] = [100, 3000, 300_000];
/// A round repeats its command until it has covered this many items.
const ITEMS_IN_A_ROUND: usize = 60_000;

/// Each is sent `N` times. The two collections of a kind share about half their items.
const DATA: &[&str] = &[
    "SADD set member:<i>",
    "SADD set2 member:<TWICE>",
    "SADD ints <i>",
    "SADD ints2 <TWICE>",
    "ZADD zset <1000000> member:<i>",
    "ZADD zset2 <1000000> member:<TWICE>",
    "HSET hash member:<i> <bytes 12>",
    "RPUSH list member:<i>",
    "APPEND string <bytes 8>",
];

/// A name, the key that `COPY` stands for a fresh copy of, and the request.
const ROWS: &[(&str, &str, &str)] = &[
    ("SUNION", "", "SUNION set set2"),
    ("SINTER", "", "SINTER set set2"),
    ("SINTERCARD", "", "SINTERCARD 2 set set2"),
    ("SDIFF", "", "SDIFF set set2"),
    ("SUNIONSTORE", "", "SUNIONSTORE out set set2"),
    ("SINTERSTORE", "", "SINTERSTORE out set set2"),
    ("SDIFFSTORE", "", "SDIFFSTORE out set set2"),
    ("SUNIONSTORE of integers", "", "SUNIONSTORE out ints ints2"),
    ("SINTERSTORE of integers", "", "SINTERSTORE out ints ints2"),
    ("SADD of half as many", "set", "SADD COPY <HALF times: other:<j>>"),
    ("SREM of half", "set", "SREM COPY <HALF times: member:<j>>"),
    ("SPOP of half", "set", "SPOP COPY HALF"),
    ("HDEL of half", "hash", "HDEL COPY <HALF times: member:<j>>"),
    ("ZUNIONSTORE", "", "ZUNIONSTORE out 2 zset zset2"),
    ("ZINTERSTORE", "", "ZINTERSTORE out 2 zset zset2"),
    ("ZINTERCARD", "", "ZINTERCARD 2 zset zset2"),
    ("ZDIFFSTORE", "", "ZDIFFSTORE out 2 zset zset2"),
    ("ZRANGESTORE", "", "ZRANGESTORE out zset 0 -1"),
    ("ZREMRANGEBYSCORE of a fifth", "zset", "ZREMRANGEBYSCORE COPY 0 200000"),
    ("ZREMRANGEBYSCORE of half", "zset", "ZREMRANGEBYSCORE COPY 0 500000"),
    ("ZREMRANGEBYSCORE of nine tenths", "zset", "ZREMRANGEBYSCORE COPY 0 900000"),
    ("ZPOPMIN of half", "zset", "ZPOPMIN COPY HALF"),
    ("DUMP of a list", "", "DUMP list"),
    ("RESTORE of a set", "set", RESTORE),
    ("RESTORE of a hash", "hash", RESTORE),
    ("RESTORE of a sorted set", "zset", RESTORE),
    ("RESTORE of a string, 8 bytes an item", "string", RESTORE),
];

/// Stands for restoring the row's key under a new name.
const RESTORE: &str = "RESTORE";

pub fn measure(options: &Options, report: &mut Report) {
    let rows = Vec::from_iter(ROWS.iter().filter(|(name, ..)| options.wants(SECTION, name)));
    if rows.is_empty() {
        return;
    }
    let by_size = SIZES.map(|size| {
        let sized = |text: &str| {
            text.replace("TWICE", &(2 * size).to_string()).replace("HALF", &(size / 2).to_string())
        };
        let mut contenders = options.contenders(IN_MEMORY);
        fill(&contenders, &Vec::from_iter(DATA.iter().map(|item| (size, sized(item)))));
        Vec::from_iter(rows.iter().map(|(_, key, request)| {
            let repeats = ITEMS_IN_A_ROUND.div_ceil(size);
            let rate = |contender: &mut Contender| round(contender, key, &sized(request), repeats);
            paired_ratio(&interleave(options.rounds, &mut contenders, rate))
        }))
    });
    for (at, (name, ..)) in rows.into_iter().enumerate() {
        let ratios = by_size.each_ref().map(|ratios| ratios[at]);
        let cells = std::iter::once(name.to_string()).chain(ratios.map(|it| format!("{it:.2}")));
        let head = ["Ratio", "100 items", "3,000", "300,000"];
        report.row(SECTION, &head, &Vec::from_iter(cells), &ratios);
    }
}

/// Requests a second, for one connection. Making the copies is not timed.
fn round(contender: &Contender, key: &str, request: &str, repeats: usize) -> f64 {
    let mut load = Load::connect(contender.server.address, 1);
    load.run_through(&[repeated(repeats, "DEL copy:<i>")]);
    let requests = if request == RESTORE {
        let Frame::Bulk(payload) = contender.server.connect().call(&["DUMP", key]) else {
            panic!("{key} was filled")
        };
        let mut batch = Batch::default();
        for at in 0..repeats {
            batch.push(&[b"RESTORE", format!("copy:{at}").as_bytes(), b"0", &payload]);
        }
        vec![batch]
    } else {
        if !key.is_empty() {
            load.run_through(&[repeated(repeats, &format!("COPY {key} copy:<i>"))]);
        }
        repeated(repeats, &request.replace("COPY", "copy:<i>"))
    };
    let started = Instant::now();
    load.run_through(from_ref(&requests));
    repeats as f64 / started.elapsed().as_secs_f64()
}
