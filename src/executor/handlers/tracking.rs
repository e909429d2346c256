//! CLIENT TRACKING, CACHING, GETREDIR and TRACKINGINFO.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::client::OWN;
use crate::clients::TrackingMode::{Broadcast, OptIn, OptOut, Reads};
use crate::clients::{Client, Registry, TrackingMode, TrackingOptions};
use crate::commands::{Acl, Args, CommandError, CommandError::Fixed, CommandResult};
use crate::executor::unit::{Handler, Row, Unit};
use crate::resp::Reply;

const MAX_PREFIXES: usize = 1024;
const MAX_PREFIX_BYTES: usize = 4096;

#[rustfmt::skip]
pub const COMMANDS: &[Row] = &[
    Row::new("client|tracking", Handler::Server(tracking)).arity(-3).flags(OWN).acl(Acl::CONNECTION)
        .doc("(ON|OFF) [REDIRECT id] [(PREFIX prefix)...] [BCAST] [OPTIN] [OPTOUT] [NOLOOP]", "Asks to be told when keys that the client caches have changed."),
    Row::new("client|caching", Handler::Server(caching)).arity(3).flags(OWN).acl(Acl::CONNECTION)
        .doc("YES|NO", "Says whether to track the keys of the next command, under OPTIN or OPTOUT."),
    Row::new("client|getredir", Handler::Server(getredir)).arity(2).flags(OWN).acl(Acl::CONNECTION)
        .doc("", "Gives the id of the client that gets this one's invalidations: 0 for itself, -1 for none."),
    Row::new("client|trackinginfo", Handler::Server(trackinginfo)).arity(2).flags(OWN).acl(Acl::CONNECTION)
        .doc("", "Describes the connection's tracking."),
];

/// The options of CLIENT TRACKING as they were given.
#[derive(Default)]
struct Request<'a> {
    target: Option<Arc<Client>>,
    prefixes: Vec<&'a [u8]>,
    broadcasts: bool,
    opts_in: bool,
    opts_out: bool,
    no_loop: bool,
}

impl<'a> Request<'a> {
    fn parse(args: Args<'a>, clients: &Registry) -> CommandResult<Self> {
        let (mut request, mut options) = (Self::default(), args.options(3));
        while let Some(word) = options.keyword() {
            match &word[..] {
                b"REDIRECT" if request.target.is_some() && !options.rest().is_empty() => {
                    return Err(Fixed("ERR A client can only redirect to a single other client"));
                }
                b"REDIRECT" => {
                    const MISSING: &str = "ERR The client ID you want redirect to does not exist";
                    let id = options.int()? as u64;
                    request.target = Some(clients.by_id().get(&id).ok_or(Fixed(MISSING))?.clone());
                }
                b"PREFIX" => request.prefixes.push(options.value()?),
                b"BCAST" => request.broadcasts = true,
                b"OPTIN" => request.opts_in = true,
                b"OPTOUT" => request.opts_out = true,
                b"NOLOOP" => request.no_loop = true,
                _ => return Err(CommandError::SYNTAX),
            }
        }
        Ok(request)
    }

    /// `old` is the mode that is in force.
    fn mode(&self, old: Option<TrackingMode>) -> CommandResult<TrackingMode> {
        let cannot_switch = |what| {
            Err(CommandError::new(format!(
                "ERR You can't switch {what} before disabling tracking for this client, and then re-enabling it with a different mode."
            )))
        };
        if !self.broadcasts && !self.prefixes.is_empty() {
            return Err(Fixed("ERR PREFIX option requires BCAST mode to be enabled"));
        }
        if old.is_some_and(|old| (old == Broadcast) != self.broadcasts) {
            return cannot_switch("BCAST mode on/off");
        }
        let mode = match (self.broadcasts, self.opts_in, self.opts_out) {
            (true, false, false) => Broadcast,
            (true, ..) => return Err(Fixed("ERR OPTIN and OPTOUT are not compatible with BCAST")),
            (false, true, true) => {
                return Err(Fixed("ERR You can't specify both OPTIN mode and OPTOUT mode"));
            }
            (false, true, false) => OptIn,
            (false, false, true) => OptOut,
            (false, false, false) => Reads,
        };
        match (old, mode) {
            (Some(OptIn), OptOut) | (Some(OptOut), OptIn) => cannot_switch("OPTIN/OPTOUT mode"),
            _ => Ok(mode),
        }
    }

