//! The commands of Redis Sentinel that client libraries use. None of them changes anything.

use std::collections::BTreeSet;

use crate::commands::{Args, CommandError, CommandResult};
use crate::config::PasswordHash;
use crate::executor::{REDIS_VERSION, Shared};
use crate::group::{Address, Group, MemberId, MemberStatus};
use crate::resp::{Protocol, Reply, glob};

const SWITCH_CHANNEL: &[u8] = b"+switch-master";
const MAX_SUBSCRIPTIONS: usize = 256;
const NO_SUCH_PRIMARY: CommandError = CommandError::Fixed("ERR No such master with that name");
const NO_AUTH: CommandError = CommandError::Fixed("NOAUTH Authentication required.");

/// One connection to the Sentinel port.
pub struct Asker<'a> {
    pub id: i64,
    pub address: String,
    pub shared: &'a Shared,
    pub group: &'a Group,
    pub is_authenticated: bool,
    pub has_quit: bool,
    pub channels: BTreeSet<Vec<u8>>,
    pub patterns: BTreeSet<Vec<u8>>,
}

/// The group as this member sees it.
struct View {
    name: String,
    own_id: MemberId,
    epoch: u64,
    /// `None` while this member is not in touch with one.
    primary: Option<Address>,
    members: Vec<MemberStatus>,
}

