//! One row of throughput: data, a request, and how the clients send it.

use std::time::Duration;

use hdrhistogram::Histogram;

use crate::contender::{Contender, IN_MEMORY};
use crate::etcd::Etcd;
use crate::listeners::Listener;
use crate::load::{Load, Trips, send_all};
use crate::prompter::while_prompting;
use crate::report::Report;
use crate::support::{Expect, wait_until};
use crate::template::{self, Batch, Renderer};
use crate::{Options, interleave, secured};

/// A pool of requests is at most this large, and is then sent round again.
const POOL_REQUESTS: usize = 128 * 1024;
const POOL_BYTES: usize = 64 << 20;

#[derive(Clone)]
pub struct Work {
    pub section: &'static str,
    pub name: String,
    /// A template; `|` waits for the replies so far. `SHA` and `BODY` stand for one of `scripts`.
    pub request: String,
    pub scripts: Vec<String>,
    /// Templates, each with how often it is sent.
    pub data: Vec<(usize, String)>,
    pub connections: usize,
    pub depth: usize,
    pub flags: &'static [&'static str],
    /// The command of one more connection, which drops all that it is sent.
    pub listener: Option<&'static str>,
    /// The clients track what they read, and the listener gets their invalidations.
    pub tracks_reads: bool,
    pub has_replica: bool,
    /// Each write is synced on two servers before it counts: tidelock runs as a group, and the
    /// others get a replica, one `WAITAOF 1 1 0` at the end of each pipeline, and a prompter.
    pub has_two_copies: bool,
    /// The load comes over TLS, with a client certificate, as a restricted ACL user.
    pub is_secured: bool,
    /// Its scripts raise errors.
    pub fails: bool,
}

impl Work {
    /// In memory, with 32 connections at depth 32.
    pub fn new(section: &'static str, name: &str, request: &str) -> Self {
        let (name, request) = (name.into(), request.into());
        Self {
            section,
            name,
            request,
            scripts: Vec::new(),
            data: Vec::new(),
            connections: 32,
            depth: 32,
            flags: IN_MEMORY,
            listener: None,
            tracks_reads: false,
            has_replica: false,
            has_two_copies: false,
            is_secured: false,
            fails: false,
        }
    }

    pub fn script(mut self, body: &str) -> Self {
        self.scripts.push(body.into());
        self
    }

    pub fn data(mut self, count: usize, template: &str) -> Self {
        self.data.push((count, template.into()));
        self
    }

    pub fn clients(self, connections: usize, depth: usize) -> Self {
        Self { connections, depth, ..self }
    }

    pub fn named(&self, section: &'static str, name: &str) -> Self {
        Self { section, name: name.into(), ..self.clone() }
    }

    pub fn measure(&self, options: &Options, report: &mut Report) {
        if !options.wants(self.section, &self.name) {
            return;
        }
        let mut contenders = match self.is_secured {
            true => options.names().map(|name| secured::start(name, self.flags)).collect(),
            false => options.contenders(self.flags),
        };
        let etcd = self.has_two_copies.then(Etcd::start);
        let _member = etcd.as_ref().map(|etcd| form_group(etcd, &mut contenders[0]));
        let _replicas: Vec<_> = contenders
            .iter()
            .filter(|it| self.has_replica || self.waits_for_copies(it))
            .map(|primary| self.replica_of(primary))
            .collect();
        fill(&contenders, &self.data);
        let (rates, tails) = self.race(options, &contenders, options.rounds, options.turn());
        report.rates(self.section, &self.name, &rates, Some(&tails));
    }