    /// Adds its prefixes to the client's `known` ones.
    fn add_prefixes(&self, known: &mut BTreeSet<Box<[u8]>>) -> CommandResult {
        if known.len() + self.prefixes.len() > MAX_PREFIXES
            || self.prefixes.iter().any(|prefix| prefix.len() > MAX_PREFIX_BYTES)
        {
            return Err(CommandError::new(format!(
                "ERR a connection can track at most {MAX_PREFIXES} prefixes, of at most {MAX_PREFIX_BYTES} bytes each"
            )));
        }
        for (at, &prefix) in self.prefixes.iter().enumerate() {
            let existing = known.iter().map(|other| ("an existing", &other[..]));
            let provided = self.prefixes[at + 1..].iter().map(|&other| ("another provided", other));
            let overlaps = |other: &[u8]| other.starts_with(prefix) || prefix.starts_with(other);
            if let Some((which, other)) =
                existing.chain(provided).find(|(_, other)| overlaps(other))
            {
                let middle = format!("' overlaps with {which} prefix '");
                let end = b"'. Prefixes for a single client must not overlap.";
                return Err(CommandError::join(&[
                    b"ERR Prefix '",
                    prefix,
                    middle.as_bytes(),
                    other,
                    end,
                ]));
            }
        }
        known.extend(self.prefixes.iter().map(|&prefix| prefix.into()));
        if self.broadcasts && self.prefixes.is_empty() {
            known.insert(Box::default());
        }
        Ok(())
    }
}

fn tracking(unit: &mut Unit<'_>, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let (request, session) =
        (Request::parse(args, &unit.state.shared.clients)?, &mut *unit.session);
    let tracking = &mut unit.state.clients.tracking;
    if args.is(2, "ON") {
        let old = session.tracking.as_deref();
        let mode = request.mode(old.map(|old| old.mode))?;
        let mut prefixes = old.map(|old| old.prefixes.clone()).unwrap_or_default();
        request.add_prefixes(&mut prefixes)?;
        let redirect = request.target.as_ref().map(|target| target.id);
        request.target.into_iter().for_each(|target| tracking.add_redirect_target(target));
        let options = TrackingOptions { mode, no_loop: request.no_loop, redirect, prefixes };
        session.set_tracking(Some(options.into()), tracking);
    } else if args.is(2, "OFF") {
        session.set_tracking(None, tracking);
    } else {
        return Err(CommandError::SYNTAX);
    }
    reply.ok();
    Ok(())
}

fn caching(unit: &mut Unit<'_>, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let options = unit.session.tracking.as_ref().ok_or(Fixed(
        "ERR CLIENT CACHING can be called only when the client is in tracking mode with OPTIN or OPTOUT mode enabled",
    ))?;
    match (&args.keyword(2)[..], options.mode) {
        (b"YES", OptIn) | (b"NO", OptOut) => {}
        (b"YES", _) => {
            return Err(Fixed(
                "ERR CLIENT CACHING YES is only valid when tracking is enabled in OPTIN mode.",
            ));
        }
        (b"NO", _) => {
            return Err(Fixed(
                "ERR CLIENT CACHING NO is only valid when tracking is enabled in OPTOUT mode.",
            ));
        }
        _ => return Err(CommandError::SYNTAX),
    }
    unit.session.has_sent_caching = true;
    reply.ok();
    Ok(())
}

fn getredir(unit: &mut Unit<'_>, _: Args<'_>, reply: &mut Reply) -> CommandResult {
    reply.int(unit.session.client.profile.lock().redirect());
    Ok(())
}

fn trackinginfo(unit: &mut Unit<'_>, _: Args<'_>, reply: &mut Reply) -> CommandResult {
    let (options, profile) = (unit.session.tracking.as_deref(), unit.session.client.profile.lock());
    let (mode, has_sent_caching) = (options.map(|it| it.mode), unit.session.has_sent_caching);
    let flags = [
        ("on", mode.is_some()),
        ("off", mode.is_none()),
        ("bcast", mode == Some(Broadcast)),
        ("optin", mode == Some(OptIn)),
        ("caching-yes", mode == Some(OptIn) && has_sent_caching),
        ("optout", mode == Some(OptOut)),
        ("caching-no", mode == Some(OptOut) && has_sent_caching),
        ("noloop", options.is_some_and(|it| it.no_loop)),
        ("broken_redirect", profile.has_broken_redirect),
    ];
    let flags = flags.iter().filter(|(_, is_set)| *is_set);
    reply.map(3);
    reply.bulk("flags");
    reply.set(flags.clone().count());
    flags.for_each(|(name, _)| reply.bulk(name));
    reply.bulk("redirect");
    reply.int(profile.redirect());
    reply.bulk("prefixes");
    reply.bulks(Vec::from_iter(options.iter().flat_map(|it| &it.prefixes)));
    Ok(())
}
