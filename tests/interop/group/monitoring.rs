//! The metrics ports of a group's members, which between them show nearly every metric.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use super::cluster::{Cluster, eventually};
use crate::monitoring::assert_promtool_accepts;
use crate::support::free_address;
use crate::support::metrics::MetricsPort;

/// The names in the manual's table, without their labels.
fn documented_names() -> BTreeSet<String> {
    let manual = include_str!("../../../docs/monitoring.md");
    let (_, table) = manual.split_once("| About | Name | Meaning |").unwrap();
    let rows = table.lines().skip(2).take_while(|line| line.starts_with('|'));
    let names = rows.flat_map(|row| row.split('|').nth(2).unwrap().split('`').skip(1).step_by(2));
    names.map(|name| format!("tidelock_{}", name.split('{').next().unwrap())).collect()
}

#[test]
fn only_a_primary_with_enough_copies_is_ready_and_the_manual_lists_every_metric() {
    let mut cluster = Cluster::prepare(2, &["--group-timeout", "600000"]);
    let ports = [0, 1].map(|at| {
        let (member, port) = (&mut cluster.members[at], free_address().port());
        member.flags.push(format!("--metrics-port={port}"));
        MetricsPort(SocketAddr::new(member.address.ip(), port))
    });
    (0..2).for_each(|at| cluster.run(at));
    cluster.on_primary("EVAL \"return redis.call('SET', 'k', 1)\" 0");
    let primary = cluster.until_in_sync(2);
    let replica = 1 - primary;
    eventually("it is ready", || (ports[primary].readiness() == "ready").then_some(()));
    assert_eq!(ports[replica].readiness(), "READONLY");
    let metrics = ports[primary].scrape();
    let in_sync = format!("member_in_sync{{member=\"{}\"}}", cluster.members[replica].public);
    for (name, value) in [("primary", 1.0), ("in_sync_members", 2.0), (&in_sync, 1.0)] {
        assert_eq!(metrics[&format!("tidelock_group_{name}")], value, "{name}");
    }

    let pages = ports.map(|port| port.get_current("/metrics").1);
    pages.iter().for_each(|page| assert_promtool_accepts(page));
    let families = pages.iter().flat_map(|page| page.split("# TYPE ").skip(1));
    let shown = BTreeSet::from_iter(families.map(|it| it.split(' ').next().unwrap().to_owned()));
    let documented = documented_names();
    let differences = Vec::from_iter(documented.symmetric_difference(&shown));
    assert_eq!(differences, ["tidelock_tls_cert_expires_in_seconds"]);

    cluster.kill(replica);
    cluster.until_reply(primary, "CONFIG SET group-timeout 1000", "OK");
    eventually("it lacks a copy", || (ports[primary].readiness() == "NOREPLICAS").then_some(()));
    assert_eq!(ports[primary].scrape()["tidelock_group_writes_accepted"], 0.0);
}
