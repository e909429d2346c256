//! Shows a run as a timeline, and marks the step that decided its outcome.

use super::run::Run;
use super::schedule::Fault;
use super::session::Call;
use super::step::Step;
use crate::resp::Frame;
use crate::tools::layout::wrap;
use crate::tools::races::analysis::{Analysis, Entry, Source};
use crate::tools::races::command::Command;
use crate::tools::races::timeline::{self, Row};
use crate::tools::wording::{counted, printable, reply_text, time};

/// A longer run shows only the steps around those that matter.
const MAX_STEPS_SHOWN: usize = 40;
const STEPS_AROUND: usize = 4;
const MAX_CALLS_SHOWN: usize = 8;
const MAX_CALL_CHARS: usize = 42;
const MAX_KEY_CHARS: usize = 32;
const MAX_VALUE_CHARS: usize = 14;
/// A reply goes on a line of its own, if it would make its command's longer than this.
const LINE_CHARS: usize = 32;
const MAX_OUTPUT_LINES: usize = 15;

/// Why a run went wrong, as far as its history tells.
struct Diagnosis {
    decisive: usize,
    note: String,
    /// Other steps that must be shown.
    related: Vec<usize>,
    remedy: Option<String>,
}

/// The timeline, and the remedy if one is known.
pub fn explain(run: &Run) -> String {
    let diagnosis = diagnose(run);
    let remedy = diagnosis.as_ref().and_then(|diagnosis| diagnosis.remedy.as_ref());
    let remedy = remedy.map(|remedy| format!("\n{}", wrap(remedy, "Remedy: ", "")));
    draw(run, diagnosis.as_ref()) + &remedy.unwrap_or_default()
}

/// The timeline alone, for a run that did not fail because of its order.
pub fn steps_of(run: &Run) -> String {
    draw(run, None)
}

/// The last lines that the program printed.
pub fn output_of(run: &Run) -> String {
    let lines = Vec::from_iter(run.output.trim_end().lines());
    let last = lines[lines.len().saturating_sub(MAX_OUTPUT_LINES)..].iter();
    let shown: String =
        last.map(|line| format!("  | {}\n", printable(line.replace('\t', "    ")))).collect();
    if shown.is_empty() { shown } else { format!("\nThe end of the program's output:\n{shown}") }
}

fn diagnose(run: &Run) -> Option<Diagnosis> {
    let fault = run
        .steps
        .iter()
        .enumerate()
        .rev()
        .find_map(|(at, step)| Some((at, step.event.choice.fault?)));
    let by_fault = |(decisive, fault)| {
        let (note, remedy) = match fault {
            Fault::LostReply => (
                "it ran, but the client cannot know",
                "A client that gets no reply cannot tell whether its command ran. Give each request \
                 an id, and let one script both record the id and do the work. See `tidelock \
                 recipes payment`.",
            ),
            Fault::Disconnect => (
                "it never ran",
                "A client can be cut off between any two commands. Send those that belong together \
                 inside MULTI and EXEC, or as one script.",
            ),
            Fault::Pause => (
                "the client goes on as if nothing had expired",
                "A key can expire between any two commands. Check it and act on it in one script. \
                 For a lock, see `tidelock recipes lock`.",
            ),
        };
        Diagnosis { decisive, note: note.into(), related: Vec::new(), remedy: Some(remedy.into()) }
    };
    match fault {
        Some((at, Fault::Pause)) => by_collision(run, at).or(fault.map(by_fault)),
        Some(fault) => Some(by_fault(fault)),
        None => by_collision(run, 0).or_else(|| by_race(run)),
    }
}

/// Asks the analysis that `tidelock races` uses for a write, from step `first` on, that followed an
/// outdated read.
fn by_collision(run: &Run, first: usize) -> Option<Diagnosis> {
    let (mut analysis, mut step_of_entry) = (Analysis::default(), vec![0]);
    for (at, step) in run.steps.iter().enumerate() {
        let actor = step.event.choice.actor.to_string();
        // The analysis has no replies, so it is not shown the writes that came to nothing.
        let has_run = |call: &&Call| step.event.writes || call.with(writes) != Some(true);
        for call in step.effects.calls.iter().filter(has_run) {
            let args = Vec::from_iter(call.words.iter().map(Vec::as_slice));
            let source =
                if call.is_from_script { Source::Script } else { Source::Client(actor.as_bytes()) };
            analysis.add(Entry { micros: 1, db: call.db, source, args: &args });
            step_of_entry.push(at);
        }
    }
    let finding = analysis.first_collision()?;
    let example = &finding.evidence.example;
    let related =
        Vec::from_iter(example.iter().map(|moment| step_of_entry[moment.act.position as usize]));
    let (decisive, note) = (*related.last()?, example.last()?.note?.to_owned());
    (decisive >= first).then(|| Diagnosis {
        decisive,
        note,
        related,
        remedy: Some(finding.remedy().to_string()),
    })
}

fn writes(command: Command) -> bool {
    !command.runs_script() && command.touches().iter().any(|touch| touch.effect.is_write())
}

