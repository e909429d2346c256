//! Every family of commands, on collections of ten and of a million, sent as plain commands, in
//! EXEC and from a script.

use crate::Options;
use crate::contender::IN_MEMORY;
use crate::report::{Report, paired_ratio};
use crate::work::{Work, fill};

const SECTION: &str = "families";

/// A name, the template of one item, and requests that leave the data about as they found it.
/// `N` is the number of items.
const FAMILIES: &[(&str, &str, &[&str])] = &[
    (
        "keys",
        "SET k:<i> <i>",
        &[
            "GET k:<N>",
            "MGET <10 times: k:<N>>",
            "MSET <10 times: k:<N> 7>",
            "INCRBYFLOAT f:<10> 0.25",
            "SET k:<N> 7 IFEQ 7",
            "EXPIRE k:<N> 9000; TTL k:<same>",
            "SET t 1; RENAME t u; DEL u",
            "SCAN 0 COUNT 100",
            "RANDOMKEY",
        ],
    ),
    (
        "hash",
        "HSET h field:<i> <i>",
        &[
            "HGET h field:<N>",
            "HINCRBY h field:<N> 1",
            "HDEL h field:<N>; HSET h field:<same> 1",
            "HSCAN h 0 COUNT 100",
            "HRANDFIELD h 5 WITHVALUES",
        ],
    ),
    (
        "expiring fields",
        "HSETEX e EX 9<100000> FIELDS 1 field:<i> <i>",
        &[
            "HGET e field:<N>",
            "HINCRBY e field:<N> 1",
            "HEXPIRE e 9000 FIELDS 1 field:<N>",
            "HPEXPIRE e 9000000 GT FIELDS 3 <3 times: field:<N>>",
            "HEXPIREAT e 90000<100000> FIELDS 1 field:<N>",
            "HTTL e FIELDS 1 field:<N>",
            "HPTTL e FIELDS 1 field:<N>; HEXPIRETIME e FIELDS 1 field:<same>; HPEXPIRETIME e FIELDS 1 field:<same>",
            "HPERSIST e FIELDS 1 field:<N>; HPEXPIREAT e 9000000<1000000> FIELDS 1 field:<same>",
            "HSETEX e EX 9000 FIELDS 1 field:<N> 7",
            "HGETEX e EX 9000 FIELDS 1 field:<N>",
        ],
    ),
    (
        "list",
        "RPUSH l item:<i>",
        &[
            "LMOVE l l LEFT RIGHT",
            "LINDEX l <N>",
            "LSET l <N> item:0",
            "LRANGE l 0 99",
            "LPUSH l x; LINSERT l AFTER x y; LREM l 1 y; LTRIM l 1 -1",
        ],
    ),
    (
        "set",
        "SADD s member:<i>",
        &[
            "SISMEMBER s member:<N>",
            "SREM s member:<N>; SADD s member:<same>",
            "SRANDMEMBER s 5",
            "SSCAN s 0 COUNT 100",
            "SADD few <5 times: member:<j>>; SINTER s few",
        ],
    ),
    (
        "sorted set",
        "ZADD z <i> member:<i>",
        &[
            "ZSCORE z member:<N>",
            "ZRANK z member:<N>",
            "ZINCRBY z 1 member:<N>",
            "ZREM z member:<N>; ZADD z <same> member:<same>",
            "ZRANGE z <N> +inf BYSCORE LIMIT 0 10 WITHSCORES",
            "ZCOUNT z <N> +inf",
            "ZADD z -1 least; ZPOPMIN z",
        ],
    ),
    (
        "geo",
        "GEOADD g 13.<1000><1000> 52.<1000><1000> place:<i>",
        &[
            "GEOADD g 13.<1000><1000> 52.<1000><1000> place:<N>",
            "GEOPOS g place:<N>",
            "GEODIST g place:<N> place:<N> km",
            "GEOHASH g place:<N>",
            "GEOSEARCH g FROMMEMBER place:<N> BYRADIUS 300 m ASC COUNT 10 WITHDIST",
            "GEORADIUS g 13.<1000> 52.<1000> 200 m WITHCOORD",
            "GEORADIUSBYMEMBER g place:<N> 100 km COUNT 10 ANY",
            "GEOSEARCHSTORE near g FROMMEMBER place:<N> BYBOX 400 400 m",
        ],
    ),
    (
        "HyperLogLog",
        "PFADD seen visitor:<i>",
        &[
            "PFADD seen visitor:<N>",
            "PFCOUNT seen",
            "PFADD few visitor:<10>; PFCOUNT seen few",
            "PFMERGE all seen",
            "PFADD sparse visitor:<1000>; EXISTS sparse",
            "PFADD new <20 times: <1000000>>; PFCOUNT new; DEL new",
        ],
    ),
    (
        "stream",
        "XADD x 1-<i> event paid amount <i>",
        &[
            "XRANGE x 1-<N> + COUNT 10",
            "XREAD COUNT 10 STREAMS x 1-<N>",
            "XADD x MAXLEN ~ N * event paid amount 5",
            "XADD jobs MAXLEN ~ 1000 * n 1; XREADGROUP GROUP all one COUNT 1 NOACK STREAMS jobs >",
        ],
    ),
];

