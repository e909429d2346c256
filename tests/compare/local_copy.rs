//! The WATCH loop's local copy must give the replies that a server gives to a script.
//! tests/interop runs this on Redis and Valkey too.

use std::net::SocketAddr;
use std::time::Duration;

use fastrand::Rng;
use serde_json::json;
use tidelock::resp::Frame;
use tidelock::tools::scenario::source::Source;
use tidelock::tools::strategy::Context;
use tidelock::tools::{Connection, Driver, Endpoint, Error, Request, Strategy};

/// Runs the commands in ARGV[1]. A reply that is used goes into a later call, so a wrong one cannot
/// be put right after EXEC. A command that starts with `;` has its reply dropped.
const SCRIPT: &str = "
    local log = {}
    for _, words in ipairs(cjson.decode(ARGV[1])) do
      if words[1] == ';' then
        redis.pcall(unpack(words, 2))
      else
        local reply = redis.pcall(unpack(words))
        if words[1] == 'TTL' and reply > 0 then reply = math.floor(reply / 1000 + 0.5) end
        if words[1] == 'HTTL' and reply[1] and reply[1] > 0 then reply = math.floor(reply[1] / 1e9) end
        if type(reply) == 'table' and reply.err then reply = string.sub(reply.err, 1, 12) end
        if (words[1] == 'SMEMBERS' or words[1] == 'HVALS') and type(reply) == 'table' then table.sort(reply) end
        -- Valkey writes coordinates with 17 decimals, and Redis in their shortest form.
        if words[1] == 'GEOPOS' and type(reply) == 'table' then
          for at, point in ipairs(reply) do reply[at] = point and string.format('%.9f %.9f', unpack(point)) end
        end
        log[#log + 1] = cjson.encode(reply)
      end
    end
    redis.call('SET', 'log', table.concat(log, ' '))
    return table.concat(log, ' ')";

/// A key's value. The DUMP of a hash will not do, since in Redis a write that changes nothing can
/// still change its encoding.
const VALUE: &str = "
    if redis.call('TYPE', KEYS[1]).ok ~= 'hash' then return redis.call('DUMP', KEYS[1]) end
    local fields = redis.call('HKEYS', KEYS[1])
    table.sort(fields)
    return {fields, redis.call('HMGET', KEYS[1], unpack(fields)),
      redis.call('HPEXPIRETIME', KEYS[1], 'FIELDS', #fields, unpack(fields))}";

/// `K` is a key, `M` a member, `N` a small number, `I` an index, `B` a score bound, `T` a lifetime,
/// `W` a far time and `D` a stream id. The first command fills a key.
#[rustfmt::skip]
const FAMILIES: [&[&str]; 9] = [
    &["SET K N", "GET K", "INCR K", "DECRBY K N", "INCRBYFLOAT K 0.5", "APPEND K N", "STRLEN K", "GETSET K M",
      "GETDEL K", "SET K N GET", "SET K N KEEPTTL", "SET K N EX T", "SETEX K T N", "MGET K K", "MSET K N K N",
      "MSETNX K N K N", "SETBIT K N 1", "SETBIT K N 0", "GETBIT K N", "BITCOUNT K", "GETEX K PERSIST",
      "SET K N PXAT 1", "GETRANGE K I I", "BITOP OR K K K"],
    &["HSET K M N", "HSET K M N M N", "HGET K M", "HMGET K M M", "HDEL K M M M", "HINCRBY K M N", "HSETNX K M N",
      "HLEN K", "HEXISTS K M", "HGETALL K", "HMSET K M N"],
    &["HSETEX K PXAT W FIELDS 1 M N", "HSET K M N M N", "HGET K M", "HDEL K M M", "HINCRBY K M N", "HLEN K",
      "HPEXPIREAT K W FIELDS 2 M M", "HPEXPIREAT K W GT FIELDS 2 M M", "HEXPIRE K 0 XX FIELDS 3 M M M",
      "HPEXPIRETIME K FIELDS 2 M M", "HTTL K FIELDS 1 M", "HPERSIST K FIELDS 2 M M", "HGETEX K PERSIST FIELDS 1 M",
      "HGETEX K EX 0 FIELDS 2 M M", "HSETEX K FNX PXAT W FIELDS 2 M N M N", "HSETEX K FXX KEEPTTL FIELDS 2 M N M N",
      "HGETDEL K FIELDS 2 M M", "HVALS K"],
    &["RPUSH K M", "LPUSH K M M", "LPUSHX K M", "LPOP K", "RPOP K", "LPOP K N", "RPOP K 2", "LLEN K", "LINDEX K I",
      "LRANGE K I I", "LREM K I M", "LTRIM K I I", "LSET K I M", "RPOPLPUSH K K", "LMOVE K K LEFT RIGHT",
      "LINSERT K BEFORE M M", "LPOS K M", "BLPOP K K 0", "LMPOP 2 K K RIGHT"],
    &["SADD K M", "SADD K M M", "SREM K M M M", "SISMEMBER K M", "SMISMEMBER K M M", "SCARD K", "SMOVE K K M",
      "SMEMBERS K", "SINTERSTORE K K K", "SUNIONSTORE K K K"],
    &["ZADD K N M", "ZADD K NX N M N M", "ZADD K GT CH N M", "ZINCRBY K I M", "ZREM K M M", "ZSCORE K M", "ZCARD K",
      "ZCOUNT K B B", "ZRANK K M", "ZREVRANK K M", "ZPOPMIN K", "ZPOPMAX K N", "ZRANGE K I I WITHSCORES",
      "ZRANGE K 0 0", "ZREVRANGE K I I", "ZRANGEBYSCORE K B B", "ZRANGEBYSCORE K -inf B LIMIT 0 1",
      "ZREVRANGEBYSCORE K +inf B LIMIT 1 1", "ZRANGE K B B BYSCORE REV", "ZREMRANGEBYSCORE K B B",
      "ZREMRANGEBYSCORE K -inf B", "ZREMRANGEBYRANK K I I", "ZUNIONSTORE K 2 K K", "ZRANGE K I I REV"],
    &["XADD K D f M", "XADD K 500-* f M", "XADD K MAXLEN N 500-* f M", "XADD K NOMKSTREAM D f M", "XLEN K",
      "XRANGE K - +", "XREVRANGE K + - COUNT 1", "XTRIM K MAXLEN N", "XDEL K D"],
    &["PFADD K M", "PFADD K M M", "PFADD K", "PFCOUNT K K", "PFMERGE K K", "PFMERGE K K K"],
    &["GEOADD K N I M", "GEOADD K NX N I M N I M", "GEOADD K XX CH N I M", "GEOPOS K M M", "GEODIST K M M", "GEOHASH K M",
      "ZREM K M", "ZCARD K", "GEOSEARCH K FROMMEMBER M BYRADIUS 300 km ASC", "GEORADIUS K N I 300 km COUNT 2",
      "GEOSEARCHSTORE K K FROMLONLAT N I BYBOX 500 500 km", "GEORADIUS K N I 300 km STORE K"],
];
#[rustfmt::skip]
const ANY_TYPE: &[&str] = &[
    "DEL K", "DEL K K", "EXISTS K K", "EXISTS K", "TYPE K", "EXPIRE K T", "EXPIRE K T", "EXPIRE K 0", "EXPIRE K T NX",
    "PEXPIREAT K 1", "TTL K", "TTL K", "PERSIST K", "RENAME K K", "RENAMENX K K", "SET K N NX", "SET K N XX", "SETNX K N",
];
const KEYS: [&str; 2] = ["a", "b"];

pub fn check_all(address: SocketAddr) {
    let scripts = [Source::new(SCRIPT.as_bytes(), "script".to_owned(), 1)];
    let [mut script, mut watch] = Side::both(address, &scripts);
    random_scripts_agree(&mut script, &mut watch);
    what_chance_decided_locally_is_what_happens(&mut watch);
    counting_a_hyperloglog_does_not_trip_the_watch(&mut watch);
    large_keys_are_not_fetched_whole(&mut script, &mut watch);
    a_long_loop_stops_fetching(&mut script, &mut watch);
    common_idioms_agree(address);
}

struct Side<'a> {
    driver: Box<dyn Driver + 'a>,
    server: Connection,
}

impl<'a> Side<'a> {
    /// The script on the server and the WATCH loop, each in a database of its own.
    fn both(address: SocketAddr, scripts: &'a [Source]) -> [Self; 2] {
        [(0, Strategy::Script), (1, Strategy::Watch)].map(|(db, strategy)| {
            let endpoint = Endpoint::parse(&format!("redis://{address}/{db}")).unwrap();
            let mut server = Connection::open(&endpoint, Duration::from_secs(60), None).unwrap();
            server.call_ok(&["FLUSHDB"]).unwrap();
            let context = Context { scripts, namespace: None, client: 1 };
            Self { driver: strategy.driver(context, &mut server).unwrap(), server }
        })
    }

    fn run(&mut self, commands: &[impl AsRef<str>]) -> Result<String, Error> {
        let request =
            Request { args: vec![json!(words(commands)).to_string().into()], ..Request::default() };
        let reply = self.driver.attempt(&mut self.server, &request)?.expect("nobody else writes");
        Ok(String::from_utf8_lossy(reply.as_bytes().expect("the script returns its log"))
            .into_owned())
    }

    fn start_with(&mut self, commands: &[impl AsRef<str>]) {
        self.server.send(&["FLUSHDB"]);
        words(commands).iter().for_each(|command| self.server.send(command));
        self.server.flush().unwrap();
        (0..=commands.len()).for_each(|_| drop(self.server.read().unwrap()));
    }

    /// Each key's value, and whether it expires.
    fn data(&mut self) -> Vec<Frame> {
        let reads = KEYS.map(|key| [vec!["EVAL", VALUE, "1", key], vec!["TTL", key]]).concat();
        let replies = self.server.pipeline(&reads).unwrap().into_iter();
        replies
            .map(|reply| if let Frame::Int(1..) = reply { Frame::Int(1) } else { reply })
            .collect()
    }
}

fn words(commands: &[impl AsRef<str>]) -> Vec<Vec<&str>> {
    commands.iter().map(|command| command.as_ref().split(' ').collect()).collect()
}

fn fill_in(template: &str, random: &mut Rng) -> String {
    let words = template.split(' ').map(|word| match word {
        "K" => KEYS[usize::from(random.u8(..4) == 0)].to_owned(),
        "M" => format!("m{}", random.u8(..10)),
        "N" => random.u8(..6).to_string(),
        "I" => random.i8(-4..4).to_string(),
        "B" => format!("{}{}", ["", "("][random.usize(..2)], random.i8(-1..7)),
        "T" => (random.u32(1..5) * 100_000).to_string(),
        "W" => (random.u64(1..5) * 10_000_000_000_000).to_string(),
        "D" => random.u8(1..30).to_string(),
        word => word.to_owned(),
    });
    Vec::from_iter(words).join(" ")
}

/// `TIDELOCK_LOCAL_COPY_CASES` makes the run longer.
fn random_scripts_agree(script: &mut Side, watch: &mut Side) {
    let cases =
        std::env::var("TIDELOCK_LOCAL_COPY_CASES").map_or(600, |cases| cases.parse().unwrap());
    let mut refused = 0;
    for seed in 0..cases {
        let random = &mut Rng::with_seed(seed);
        let family = random.choice(FAMILIES).unwrap();
        // A long script goes over to fetching its keys whole.
        let is_long = seed % 50 == 0;
        let size = random.choice([0, 1, 3, 20]).unwrap();
        let mut data = Vec::from_iter((0..size).map(|_| fill_in(family[0], random)));
        data.extend(random.bool().then(|| fill_in("EXPIRE K T", random)));
        let commands =
            Vec::from_iter((0..if is_long { 300 } else { random.u16(2..7) }).map(|_| {
                let templates = match random.u16(..if is_long { 500 } else { 20 }) {
                    0 => random.choice(FAMILIES).unwrap(),
                    1..5 => ANY_TYPE,
                    _ => family,
                };
                let command = fill_in(random.choice(templates).unwrap(), random);
                if random.u8(..if is_long { 30 } else { 3 }) == 0 {
                    format!("; {command}")
                } else {
                    command
                }
            }));

        let case = format!("seed {seed}: after {data:?}, {commands:?}");
        script.start_with(&data);
        watch.start_with(&data);
        let expected = script.run(&commands).unwrap();
        match watch.run(&commands) {
            Ok(replies) => assert_eq!((replies, watch.data()), (expected, script.data()), "{case}"),
            Err(Error::Untranslatable(why)) if why.contains("MULTI runs all the rest") => {
                refused += 1
            }
            Err(error) => panic!("{case}: {error}"),
        }
    }
    assert!(refused < cases / 10, "{refused} cases had a queued write that failed");
}

fn what_chance_decided_locally_is_what_happens(watch: &mut Side) {
    watch.start_with(&["SADD a 1 2 3 4 5 6 7 8 9"]);
    let replies = watch.run(&["; SPOP a", "SPOP a 2", "SPOP a", "SCARD a", "SMEMBERS a"]).unwrap();
    let left = watch.run(&["SCARD a", "SMEMBERS a"]).unwrap();
    assert!(left.starts_with("5 ") && replies.ends_with(&left), "{replies} then {left}");

    watch.start_with(&["XADD a * f 0"]);
    let replies =
        watch.run(&["; XADD a * f 1", "XADD a MAXLEN ~ 9 * f 2", "XRANGE a - +"]).unwrap();
    let entries = watch.run(&["XRANGE a - +"]).unwrap();
    assert!(replies.ends_with(&entries), "{replies} then {entries}");
}

fn counting_a_hyperloglog_does_not_trip_the_watch(watch: &mut Side) {
    watch.start_with(&["PFADD a x y"]);
    assert_eq!(watch.run(&["PFCOUNT a", "PFADD a y z", "PFCOUNT a"]).unwrap(), "2 1 3");
    assert_eq!(watch.run(&["PFCOUNT a"]).unwrap(), "3");
}

fn large_keys_are_not_fetched_whole(script: &mut Side, watch: &mut Side) {
    for (fill, commands) in [
        ("HSET a m# #", &["HINCRBY a m7 1", "; HSET a new 1", "HLEN a", "EXPIRE a 100000"][..]),
        ("HSETEX a EX 9000 FIELDS 1 m# #", &["HPERSIST a FIELDS 1 m7", "HTTL a FIELDS 1 m7"]),
        ("SADD a m#", &["SADD a m7 new", "SCARD a", "DEL a"]),
        ("RPUSH a m#", &["RPUSH a new", "RPOPLPUSH a b", "LPOP a", "LRANGE a 0 2"]),
        ("RPUSH a m#", &["LREM a -1 m7", "LLEN a"]),
        ("ZADD a # m#", &["; ZREMRANGEBYSCORE a 0 2", "ZCARD a", "; ZADD a 9 new", "ZRANGE a 0 0"]),
        ("ZADD a # m#", &["ZINCRBY a 200 m7", "ZREVRANK a m7", "ZCOUNT a 5 400", "ZPOPMAX a"]),
        ("GEOADD a 1.# 2 m#", &["GEOADD a NX 3 4 m7 5 6 new", "GEODIST a m7 new", "GEOPOS a m8"]),
        ("APPEND a member#", &["SET a 1 NX", "APPEND a new", "STRLEN a"]),
        ("SETBIT a #00 1", &["SETBIT a 700 1", "SETBIT a 701 1", "GETBIT a 701"]),
        ("XADD a #-1 f #", &["XADD a 999-* f 1", "XLEN a"]),
    ] {
        let data = Vec::from_iter((0..500).map(|at| fill.replace('#', &at.to_string())));
        script.start_with(&data);
        watch.start_with(&data);
        let before = watch.driver.translation().fetched_bytes;
        assert_eq!(watch.run(commands).unwrap(), script.run(commands).unwrap());
        let fetched = watch.driver.translation().fetched_bytes - before;
        assert!((1..800).contains(&fetched), "{commands:?} fetched {fetched} bytes");
    }
}

fn a_long_loop_stops_fetching(script: &mut Side, watch: &mut Side) {
    let steps = (0..400).flat_map(|at| [format!("; SADD a {at}"), "SCARD a".to_owned()]);
    let commands =
        Vec::from_iter(steps.chain(["SMOVE a b 7", "SCARD a", "TTL a"].map(String::from)));
    let data = ["SADD a 5 1000", "EXPIRE a 100000"];
    script.start_with(&data);
    watch.start_with(&data);
    let before = watch.driver.translation().fetches;
    assert_eq!(watch.run(&commands).unwrap(), script.run(&commands).unwrap());
    assert!(watch.driver.translation().fetches - before < 100);
}

fn common_idioms_agree(address: SocketAddr) {
    const REQUESTS: u64 = 60;
    for idiom in include_str!("idioms.txt").split("\n---- ").skip(1) {
        let (heading, text) = idiom.split_once('\n').unwrap();
        let (name, most_trips) = heading.split_once(", ").unwrap();
        let scripts = [Source::new(text.as_bytes(), name.to_owned(), 1)];
        let mut sides = Side::both(address, &scripts);
        let (mut random, trips_before) = (Rng::with_seed(1), sides[1].server.round_trips);
        for serial in 0..REQUESTS {
            let args =
                [(serial * 100).to_string(), random.u8(1..=5).to_string(), format!("id{serial}")];
            let request = Request {
                script: 0,
                keys: ["a", "b", "c"].map(Vec::from).into(),
                args: args.map(Vec::from).into(),
            };
            let [expected, got] = sides
                .each_mut()
                .map(|side| side.driver.attempt(&mut side.server, &request).unwrap());
            assert_eq!(got, expected, "{name}, request {serial}");
        }
        let trips = sides[1].server.round_trips - trips_before;
        assert!(
            trips <= REQUESTS * most_trips.parse::<u64>().unwrap(),
            "{name} took {trips} round trips"
        );
        assert_eq!(sides[1].data(), sides[0].data(), "{name}");
    }
}
