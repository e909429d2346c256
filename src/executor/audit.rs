//! Writes to the server's log who ran a command that an operator will want to trace.

use crate::clients::Session;
use crate::clients::users::redact;
use crate::commands::{Args, Spec, flags::*};
use crate::config::Setting;
use crate::logging::UserData;
use crate::resp::words;

const MAX_WORDS: usize = 64;
const MAX_WORD_BYTES: usize = 128;

/// For a command with the flag `AUDITED` that has run without an error.
#[cold]
pub fn record(spec: &Spec, args: Args<'_>, session: &Session) {
    // The table's name is given, since the name from `rename-command` may be a secret.
    let mut command = spec.name.to_uppercase().replace('|', " ");
    let first = spec.name.split('|').count();
    for at in first..args.len().min(first + MAX_WORDS) {
        let word = without_secret(spec, args, at);
        let word = words::quote(&word[..word.len().min(MAX_WORD_BYTES)]);
        let word =
            if spec.flags.contains(NAMES_USER_DATA) { UserData(word).to_string() } else { word };
        command.extend([" ", &word]);
    }
    if args.len() > first + MAX_WORDS {
        command.push_str(" ...");
    }
    tracing::info!(
        user = %UserData(session.login.user().name.escape_ascii()),
        from = %session.client.endpoints.remote,
        client = session.client.id,
        "Ran {command}"
    );
}

fn without_secret(spec: &Spec, args: Args<'_>, at: usize) -> Vec<u8> {
    let is_secret = |name| Setting::find(name).is_none_or(|setting| setting.is_secret);
    if spec.flags.contains(TAKES_SETTINGS) && at % 2 == 1 && is_secret(args[at - 1]) {
        b"(redacted)".into()
    } else if spec.flags.contains(TAKES_ACL_RULES) {
        redact(args[at])
    } else {
        args[at].into()
    }
}