type Fields = Vec<(&'static str, String)>;

impl Asker<'_> {
    pub fn answer(&mut self, args: Args<'_>, reply: &mut Reply) {
        if let Some(Err(error)) = (!args.is_empty()).then(|| self.run(args, reply)) {
            reply.error(error.text());
        }
    }

    pub fn publish_switch(&self, old: &Address, new: &Address, reply: &mut Reply) {
        let text =
            format!("{} {} {} {} {}", self.view().name, old.host, old.port, new.host, new.port);
        let mut push = |words: &[&[u8]]| {
            reply.push(words.len());
            words.iter().for_each(|word| reply.bulk(word));
        };
        if self.channels.contains(SWITCH_CHANNEL) {
            push(&[b"message", SWITCH_CHANNEL, text.as_bytes()]);
        }
        for pattern in self.patterns.iter().filter(|pattern| glob::matches(pattern, SWITCH_CHANNEL))
        {
            push(&[b"pmessage", pattern, SWITCH_CHANNEL, text.as_bytes()]);
        }
    }

    fn run(&mut self, args: Args<'_>, reply: &mut Reply) -> CommandResult {
        let is_subscribed = self.channels.len() + self.patterns.len() > 0;
        match (&args.keyword(0)[..], args.len()) {
            (b"AUTH", 2) => self.log_in(b"default", args[1]).map(|()| reply.ok())?,
            (b"AUTH", 3) => self.log_in(args[1], args[2]).map(|()| reply.ok())?,
            (b"HELLO", _) => self.hello(args, reply)?,
            (b"QUIT", _) => {
                self.has_quit = true;
                reply.ok();
            }
            _ if !self.is_authenticated => return Err(NO_AUTH),
            (b"PING", 1 | 2) if is_subscribed && !reply.is_resp3() => {
                reply.array(2);
                reply.bulk("pong");
                reply.bulk(args.get(1).copied().unwrap_or_default());
            }
            (b"PING", 1) => reply.status("PONG"),
            (b"PING", 2) => reply.bulk(args[1]),
            (b"CLIENT", 2) if args.is(1, "ID") => reply.int(self.id),
            (b"CLIENT", 3 | 4) if args.is(1, "SETNAME") || args.is(1, "SETINFO") => reply.ok(),
            (b"SUBSCRIBE" | b"PSUBSCRIBE", 2..) | (b"UNSUBSCRIBE" | b"PUNSUBSCRIBE", _) => {
                self.change_subscriptions(args, reply)?;
            }
            (b"ROLE", 1) => {
                reply.array(2);
                reply.bulk("sentinel");
                reply.array(1);
                reply.bulk(self.view().name);
            }
            (b"INFO", _) => reply.verbatim(b"txt", self.view().info().as_bytes()),
            (b"SENTINEL", 2..) => self.view().answer(args, reply)?,
            _ => {
                let name = args[0].escape_ascii();
                return Err(CommandError::new(format!(
                    "ERR unknown command '{name}', or wrong arguments: this port only tells where the primary is"
                )));
            }
        }
        Ok(())
    }

    fn log_in(&mut self, user: &[u8], given: &[u8]) -> CommandResult {
        let password = self.shared.config.read().sentinel_password;
        if user != b"default" || password.is_some_and(|hash| hash != PasswordHash::of(given)) {
            let now = self.shared.clock.now_millis();
            self.shared.clients.users.log_failed_login(user, &self.address, None, now);
            return Err(CommandError::Fixed(
                "WRONGPASS invalid username-password pair or user is disabled.",
            ));
        }
        self.is_authenticated = true;
        Ok(())
    }

    fn hello(&mut self, args: Args<'_>, reply: &mut Reply) -> CommandResult {
        let protocol = match args.get(1).copied() {
            None => reply.protocol(),
            Some(b"2") => Protocol::Resp2,
            Some(b"3") => Protocol::Resp3,
            Some(_) => return Err(CommandError::Fixed("NOPROTO unsupported protocol version")),
        };
        if let Some(at) = (2..args.len().saturating_sub(2)).find(|at| args.is(*at, "AUTH")) {
            self.log_in(args[at + 1], args[at + 2])?;
        }
        self.is_authenticated.then_some(()).ok_or(NO_AUTH)?;
        reply.set_protocol(protocol);
        reply.map(6);
        ["server", "redis", "version", REDIS_VERSION, "proto"]
            .iter()
            .for_each(|word| reply.bulk(word));
        reply.int(2 + i64::from(reply.is_resp3()));
        reply.bulk("id");
        reply.int(self.id);
        ["mode", "sentinel", "modules"].iter().for_each(|word| reply.bulk(word));
        reply.array(0);
        Ok(())
    }

    fn change_subscriptions(&mut self, args: Args<'_>, reply: &mut Reply) -> CommandResult {
        let verb = args[0].to_ascii_lowercase();
        let adds = matches!(&verb[..], b"subscribe" | b"psubscribe");
        let (set, others) = match verb[0] {
            b'p' => (&mut self.patterns, self.channels.len()),
            _ => (&mut self.channels, self.patterns.len()),
        };
        if adds && set.len() + args.len() > MAX_SUBSCRIPTIONS {
            return Err(CommandError::Fixed("ERR too many subscriptions"));
        }
        let names: Vec<_> = match args.len() {
            1 if set.is_empty() => vec![None],
            1 => set.iter().cloned().map(Some).collect(),
            _ => args[1..].iter().map(|name| Some(name.to_vec())).collect(),
        };
        for name in names {
            name.iter()
                .for_each(|it| _ = if adds { set.insert(it.clone()) } else { set.remove(it) });
            reply.push(3);
            reply.bulk(&verb);
            reply.bulk_or_null(name);
            reply.count(set.len() + others);
        }
        Ok(())
    }

    fn view(&self) -> View {
        let primary = self.group.duty().borrow().advertised.clone();
        self.group.inspect(|node| View {
            name: node.name().into(),
            own_id: node.id(),
            epoch: node.epoch(),
            primary,
            members: node.status().members,
        })
    }
}

