//! Random ACL rules and requests, judged here and by a real Redis.

use tidelock::executor::table::table;

use crate::peer::PeerServer;
use crate::support::{Expect, TestServer, show};

const RULES: &str = "+@all -@all +@read -@read +@write -@write +@fast -@slow +@admin -@dangerous \
    +@pubsub +@connection +@scripting -@keyspace +get -get +set -set +config -config +config|get \
    -config|set -client +client|id +command -command|count +select|0 +select -select ~a* %R~b* \
    %W~b* %R~c %W~[cd] ~* resetkeys &a* &b allchannels resetchannels clearselectors";
const REQUESTS: &str = "get a,get b,get d,set b 1,set c 1 get,set d 1,incr b,incr c,mget a b d,\
    copy b d,rename c a,strlen d,config get a,config set a b,client id,client list,command,\
    command count,select 0,select 1,ping,auth a,publish a1 x,publish c x,psubscribe a*,\
    psubscribe b*,subscribe b a c,eval x 2 a b,eval_ro x 1 c,blpop a b 0,flushall,keys *";

#[test]
fn random_rules_are_listed_and_judged_as_by_redis() {
    let (ours, redis) = (TestServer::start(&[]), PeerServer::start("redis", &[]));
    let (mut clients, mut random) =
        ([ours.connect(), redis.connect()], fastrand::Rng::with_seed(1));
    let rules = Vec::from_iter(RULES.split_whitespace());
    for _ in 0..300 {
        let mut pick = |most| {
            let count = random.usize(1..=most);
            Vec::from_iter((0..count).map(|_| rules[random.usize(..rules.len())])).join(" ")
        };
        let set = format!("ACL SETUSER u reset {} ({}) {}", pick(8), pick(5), pick(3));
        let dry_runs = REQUESTS.split(',').map(|request| format!("ACL DRYRUN u {request}"));
        for line in [set.clone(), "ACL LIST".into()].into_iter().chain(dry_runs) {
            let [ours, theirs] = clients.each_mut().map(|client| show(&client.run(&line)));
            if ours.contains("every key") {
                // Redis asks for no key here. tests/server/key_patterns.rs has our answers.
                assert!(line.ends_with("flushall"), "{line}: {ours}");
                assert_eq!(theirs, "OK", "{line}, after {set}");
            } else {
                assert_eq!(ours, theirs, "{line}, after {set}");
            }
        }
    }
}

#[test]
fn a_rule_may_name_any_command_of_redis() {
    let (ours, redis) = (TestServer::start(&[]), PeerServer::start("redis", &[]));
    let (mut client, names) = (ours.connect(), redis.connect().run("COMMAND LIST"));
    let names = names.items().unwrap().iter().map(|name| name.as_bytes().unwrap());
    assert!(names.len() > table().commands().len());
    for name in names {
        client.call(&[b"ACL", &b"SETUSER"[..], b"u", &[b"-", name].concat()]).assert_ok();
    }
}
