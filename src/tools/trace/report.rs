//! The reply of SCRIPT TRACE, as text for a terminal.

use std::time::Duration;

use super::ScriptFile;
use crate::resp::Frame;
use crate::tools::layout::table;
use crate::tools::wording::{counted, percent, printable_up_to, time};

pub struct Report {
    pub text: String,
    pub has_failed: bool,
}

struct Fields<'a>(&'a [[Frame; 2]]);

impl Fields<'_> {
    fn get(&self, name: &str) -> Option<&Frame> {
        self.0.iter().find(|[key, _]| key.as_bytes() == Some(name.as_bytes())).map(|[_, it]| it)
    }

    fn number(&self, name: &str) -> Option<u64> {
        number(self.get(name)?)
    }

    fn list(&self, name: &str) -> Option<&[Frame]> {
        self.get(name)?.items()
    }
}

fn number(frame: &Frame) -> Option<u64> {
    frame.as_int()?.try_into().ok()
}

fn text(frame: &Frame) -> Option<String> {
    frame.as_bytes().map(|text| printable_up_to(text, usize::MAX))
}

fn nanos(nanos: u64) -> String {
    match nanos {
        ..9_950 => format!("{:.1} µs", nanos as f64 / 1e3),
        _ => time(Duration::from_nanos(nanos)),
    }
}

impl Report {
    pub(super) fn read(reply: &Frame, file: &ScriptFile) -> Option<Self> {
        let fields = Fields(reply.items()?.as_chunks().0);
        let has_failed = fields.get("outcome")?.as_bytes()? != b"returned";
        let sections = [
            steps(&fields)?,
            result(&fields, has_failed, file)?,
            changes(&fields)?,
            times(&fields)?,
        ];
        let text = sections.map(|lines| lines.join("\n") + "\n").join("\n");
        Some(Self { text, has_failed })
    }
}

fn steps(fields: &Fields<'_>) -> Option<Vec<String>> {
    let mut lines = vec!["Calls".to_owned()];
    for step in fields.list("steps")? {
        let [line, kind, said, reply] = step.items()? else { return None };
        let (place, said) = (format!("line {}", number(line)?), text(said)?);
        lines.push(match text(reply) {
            Some(reply) => format!("  {place:<9} {said}  ->  {reply}"),
            None => format!("  {place:<9} ({}) {said}", text(kind)?),
        });
    }
    match fields.number("more_steps")? {
        0 if lines.len() == 1 => lines.push("  None".into()),
        0 => {}
        more => lines.push(format!("  ... and {}", counted(more, "more call"))),
    }
    Some(lines)
}

fn result(fields: &Fields<'_>, has_failed: bool, file: &ScriptFile) -> Option<Vec<String>> {
    let result = text(fields.get("result")?)?;
    if !has_failed {
        return Some(vec!["Result".into(), format!("  {result}")]);
    }
    let mut lines = vec!["Error".into(), format!("  {}", file.rename_in(&result))];
    for frame in fields.list("stack")? {
        lines.push(format!("    {}", file.rename_in(&text(frame)?)));
    }
    Some(lines)
}

fn changes(fields: &Fields<'_>) -> Option<Vec<String>> {
    let mut lines = vec!["What would have changed".to_owned()];
    for change in fields.list("changes")? {
        let [db, key, summary, rows] = change.items()? else { return None };
        let subject = match (text(key), number(db)?) {
            (None, db) => format!("database {db}"),
            (Some(key), 0) => key,
            (Some(key), db) => format!("{key} in database {db}"),
        };
        lines.push(format!("  {subject} ({})", text(summary)?));
        for row in rows.items()? {
            let [subject, old, new] = row.items()? else { return None };
            let [old, new] = [old, new].map(|value| text(value).unwrap_or("(none)".into()));
            lines.push(format!("    {}: {old} -> {new}", text(subject)?));
        }
    }
    match fields.number("more_changes")? {
        _ if fields.number("rolled_back")? == 1 => {
            lines.push("  Nothing: the server would roll this run back".into());
        }
        0 if lines.len() == 1 => lines.push("  Nothing".into()),
        0 => {}
        more => lines.push(format!("  ... and {}", counted(more, "more key"))),
    }
    Some(lines)
}

fn times(fields: &Fields<'_>) -> Option<Vec<String>> {
    let (total, mut rows) = (fields.number("nanoseconds")?, Vec::new());
    let mut in_lua = total;
    for row in fields.list("times")? {
        let [line, command, calls, spent] = row.items()? else { return None };
        let place = match number(line)? {
            0 => "other calls".into(),
            line => format!("line {line}, {}", text(command)?.to_uppercase().replace('|', " ")),
        };
        let spent = number(spent)?;
        in_lua = in_lua.saturating_sub(spent);
        rows.push(vec![place, number(calls)?.to_string(), nanos(spent), percent(spent, total)]);
    }
    rows.push(vec!["Lua itself".into(), String::new(), nanos(in_lua), percent(in_lua, total)]);
    let table = table(&["Where", "Calls", "Time", "Share"], &[0], rows);
    let table = table.lines().map(|line| format!("  {line}"));
    Some([format!("Time: {}", nanos(total))].into_iter().chain(table).collect())
}