impl View {
    fn answer(&self, args: Args<'_>, reply: &mut Reply) -> CommandResult {
        let is_ours = args.get(2).is_some_and(|name| *name == self.name.as_bytes());
        let list = |reply: &mut Reply, items: Vec<Fields>| {
            reply.array(items.len());
            items.iter().for_each(|fields| write_fields(fields, reply));
        };
        match (&args[1].to_ascii_uppercase()[..], args.len()) {
            (b"GET-MASTER-ADDR-BY-NAME", 3) => match self.primary.as_ref().filter(|_| is_ours) {
                Some(primary) => {
                    reply.array(2);
                    reply.bulk(&primary.host);
                    reply.bulk_int(primary.port.into());
                }
                None => reply.null_array(),
            },
            (b"MASTERS", 2) => list(reply, self.primary_fields().into_iter().collect()),
            (b"MYID", 2) => reply.bulk(format!("{:040x}", self.own_id)),
            (b"MASTER" | b"REPLICAS" | b"SLAVES" | b"SENTINELS", 3) if !is_ours => {
                return Err(NO_SUCH_PRIMARY);
            }
            (b"MASTER", 3) => write_fields(&self.primary_fields().ok_or(NO_SUCH_PRIMARY)?, reply),
            (b"REPLICAS" | b"SLAVES", 3) => {
                list(reply, self.replicas().map(|member| self.replica_fields(member)).collect());
            }
            (b"SENTINELS", 3) => {
                let fields = |it: &MemberStatus| {
                    fields(it, it.address.sentinel_port, "sentinel", it.is_online)
                };
                list(reply, self.other_sentinels().map(fields).collect());
            }
            _ => {
                return Err(CommandError::Fixed(
                    "ERR unknown subcommand or wrong arguments: this port only tells where the primary is. \
                     To switch, send FAILOVER to the primary.",
                ));
            }
        }
        Ok(())
    }

    fn replicas(&self) -> impl Iterator<Item = &MemberStatus> {
        self.members.iter().filter(|member| !member.is_primary)
    }

    fn other_sentinels(&self) -> impl Iterator<Item = &MemberStatus> {
        self.members.iter().filter(|it| it.id != self.own_id && it.address.sentinel_port > 0)
    }

    fn primary_fields(&self) -> Option<Fields> {
        let member = self.members.iter().find(|member| member.is_primary)?;
        let mut fields = fields(member, member.address.port, "master", self.primary.is_some());
        fields[0].1.clone_from(&self.name);
        fields.extend([
            ("role-reported", "master".into()),
            ("config-epoch", self.epoch.to_string()),
            ("num-slaves", self.replicas().count().to_string()),
            ("num-other-sentinels", self.other_sentinels().count().to_string()),
            ("quorum", "1".into()),
        ]);
        Some(fields)
    }

    fn replica_fields(&self, member: &MemberStatus) -> Fields {
        let is_up = member.is_online && member.lag.is_some();
        let mut fields = fields(member, member.address.port, "slave", is_up);
        let primary = self.primary.clone().unwrap_or_default();
        fields.extend([
            ("role-reported", "slave".into()),
            ("master-link-status", if is_up { "ok" } else { "err" }.into()),
            ("master-host", primary.host),
            ("master-port", primary.port.to_string()),
        ]);
        fields
    }

    fn info(&self) -> String {
        let (name, address) = (&self.name, self.primary.clone().unwrap_or_default());
        let status = if self.primary.is_some() { "ok" } else { "sdown" };
        let (replicas, sentinels) = (self.replicas().count(), self.other_sentinels().count() + 1);
        format!(
            "# Server\r\nredis_version:{REDIS_VERSION}\r\nredis_mode:sentinel\r\n\r\n# Sentinel\r\nsentinel_masters:1\r\n\
             master0:name={name},status={status},address={address},slaves={replicas},sentinels={sentinels}\r\n"
        )
    }
}

fn fields(member: &MemberStatus, port: u16, role: &str, is_up: bool) -> Fields {
    let host = &member.address.host;
    vec![
        ("name", format!("{host}:{port}")),
        ("ip", host.clone()),
        ("port", port.to_string()),
        ("runid", format!("{:040x}", member.id)),
        ("flags", if is_up { role.into() } else { format!("s_down,{role},disconnected") }),
    ]
}

fn write_fields(fields: &Fields, reply: &mut Reply) {
    reply.map(fields.len());
    for (name, value) in fields {
        reply.bulk(name);
        reply.bulk(value);
    }
}
