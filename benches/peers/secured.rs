//! Servers and loads with TLS 1.3, client certificates and a restricted ACL user.

use crate::contender::Contender;
use crate::load::Load;
use crate::peer::free_address;
use crate::support::Expect;
use crate::support::certificates::{Certificates, as_strs};
use crate::template::Batch;

const USER: &str =
    "--user shop on >password ~stock:* ~account:* ~bucket:* ~queue:* +@all -@dangerous";

thread_local! {
    static FILES: Certificates = Certificates::new();
}

pub fn start(name: &'static str, flags: &[&str]) -> Contender {
    let secure = FILES.with(|files| files.server_flags(free_address().port(), USER));
    Contender::start(name, &[flags, &as_strs(&secure)].concat())
}

pub fn connect(contender: &Contender, connections: usize) -> Load {
    let mut address = contender.server.address;
    let setting = contender.server.connect().run("CONFIG GET tls-port");
    address.set_port(setting.items().unwrap()[1].text().parse().unwrap());
    let tls = FILES.with(|files| files.options("client").load().unwrap());
    let mut load = Load::connect_with(address, connections, Some(tls));
    let mut login = Batch::default();
    login.push(&["AUTH", "shop", "password"]);
    // Each connection takes one of the pool before any takes a second.
    load.run_through(&vec![vec![login]; connections]);
    load
}