/// The first step that, after the last forced switch, got ahead of one that was waiting.
fn by_race(run: &Run) -> Option<Diagnosis> {
    let switch = run.steps.iter().rposition(|step| step.event.is_forced).unwrap_or(0);
    let mut races = run.trace().races;
    races.retain(|&(_, later)| later < run.steps.len());
    let after_switch = races.iter().filter(|(earlier, _)| *earlier >= switch).min();
    let Some(&(decisive, later)) = after_switch.or(races.last()) else {
        let note = "the explorer let this client go first".to_owned();
        return Some(Diagnosis { decisive: switch, note, related: Vec::new(), remedy: None });
    };
    let note = format!("runs before step {}", later + 1);
    let remedy = "Another client can run between any two commands. If a client's commands belong \
        together, make them one script or one transaction, and WATCH every key that it reads first.";
    Some(Diagnosis { decisive, note, related: vec![later], remedy: Some(remedy.into()) })
}

fn draw(run: &Run, diagnosis: Option<&Diagnosis>) -> String {
    let forced = (0..run.steps.len()).filter(|&at| run.steps[at].event.is_forced);
    let mut anchors = Vec::from_iter(forced.rev().take(MAX_STEPS_SHOWN / STEPS_AROUND));
    match diagnosis {
        Some(diagnosis) => anchors.extend(diagnosis.related.iter().chain([&diagnosis.decisive])),
        None => anchors.push(run.steps.len().saturating_sub(STEPS_AROUND)),
    }
    let is_shown = |at: usize| {
        run.steps.len() <= MAX_STEPS_SHOWN
            || anchors.iter().any(|anchor| anchor.abs_diff(at) <= STEPS_AROUND)
    };
    let (mut rows, mut hidden) = (Vec::new(), 0);
    let gap = |hidden: &mut u64| {
        let text = format!("({})", counted(*hidden, "step"));
        (std::mem::take(hidden) > 0).then(|| Row {
            label: "...".into(),
            client: None,
            text,
            mark: None,
        })
    };
    for (at, step) in run.steps.iter().enumerate() {
        if !is_shown(at) {
            hidden += 1;
            continue;
        }
        rows.extend(gap(&mut hidden));
        let lines = lines_of(step);
        let mark = diagnosis.filter(|diagnosis| diagnosis.decisive == at).map(|d| d.note.clone());
        let last = lines.len().saturating_sub(1);
        rows.extend(lines.into_iter().enumerate().map(|(line, text)| Row {
            label: if line == 0 { (at + 1).to_string() } else { String::new() },
            client: step.client.clone(),
            text,
            mark: mark.clone().filter(|_| line == last),
        }));
    }
    rows.extend(gap(&mut hidden));
    if run.steps.is_empty() { String::new() } else { timeline::draw("step", &rows) }
}

fn lines_of(step: &Step) -> Vec<String> {
    let (effects, fault) = (&step.effects, step.event.choice.fault);
    if fault == Some(Fault::Pause) {
        let keys = effects.calls.iter().take(MAX_CALLS_SHOWN);
        let expired = keys.map(|call| {
            let key_and_field = call.words[1..].iter().map(|name| word(name, MAX_KEY_CHARS));
            format!("[{} expires]", Vec::from_iter(key_and_field).join(" "))
        });
        return [format!("[pause of {}]", time(effects.jump))].into_iter().chain(expired).collect();
    }
    let sent = Vec::from_iter(effects.calls.iter().filter(|call| !call.is_from_script));
    let mut lines = Vec::from_iter(sent.iter().map(|call| call_text(call)));
    if lines.len() > MAX_CALLS_SHOWN {
        lines.splice(MAX_CALLS_SHOWN - 2..lines.len() - 1, ["...".to_owned()]);
    }
    let result = match &effects.reply {
        Some(reply) if reply.is_null() && sent.len() > 1 => " -> aborted".to_owned(),
        Some(Frame::Status(text)) if text == b"OK" => String::new(),
        Some(Frame::Array(_)) if sent.len() > 1 => String::new(),
        Some(reply) => format!(" -> {}", clip(&reply_text(reply), LINE_CHARS - 6)),
        None if effects.has_blocked => " -> (blocks)".to_owned(),
        None => String::new(),
    };
    match lines.last_mut() {
        Some(last) if result.is_empty() || last.len() + result.len() <= LINE_CHARS => {
            *last += &result
        }
        _ => lines.push(format!(" {result}")),
    }
    lines.extend(fault.map(|fault| format!("[{}]", fault.name())));
    lines
}

fn call_text(call: &Call) -> String {
    let runs_script = call.with(|command| command.runs_script()) == Some(true);
    let keys = call.with(|command| command.spec.keys.positions(command.args)).unwrap_or_default();
    let words = call.words.iter().enumerate().take(MAX_CALL_CHARS).map(|(at, text)| match at {
        0 => word(text, MAX_KEY_CHARS).to_uppercase(),
        1 if runs_script && text.len() > MAX_VALUE_CHARS => "(script)".to_owned(),
        _ => word(text, if keys.contains(&at) { MAX_KEY_CHARS } else { MAX_VALUE_CHARS }),
    });
    clip(&Vec::from_iter(words).join(" "), MAX_CALL_CHARS)
}

fn word(bytes: &[u8], most: usize) -> String {
    let text = clip(&printable(bytes), most);
    if text.is_empty() || text.contains(' ') { format!("\"{text}\"") } else { text }
}

fn clip(text: &str, most: usize) -> String {
    match text.chars().count() > most {
        true => text.chars().take(most - 3).chain("...".chars()).collect(),
        false => text.to_owned(),
    }
}
