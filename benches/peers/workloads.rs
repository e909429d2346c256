//! The rows behind the headline figures.

use crate::contender::DURABLE;
use crate::work::Work;

const SCRIPTS: &str = "scripts";
const DEBIT: &str = include_str!("scripts/debit.lua");
const JSON: &str = include_str!("scripts/json.lua");
const TWO_ACCOUNTS: &str = "2 account:<10000> account:<10000> 1";

fn with_accounts(section: &'static str, name: &str, request: &str) -> Work {
    Work::new(section, name, request).data(10_020, "SET account:<i> 1000000000")
}

pub fn transfer() -> Work {
    with_accounts(SCRIPTS, "transfer, 3 calls", &format!("EVALSHA SHA {TWO_ACCOUNTS}"))
        .script(DEBIT)
}

fn token_bucket() -> Work {
    let request = "EVALSHA SHA 1 bucket:<10000> 10 100 1700000<1000>000";
    Work::new(SCRIPTS, "token bucket in a hash", request).script(include_str!("scripts/bucket.lua"))
}

fn queue() -> Work {
    let request = "EVALSHA SHA 1 queue:<100> mail <bytes 100>";
    Work::new(SCRIPTS, "job queue: list, hashes, stream", request)
        .script(include_str!("scripts/queue.lua"))
}

fn multi() -> Work {
    with_accounts(
        "MULTI",
        "2 counters",
        "MULTI; DECRBY account:<10000> 1; INCRBY account:<10000> 1; EXEC",
    )
}

pub fn scripts() -> Vec<Work> {
    let script = |name, arguments, body| {
        Work::new(SCRIPTS, name, &format!("EVALSHA SHA {arguments}")).script(body)
    };
    let function = format!(
        "#!lua name=bank\nredis.register_function('debit', function(KEYS, ARGV)\n{DEBIT}\nend)"
    );
    let variants =
        (0..500).map(|fee| DEBIT.replace("< amount", &format!("< amount + {fee}"))).collect();
    let message_pack =
        JSON.replace("cjson.decode", "cmsgpack.unpack").replace("cjson.encode", "cmsgpack.pack");
    vec![
        transfer(),
        transfer()
            .named(SCRIPTS, "transfer, as a restricted ACL user")
            .data(1, "ACL SETUSER default resetkeys ~stock:* ~account:* -flushall"),
        with_accounts(
            SCRIPTS,
            "transfer recipe, fully checked",
            "EVALSHA SHA 2 account:<10000> payee:<10000> 1",
        )
        .script(include_str!("../../lua/transfer.lua")),
        script("lock or unlock", "1 lock:<10000> owner-<same>", include_str!("scripts/unlock.lua")),
        token_bucket(),
        script(
            "sliding window in a sorted set",
            "1 window:<1000> 100 50 <i>",
            include_str!("scripts/window.lua"),
        ),
        with_accounts(SCRIPTS, "20 reads in a loop", "EVALSHA SHA 0 <10000>")
            .script(include_str!("scripts/many_calls.lua")),
        script("arithmetic loop", "0 <500>", include_str!("scripts/arithmetic.lua")),
        script("cjson document", "1 cart:<10000> <9>", JSON),
        script("cmsgpack document", "1 cart:<10000> <9>", &message_pack),
        queue(),
        with_accounts(
            SCRIPTS,
            "transfer by EVAL, whole body",
            &format!("EVAL BODY {TWO_ACCOUNTS}"),
        )
        .script(DEBIT),
        with_accounts(SCRIPTS, "transfer by FCALL", &format!("FCALL debit {TWO_ACCOUNTS}"))
            .script(&function),
        Work { scripts: variants, ..transfer().named(SCRIPTS, "500 scripts in rotation") },
    ]
}

pub fn others() -> Vec<Work> {
    let plain = |name, request| Work::new("plain", name, request);
    let get = plain("GET", "GET key:<100000>").data(100_000, "SET key:<i> <bytes 16>");
    let set = plain("SET", "SET key:<100000> <bytes 16>");
    let watch = "WATCH account:<10000>; GET account:<same> | MULTI; SET account:<same> 999; EXEC";
    let mut rows = vec![
        multi(),
        Work::new(
            "MULTI",
            "counter and ranking",
            "MULTI; INCR views:<10000>; ZINCRBY ranking 1 <same>; EXEC",
        ),
        Work::new(
            "MULTI",
            "hash, expiry and list",
            "MULTI; HSET job:<10000> state done result <bytes 32>; EXPIRE job:<same> 600; LPUSH done:<100> <same>; RPOP done:<100>; EXEC",
        ),
        get.clone(),
        set.clone(),
        plain("SET with expiry", "SET key:<100000> <bytes 16> EX 600"),
        plain("INCR", "INCR counter:<100000>"),
        plain("HSET", "HSET user:<10000> field<10> <bytes 16>"),
        plain("LPUSH and RPOP", "LPUSH jobs <bytes 16>; RPOP jobs")
            .data(1000, "LPUSH jobs <bytes 16>"),
        plain("SADD", "SADD seen member:<100000>"),
        plain("ZADD", "ZADD board <1000000> player:<100000>"),
    ];
    let watch_loop = with_accounts("", "WATCH, read, EXEC", watch);
    for work in [transfer(), token_bucket(), queue(), multi(), watch_loop, get.clone()] {
        rows.push(work.named("50 clients, no pipeline", &work.name).clients(50, 1));
    }
    for (name, body) in [
        ("error()", "if not redis.call('GET', KEYS[1]) then error('no such account') end"),
        ("a failing redis.call", "return redis.call('INCRBY', KEYS[1], ARGV[1])"),
    ] {
        let work = Work::new("scripts that raise", name, "EVALSHA SHA 1 account:<10000> many");
        rows.push(Work { fails: true, ..work.script(body) });
    }
    let flood = "EVAL \"return redis.call('INCRBY', KEYS[1], <i>)\" 1 account:<10000>";
    rows.push(Work::new("a flood of distinct bodies", "EVAL with its amount in the body", flood));
    for (connections, depth) in [(1, 1), (1, 32), (1000, 1)] {
        for work in [transfer(), get.clone()] {
            let name = format!("{}: {connections} at depth {depth}", work.name);
            rows.push(
                work.named("other numbers of connections", &name).clients(connections, depth),
            );
        }
    }
    for (section, connections, depth) in
        [("appendfsync always, pipelined", 32, 32), ("appendfsync always, 50 clients", 50, 1)]
    {
        for work in [transfer(), token_bucket(), multi(), set.clone()] {
            rows.push(Work {
                flags: DURABLE,
                ..work.named(section, &work.name).clients(connections, depth)
            });
        }
    }
    let secured =
        |work: Work| Work { is_secured: true, ..work.named("TLS and an ACL user", &work.name) };
    rows.extend([transfer(), token_bucket(), queue()].map(secured));
    let name = "transfer, 50 unpipelined clients";
    rows.push(secured(transfer().named("", name).clients(50, 1)));
    for work in [transfer(), multi(), set] {
        rows.push(Work { has_replica: true, ..work.named("with one replica", &work.name) });
    }
    rows
}

/// A group of two, beside Redis with a replica and `WAITAOF 1 1`.
pub fn two_copies() -> Vec<Work> {
    let row = |name| Work {
        flags: DURABLE,
        has_two_copies: true,
        ..transfer().named("two synced copies", name)
    };
    vec![row("transfer, pipelined"), row("transfer, 50 unpipelined clients").clients(50, 1)]
}
