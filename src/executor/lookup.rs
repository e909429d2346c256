//! Finds a command by its name. `H` is the type of the handlers, which is of no concern here.

use super::missing;
use crate::commands::{Args, CommandError, Spec, before_nul};

const SLOTS: usize = 1024;

#[derive(Clone)]
pub struct CommandEntry<H> {
    /// Counts from 0 over commands and subcommands, to index statistics.
    pub id: usize,
    pub spec: Spec,
    /// What a request calls it, which `rename-command` may have changed. Empty if it is turned off.
    called: Box<[u8]>,
    pub group: &'static str,
    pub handler: H,
    pub subcommands: Vec<CommandEntry<H>>,
}

impl<H> CommandEntry<H> {
    /// The name without its container's.
    pub fn own_name(&self) -> &'static str {
        self.spec.name.rsplit('|').next().unwrap_or_default()
    }

    #[inline(never)]
    fn subcommand(&self, args: Args<'_>) -> Option<&Self> {
        self.subcommands.iter().find(|sub| args.is(1, sub.own_name()))
    }
}

#[derive(Clone)]
pub struct Table<H> {
    commands: Vec<CommandEntry<H>>,
    /// An open-addressed table of the names. A general one took twice the instructions, at each call.
    slots: Box<[Option<Slot>; SLOTS]>,
    /// By id: the command's index, and the subcommand's within it.
    places: Vec<(usize, Option<usize>)>,
}

impl<H: Copy> Table<H> {
    /// The commands, without their subcommands.
    pub fn commands(&self) -> &[CommandEntry<H>] {
        &self.commands
    }

    /// The commands that `rename-command` has not turned off, without their subcommands.
    pub fn callable(&self) -> impl Iterator<Item = &CommandEntry<H>> {
        self.commands.iter().filter(|command| !command.called.is_empty())
    }

    /// Every command and subcommand that can be called.
    pub fn all(&self) -> impl Iterator<Item = &CommandEntry<H>> {
        self.callable().flat_map(|command| std::iter::once(command).chain(&command.subcommands))
    }

    pub fn id_count(&self) -> usize {
        self.places.len()
    }

    #[inline]
    pub fn by_id(&self, id: usize) -> &CommandEntry<H> {
        match self.places[id] {
            (at, None) => &self.commands[at],
            (at, Some(sub)) => &self.commands[at].subcommands[sub],
        }
    }

    /// In any letter case.
    #[inline(always)]
    pub fn by_name(&self, name: &[u8]) -> Option<&CommandEntry<H>> {
        let ends = NameEnds::of(name);
        let mut place = ends.first_slot();
        loop {
            let slot = self.slots[place % SLOTS].as_ref()?;
            if slot.matches(ends) {
                let command = &self.commands[slot.command];
                let is_covered = name.len() <= NameEnds::COVERED;
                if is_covered || command.called.eq_ignore_ascii_case(name) {
                    return Some(command);
                }
            }
            place += 1;
        }
    }

    /// The command or subcommand that `args` asks for, whatever their number.
    #[inline(always)]
    pub fn find(&self, args: Args<'_>) -> Option<&CommandEntry<H>> {
        let command = self.by_name(args.first()?)?;
        if command.subcommands.is_empty() || args.len() == 1 {
            return Some(command);
        }
        command.subcommand(args)
    }

    /// The error for a request that [`Self::find`] does not know.
    #[cold]
    pub fn unknown(&self, args: Args<'_>) -> CommandError {
        const SHOWN: usize = 128;
        let clip = |at: usize, room: usize| before_nul(&args.0[at][..args[at].len().min(room)]);
        let is_subcommand = self.by_name(args[0]).is_some();
        if let Some(error) = missing::explain(args, is_subcommand) {
            return error;
        }
        if is_subcommand {
            let help = format!("'. Try {} HELP.", args.name().to_uppercase());
            return CommandError::join(&[
                b"ERR unknown subcommand '",
                clip(1, SHOWN),
                help.as_bytes(),
            ]);
        }
        let mut shown = Vec::new();
        for at in 1..args.len() {
            let Some(room @ 1..) = SHOWN.checked_sub(shown.len()) else { break };
            shown.extend([b"'", clip(at, room), b"' "].concat());
        }
        let lead: &[u8] = if shown.is_empty() { b"'" } else { b"', with args beginning with: " };
        CommandError::join(&[b"ERR unknown command '", clip(0, SHOWN), lead, &shown])
    }