/// Commands whose cost follows the size of the whole collection.
const WHOLE: &[(&str, &[&str])] = &[
    ("keys", &["KEYS k:77*"]),
    ("hash", &["HGETALL h", "COPY h h2 REPLACE"]),
    ("list", &["LPOS l missing", "SORT l ALPHA LIMIT 0 10"]),
    ("set", &["SMEMBERS s", "SUNIONSTORE s2 s few"]),
    ("sorted set", &["ZRANGE z 0 -1", "ZUNIONSTORE z2 1 z"]),
];

const MEGABYTE: &[&str] = &[
    "GET big",
    "SET big2 <bytes 1000000>",
    "SETRANGE big <999000> patch",
    "SETBIT big <8000000> 1; GETBIT big <same>",
    "BITCOUNT big",
    "BITOP AND big2 big big",
];

/// What monitoring tools ask of a server with a million keys.
const MONITORING: &[&str] = &["INFO everything", "MEMORY STATS"];

pub fn measure(options: &Options, report: &mut Report) {
    for (family, item, requests) in FAMILIES {
        for size in [10, 1_000_000] {
            let sized = |request: &&str| {
                request.replace("<N>", &format!("<{size}>")).replace(" N ", &format!(" {size} "))
            };
            let mut rows: Vec<_> =
                requests.iter().map(|request| (sized(request), 32, 32)).collect();
            let whole =
                WHOLE.iter().filter(|(name, _)| name == family).flat_map(|(_, requests)| *requests);
            rows.extend(whole.map(|request| {
                if size > 10 { (sized(request), 1, 1) } else { (sized(request), 32, 32) }
            }));
            let data = [(size, *item), (1, "XGROUP CREATE jobs all $ MKSTREAM")];
            measure_group(options, report, &format!("{family} of {size}"), &data, &rows);
        }
    }
    let rows: Vec<_> = MONITORING.iter().map(|request| (request.to_string(), 4, 4)).collect();
    measure_group(options, report, "monitoring", &[(1_000_000, "SET k:<i> <i>")], &rows);
    let rows: Vec<_> = MEGABYTE.iter().map(|request| (request.to_string(), 4, 2)).collect();
    measure_group(options, report, "string of 1 MB", &[(1, "SET big <bytes 1000000>")], &rows);
}

/// Each row is a request, the connections and the depth.
fn measure_group(
    options: &Options,
    report: &mut Report,
    group: &str,
    data: &[(usize, &str)],
    rows: &[(String, usize, usize)],
) {
    let mut contenders = Vec::new();
    for (request, connections, depth) in rows {
        let commands: Vec<&str> = request.split("; ").collect();
        let names: Vec<_> =
            commands.iter().filter_map(|command| command.split(' ').next()).collect();
        let name = format!("{group}: {}", names.join(", "));
        if !options.wants(SECTION, &name) {
            continue;
        }
        if contenders.is_empty() {
            contenders = options.contenders(IN_MEMORY);
            fill(&contenders, data);
        }
        let scripted: Vec<_> =
            commands.iter().map(|command| format!("EVALSHA SHA 0 {command}")).collect();
        let ratios = [request.clone(), format!("MULTI; {request}; EXEC"), scripted.join("; ")].map(
            |request| {
                let work =
                    Work::new(SECTION, &name, &request).script("return redis.call(unpack(ARGV))");
                let (rates, _) = work.clients(*connections, *depth).race(
                    options,
                    &contenders,
                    options.rounds.min(3),
                    options.turn() / 4,
                );
                paired_ratio(&rates)
            },
        );
        let cells: Vec<_> =
            std::iter::once(name).chain(ratios.map(|ratio| format!("{ratio:.2}"))).collect();
        report.row(SECTION, &["Ratio", "Plain", "EXEC", "Script"], &cells, &ratios);
    }
}
