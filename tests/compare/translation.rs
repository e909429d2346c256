use crate::tool::{Outcome, quick, scenario};

#[track_caller]
fn assert_skips_watch(outcome: &Outcome, parts: &[&str]) {
    let rows = outcome.rows();
    assert!(rows.iter().any(|row| row["strategy"] == "script"));
    assert!(rows.iter().all(|row| row["strategy"] != "watch"), "{}", outcome.stderr);
    parts.iter().for_each(|part| outcome.assert_says(part));
}

#[test]
fn branching_on_a_writes_reply_is_named_even_if_the_branch_is_never_taken() {
    let script = "redis.call('SET', KEYS[2], 1)\nlocal n = redis.call('INCR', KEYS[1])\nif n == 1e15 then redis.call('DEL', KEYS[1]) end";
    assert_skips_watch(
        &quick(&scenario(script, ""), &[]),
        &["reply of INCR", "mine.lua:3: local n ="],
    );
}

#[test]
fn a_writes_reply_is_followed_through_helpers_and_pcall() {
    let script = "local function run(...) local reply = redis.pcall(...) return reply end\n\
        run('SET', KEYS[2], 1)\n\
        local replies = { run('INCR', KEYS[1]) }\n\
        pcall(function() run('SET', KEYS[2], replies[1] + 1) end)";
    assert_skips_watch(
        &quick(&scenario(script, ""), &[]),
        &["uses the reply of INCR", "mine.lua:2"],
    );
}

#[test]
fn reading_ones_own_write_names_both_lines() {
    let script = "redis.call('SET', KEYS[1], 1)\nredis.call('GET', KEYS[2])\nreturn redis.call('GET', KEYS[1])";
    let parts = ["reads its own write", "mine.lua:2: redis.call('SET'", "mine.lua:4: return"];
    assert_skips_watch(&quick(&scenario(script, ""), &[]), &parts);
}

#[test]
fn a_branch_that_the_trial_misses_takes_back_the_earlier_figures() {
    for rare in ["redis.call('GET', KEYS[1])", "redis.call('SET', KEYS[2], replies[1])"] {
        let script = format!(
            "local replies = {{ redis.call('INCR', KEYS[1]) }}\nif ARGV[1] == '4' then {rare} end"
        );
        let outcome = quick(&scenario(&script, ""), &["--clients", "1,2"]);
        assert_skips_watch(&outcome, &["mine.lua:2", "does not translate"]);
    }
}

#[test]
fn a_failed_write_that_would_stop_the_script_is_not_translated() {
    let script = "redis.call('SET', KEYS[1], 'x')\nredis.call('INCR', KEYS[1])\nredis.call('SET', KEYS[2], 1)";
    let outcome = quick(&scenario(script, "expected_errors = { 'not an integer' }"), &[]);
    assert_skips_watch(&outcome, &["INCR failed", "mine.lua:3"]);
}

#[test]
fn logic_that_reads_nothing_is_plain_multi_and_passes_real_replies_on() {
    let script =
        "redis.call('INCR', KEYS[2])\nreturn { redis.call('INCR', KEYS[1]), math.random(1e6) }";
    let fields = "tally = function(reply) count('sum', reply[1]) end,
        invariant = function(run) return run.counts.sum == run.completed * (run.completed + 1) / 2 end";
    let watch = quick(&scenario(script, fields), &[]).row("watch");
    assert_eq!((&watch["round_trips"], &watch["aborts"]), (&1.0.into(), &0.into()));
}

#[test]
fn a_request_that_only_reads_still_sees_a_consistent_view() {
    let script = "if ARGV[1] == '1' then redis.call('INCR', KEYS[1]) redis.call('INCR', KEYS[2]) return 0 end\n\
        return (redis.call('GET', KEYS[1]) or 0) - (redis.call('GET', KEYS[2]) or 0)";
    let fields = "tally = function(reply) count('torn', math.abs(reply)) end,
        invariant = function(run) return run.counts.torn == 0 end";
    let outcome = quick(&scenario(script, fields), &["--rtt", "300us", "--seconds", "0.3"]);
    assert_eq!(
        [&outcome.row("watch")["correct"], &outcome.row("unprotected")["correct"]],
        [true, false]
    );
}

#[test]
fn a_single_read_takes_one_round_trip_and_leaves_no_watch_behind() {
    let script = "if ARGV[2] % 2 == 0 then return redis.call('GET', KEYS[1]) end redis.call('INCR', KEYS[1])";
    let watch = quick(&scenario(script, ""), &[]).row("watch");
    assert_eq!((&watch["round_trips"], &watch["aborts"]), (&1.0.into(), &0.into()));
}

#[test]
fn the_client_side_has_the_servers_libraries() {
    let script = "local doc = cjson.decode(redis.call('GET', KEYS[1]) or '{\"n\":0}')\n\
        doc.n = doc.n + 1.5 redis.call('SET', KEYS[1], cjson.encode(doc)) return { doc.n, redis.sha1hex(''), true }";
    assert_eq!(quick(&scenario(script, ""), &[]).rows().len(), 3);
}
