//! SCRIPT ERRORS.

use std::collections::HashMap;
use std::sync::Arc;

use crate::clients::users::Login;
use crate::commands::{Acl, Args, CommandError, CommandResult, flags::*};
use crate::executor::script_errors::{Code, Failure, MAX_TEXT_BYTES};
use crate::executor::unit::{Handler, Row, Unit};
use crate::resp::Reply;
use crate::script::FunctionNames;

const DEFAULT_COUNT: usize = 10;

#[rustfmt::skip]
pub const COMMANDS: &[Row] = &[
    Row::new("script|errors", Handler::Server(errors)).arity(-2).flags(&[NO_SCRIPT, STALE]).acl(Acl::SCRIPTING)
        .doc("[count|RESET]", "Lists the latest failures of scripts and functions, with their stacks, or forgets them."),
];

fn errors(unit: &mut Unit<'_>, args: Args<'_>, reply: &mut Reply) -> CommandResult {
    let (failures, login) = (&mut unit.state.script_errors.newest_first, &mut unit.session.login);
    let count = match args.len() {
        2 => DEFAULT_COUNT,
        3 if args.is(2, "RESET") => {
            failures.retain(|failure| !may_see_all_of(failure, login));
            reply.ok();
            return Ok(());
        }
        3 if args[2] == b"-1" => usize::MAX,
        3 => args.at_least(2, 0, CommandError::Fixed("ERR give a count, -1 for all, or RESET"))?,
        _ => return Err(CommandError::arity("script|errors")),
    };
    let mut names = HashMap::new();
    reply.array(failures.len().min(count));
    for failure in failures.iter().take(count) {
        let code = &failure.code;
        let names = names.entry(code.identity()).or_insert_with(|| code.function_names());
        write_failure(failure, names, login, reply);
    }
    Ok(())
}

/// A key that was cut may have been any key that starts that way.
fn may_see_key(key: &[u8], login: &mut Login) -> bool {
    let rules = login.rules();
    if key.len() < MAX_TEXT_BYTES {
        rules.may_read(key)
    } else {
        rules.may_read_all_starting_with(key)
    }
}

/// An error's text can hold any key or value that the script has read, declared or not.
fn may_see_all_of(failure: &Failure, login: &mut Login) -> bool {
    let keys = failure.texts().keys;
    login.rules().may_read_all()
        || Arc::ptr_eq(&failure.user, login.user())
            && keys.len() == failure.key_count
            && keys.iter().all(|key| may_see_key(key, login))
}

fn write_failure(failure: &Failure, names: &FunctionNames, login: &mut Login, reply: &mut Reply) {
    let (texts, sees_all) = (failure.texts(), may_see_all_of(failure, login));
    let name = Some(texts.name).filter(|name| !name.is_empty());
    let (sha, name, library, file) = match failure.code {
        Code::Script(_) => {
            let file = name.map(|name| format!("{}.lua", String::from_utf8_lossy(name)));
            (Some(texts.label), name, None, file.unwrap_or("user_script".into()))
        }
        Code::Library(_) => (None, Some(texts.label), name, "user_function".into()),
    };
    let numbers = [
        ("id", failure.id as i64),
        ("time", failure.time),
        ("db", failure.db as i64),
        ("stopped", failure.was_stopped.into()),
        ("rolled_back", failure.was_rolled_back.into()),
        ("client_id", failure.client_id as i64),
    ];
    let private = |text| Some(if sees_all { text } else { &b"(redacted)"[..] });
    let strings = [
        ("client_addr", private(texts.address)),
        ("client_name", private(texts.client_name)),
        ("user", private(&failure.user.name)),
        ("sha", sha),
        ("name", name),
        ("library", library),
        ("error", private(texts.error)),
    ];
    reply.map(numbers.len() + strings.len() + 2);
    for (field, number) in numbers {
        reply.bulk(field);
        reply.int(number);
    }
    for (field, text) in strings {
        reply.bulk(field);
        reply.bulk_or_null(text);
    }
    reply.bulk("stack");
    reply.bulks(failure.backtrace.describe(&file, names));
    reply.bulk("keys");
    reply.bulks(Vec::from_iter(texts.keys.iter().filter(|key| may_see_key(key, login))));
}
