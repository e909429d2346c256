//! How a user's denied request is worded and recorded.

use crate::clients::Session;
use crate::clients::users::{Context, Denial, Reason, Refusal};
use crate::commands::{Args, CommandError, EveryKey, Spec};
use crate::resp::Protocol;

/// A request that the user's rules do not permit.
#[derive(Clone, Copy)]
pub struct Denied<'a> {
    pub denial: Denial,
    pub spec: &'a Spec,
    pub args: Args<'a>,
}

impl Denied<'_> {
    /// The reason, and the command, key or channel at fault.
    fn object(&self) -> (Reason, &[u8]) {
        match self.denial {
            Denial::Command | Denial::EveryKey(_) => (Reason::Command, self.spec.name.as_bytes()),
            Denial::Key(at) => (Reason::Key, self.args.0[at]),
            Denial::Channel(at) => (Reason::Channel, self.args.0[at]),
        }
    }

    /// Names what is at fault, for ACL DRYRUN.
    pub fn explain(&self, user: &[u8]) -> Vec<u8> {
        let (reason, object) = self.object();
        let verb = if reason == Reason::Command { "run" } else { "access" };
        let middle = format!(" has no permissions to {verb} the '");
        let end = format!("' {}{}", reason.name(), self.missing_right());
        [b"User ", user, middle.as_bytes(), object, end.as_bytes()].concat()
    }

    /// The cause, for a command that the user's command rules do allow.
    fn missing_right(&self) -> String {
        const BOTH: &str = ": it needs the right to read and write every key (~*)";
        match self.denial {
            Denial::EveryKey(EveryKey::Write) => {
                ": it needs the right to write every key (%W~*)".into()
            }
            Denial::EveryKey(EveryKey::ReadAndWrite) => BOTH.into(),
            Denial::EveryKey(EveryKey::UnlessNamed) => {
                format!("{BOTH}, or the rule +{}", self.spec.name)
            }
            _ => String::new(),
        }
    }

    /// Names no key or channel, since a script may have made the name from data.
    pub fn summary(&self, user: &[u8]) -> Vec<u8> {
        match self.denial {
            Denial::Command | Denial::EveryKey(_) => self.explain(user),
            Denial::Key(_) => b"No permissions to access a key".into(),
            Denial::Channel(_) => b"No permissions to access a channel".into(),
        }
    }

    /// For a command that was permitted when it was queued.
    pub fn since_queued(&self) -> CommandError {
        let what = match self.denial {
            Denial::Command | Denial::EveryKey(_) => "execute the command or subcommand",
            Denial::Key(_) => "touch the specified keys",
            Denial::Channel(_) => "access one of the channels used as arguments",
        };
        CommandError::new(format!(
            "NOPERM ACLs rules changed between the moment the transaction was accumulated and the EXEC call. This command is no longer allowed for the following reason: no permission to {what}{}",
            self.missing_right()
        ))
    }

    pub fn record(&self, context: Context, session: &Session) {
        let (reason, object) = self.object();
        record(Refusal::new(reason, context, object, &session.login.user().name), session);
    }
}

/// Records a failed login in ACL LOG and in the server's log. `command` is AUTH or HELLO.
pub fn record_failed_login(command: &[u8], user: &[u8], session: &Session, protocol: Protocol) {
    let (client, now) = (&session.client, session.client.now());
    session.update_profile(protocol, now);
    record(Refusal::new(Reason::Auth, Context::TopLevel, command, user), session);
    client.users.log_failed_login(user, &client.endpoints.remote, Some(client.id), now);
}

/// For `tls-auth-clients-user`. A client whose certificate names no enabled user stays as it was.
pub fn log_in_by_certificate(session: &mut Session, common_name: &[u8]) {
    match session.client.users.get(common_name).filter(|user| user.rules().is_enabled()) {
        Some(user) => {
            session.act_as(user);
            session.is_authenticated = true;
        }
        None => record(Refusal::new(Reason::TlsCert, Context::TopLevel, b"", common_name), session),
    }
}

fn record(refusal: Refusal, session: &Session) {
    let now = session.client.now();
    let client_info = session.client.describe(now);
    session.client.users.log.lock().add(refusal, client_info, now);
}
