//! tidelock and Redis side by side, for requests whose replies must be the same to the byte.

use fastrand::Rng;
use tidelock::resp::{Frame, words};

use crate::peer::PeerServer;
use crate::support::{Client, TestServer, setting, show};

pub struct Twins {
    /// tidelock's comes first.
    pub clients: [Client; 2],
    _servers: (TestServer, PeerServer),
}

impl Twins {
    pub fn start() -> Self {
        let servers = (TestServer::start(&[]), PeerServer::start("redis", &[]));
        Self { clients: [servers.0.connect(), servers.1.connect()], _servers: servers }
    }

    /// Random numbers for each round. A failing test shows the seeds up to the one that failed.
    pub fn rounds(count: u64) -> impl Iterator<Item = Rng> {
        let first = setting("TIDELOCK_SEED", 1);
        let seeds = first..first + setting("TIDELOCK_ROUNDS", count);
        seeds.inspect(|seed| print!("{seed} ")).map(Rng::with_seed)
    }

    #[track_caller]
    pub fn call(&mut self, args: &[impl AsRef<[u8]>]) -> Frame {
        self.clients.iter_mut().for_each(|client| client.send(args));
        let [ours, theirs] = self.clients.each_mut().map(Client::read);
        if ours != theirs {
            let request =
                Vec::from_iter(args.iter().map(|arg| words::quote(arg.as_ref()))).join(" ");
            let [ours, theirs] = [show(&ours), show(&theirs)];
            let same = ours.bytes().zip(theirs.bytes()).take_while(|(a, b)| a == b).count();
            let from = same.saturating_sub(60);
            let (ours, theirs) = (&ours[from..], &theirs[from..]);
            panic!("{request:.300}\nfrom {from}:\ntidelock: {ours:.200}\n   Redis: {theirs:.200}");
        }
        ours
    }

    #[track_caller]
    pub fn run(&mut self, line: &str) -> Frame {
        self.call(&words::split(line.as_bytes()).expect("balanced quotes"))
    }
}