    /// For each server: its requests a second in each round, and its p99.9 in microseconds.
    pub fn race(
        &self,
        options: &Options,
        contenders: &[Contender],
        rounds: usize,
        turn: Duration,
    ) -> (Vec<Vec<f64>>, Vec<f64>) {
        let prepare = |contender: &Contender| {
            let mut pool = self.pool();
            for trips in pool.iter_mut().filter(|_| self.waits_for_copies(contender)) {
                trips.last_mut().unwrap().push(&["WAITAOF", "1", "1", "0"]);
            }
            let mut client = contender.server.connect();
            for body in &self.scripts {
                let load: &[&str] = if body.starts_with("#!lua name") {
                    &["FUNCTION", "LOAD", "REPLACE"]
                } else {
                    &["SCRIPT", "LOAD"]
                };
                client.call(&[load, &[body]].concat()).text();
            }
            let mut load = match self.is_secured {
                true => secured::connect(contender, self.connections),
                false => Load::connect(contender.server.address, self.connections),
            };
            load.expect_errors(self.fails);
            let listener = self.listener.map(|it| Listener::start(contender.server.address, it));
            if let Some(listener) = listener.as_ref().filter(|_| self.tracks_reads) {
                load.streams().for_each(|stream| listener.track(stream));
            }
            let prompted = self.waits_for_copies(contender).then_some(contender.server.address);
            while_prompting(prompted, || load.run_for(&pool, turn.min(options.turn())));
            (load, pool, prompted, listener)
        };
        let mut loads: Vec<_> = contenders.iter().map(prepare).collect();
        let outcomes = interleave(rounds, &mut loads, |(load, pool, prompted, _)| {
            while_prompting(*prompted, || load.run_for(pool, turn))
        });
        let rates = outcomes
            .iter()
            .map(|rounds| rounds.iter().map(|round| round.rate * self.depth as f64).collect());
        let tails = outcomes.iter().map(|rounds| {
            rounds
                .iter()
                .map(|round| round.latency.clone())
                .sum::<Histogram<u64>>()
                .value_at_quantile(0.999) as f64
        });
        (rates.collect(), tails.collect())
    }

    fn waits_for_copies(&self, contender: &Contender) -> bool {
        self.has_two_copies && contender.name != crate::contender::NAMES[0]
    }

    fn pool(&self) -> Vec<Trips> {
        let shas = self
            .scripts
            .iter()
            .map(|body| sha1_smol::Sha1::from(body).digest().to_string().into())
            .collect();
        let bodies = self.scripts.iter().map(|body| body.clone().into()).collect();
        let mut renderer = Renderer::new(vec![("SHA".into(), shas), ("BODY".into(), bodies)]);
        let templates: Vec<&str> = self.request.split('|').collect();
        let (mut pool, mut bytes) = (Vec::new(), 0);
        while pool.len() * self.depth < POOL_REQUESTS && bytes < POOL_BYTES {
            let mut trips = vec![Batch::default(); templates.len()];
            for _ in 0..self.depth {
                templates
                    .iter()
                    .zip(&mut trips)
                    .for_each(|(template, batch)| renderer.render(template, batch));
                renderer.next_request();
            }
            bytes += trips.iter().map(|batch| batch.bytes.len()).sum::<usize>();
            pool.push(trips);
        }
        pool
    }

    fn replica_of(&self, primary: &Contender) -> Contender {
        let replica = Contender::start(primary.name, self.flags);
        if primary.name != crate::contender::NAMES[0] {
            primary.server.connect().run("CONFIG SET repl-diskless-sync-delay 0").assert_ok();
        }
        let mut client = replica.server.connect();
        client.run(&format!("REPLICAOF 127.0.0.1 {}", primary.server.address.port())).assert_ok();
        wait_until("the replica follows", || client.info("master_link_status") == "up");
        replica
    }
}

/// Puts the primary of a group of two in place of `tidelock`, and gives the other member.
fn form_group(etcd: &Etcd, tidelock: &mut Contender) -> Contender {
    let flags = ["--group", "bench", "--etcd", &etcd.url, "--group-timeout", "60000"];
    *tidelock = Contender::start(tidelock.name, &flags);
    let mut client = tidelock.server.connect();
    wait_until("it has founded the group", || client.info("group_role") == "primary");
    let member = Contender::start(tidelock.name, &flags);
    wait_until("the other has joined", || client.info("group_writes") == "accepted");
    member
}

pub fn fill(contenders: &[Contender], data: &[(usize, impl AsRef<str>)]) {
    for (count, template) in data {
        let batches = template::repeated(*count, template.as_ref());
        contenders.iter().for_each(|contender| send_all(contender.server.address, &batches));
    }
}