    /// Each row comes with its group's name. `help` answers HELP for the commands that have subcommands.
    pub(super) fn new(rows: impl Iterator<Item = (&'static str, Spec, H)>, help: H) -> Self {
        let mut table =
            Self { commands: Vec::new(), slots: Box::new([None; SLOTS]), places: Vec::new() };
        rows.for_each(|(group, spec, handler)| table.add(group, spec, [handler, help]));
        table
    }

    /// Makes a command answer to `new` in place of `old`, or to nothing if `new` is empty.
    pub(super) fn rename(
        &mut self,
        old: &[u8],
        new: &[u8],
    ) -> Result<&mut CommandEntry<H>, &'static str> {
        let (at, _) = self.places[self.by_name(old).ok_or("there is no such command")?.id];
        if self.by_name(new).is_some_and(|other| other.id != self.commands[at].id) {
            return Err("another command has the new name");
        }
        self.commands[at].called = new.into();
        self.slots.fill(None);
        (0..self.commands.len()).for_each(|at| self.add_slot(at));
        Ok(&mut self.commands[at])
    }

    /// Makes the command at this index findable, unless it is turned off.
    fn add_slot(&mut self, at: usize) {
        let name = &self.commands[at].called;
        if name.is_empty() {
            return;
        }
        let slot = Slot::new(name, at);
        let mut place = slot.lower_case.first_slot();
        while self.slots[place % SLOTS].is_some() {
            place += 1;
        }
        self.slots[place % SLOTS] = Some(slot);
    }

    /// A container that has no row of its own before its first subcommand is given one, and HELP.
    fn add(&mut self, group: &'static str, spec: Spec, [handler, help]: [H; 2]) {
        let entry = |id| CommandEntry {
            id,
            spec,
            called: spec.name.as_bytes().into(),
            group,
            handler,
            subcommands: Vec::new(),
        };
        let Some((container, _)) = spec.name.split_once('|') else {
            assert!(self.by_name(spec.name.as_bytes()).is_none(), "{} is listed twice", spec.name);
            assert!(self.commands.len() < SLOTS / 2, "a search ends at an empty slot");
            let at = self.commands.len();
            self.commands.push(entry(self.places.len()));
            self.add_slot(at);
            return self.places.push((at, None));
        };
        if self.by_name(container.as_bytes()).is_none() {
            self.add(group, Spec::container(container), [help; 2]);
        }
        let at = self.commands.iter().position(|command| command.spec.name == container);
        let at = at.expect("it was just added");
        let subcommands = &mut self.commands[at].subcommands;
        subcommands.push(entry(self.places.len()));
        self.places.push((at, Some(subcommands.len() - 1)));
        if subcommands.len() == 1 {
            self.add(group, spec.help(format!("{container}|help").leak()), [help; 2]);
        }
    }
}

/// A name's length and its first and last bytes, read without a loop.
#[derive(Clone, Copy)]
struct NameEnds {
    len: usize,
    words: [u64; 2],
}

/// The bit that tells the two cases of an ASCII letter apart, in each byte.
const CASE_BITS: u64 = u64::from_le_bytes([0x20; 8]);

impl NameEnds {
    /// The two words hold all of a name up to this length.
    const COVERED: usize = 16;

    #[inline]
    fn of(name: &[u8]) -> Self {
        let words = if let (Some(first), Some(last)) = (name.first_chunk(), name.last_chunk()) {
            [u64::from_le_bytes(*first), u64::from_le_bytes(*last)]
        } else if let (Some(first), Some(last)) = (name.first_chunk(), name.last_chunk()) {
            [u32::from_le_bytes(*first).into(), u32::from_le_bytes(*last).into()]
        } else {
            let byte = |at| u64::from(name.get(at).copied().unwrap_or(0));
            [byte(0) | byte(1) << 8, byte(2)]
        };
        Self { len: name.len(), words }
    }

    /// Only our own names are stored, so this need not resist collisions.
    #[inline]
    fn first_slot(self) -> usize {
        let mixed = (self.words[0] | CASE_BITS) ^ (self.words[1] | CASE_BITS).rotate_left(27);
        (mixed.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - SLOTS.ilog2())) as usize
    }
}

#[derive(Clone, Copy)]
struct Slot {
    lower_case: NameEnds,
    /// The case bit of each byte that is a letter.
    letters: [u64; 2],
    /// The command's index.
    command: usize,
}

impl Slot {
    fn new(name: &[u8], command: usize) -> Self {
        let lower_case = NameEnds::of(&name.to_ascii_lowercase());
        let upper_case = NameEnds::of(&name.to_ascii_uppercase());
        Self {
            lower_case,
            letters: [0, 1].map(|at| lower_case.words[at] ^ upper_case.words[at]),
            command,
        }
    }

    #[inline]
    fn matches(&self, name: NameEnds) -> bool {
        let is_equal = |at: usize| name.words[at] | self.letters[at] == self.lower_case.words[at];
        name.len == self.lower_case.len && is_equal(0) && is_equal(1)
    }
}
