//! Translates the offsets that members confirm into the commit numbers that replies wait for.

use std::collections::VecDeque;

use super::protocol::Millis;
use crate::commit::CommitNumber;

/// Beyond this many, the newest mark is moved instead, which only makes its replies wait longer.
const MAX_MARKS: usize = 1 << 16;

/// Pairs an offset with a commit number: every commit up to `commit` is in the stream before `offset`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mark {
    pub offset: u64,
    pub commit: CommitNumber,
}

#[derive(Default)]
pub struct Marks {
    unconfirmed: VecDeque<Mark>,
    confirmed: Option<Mark>,
    /// Since when confirmations have made no progress: the time of the last one, or the time at
    /// which a mark was added while none was waiting.
    pub waiting_since: Millis,
}

impl Marks {
    pub fn add(&mut self, mark: Mark, now: Millis) {
        match (self.unconfirmed.back(), &mut self.confirmed) {
            (Some(last), _) if last.commit == mark.commit => {}
            (None, Some(last)) if last.commit == mark.commit => {}
            (None, Some(last)) if mark.offset <= last.offset => last.commit = mark.commit,
            (last, _) => {
                if last.is_none() {
                    self.waiting_since = now;
                }
                self.unconfirmed.truncate(MAX_MARKS - 1);
                self.unconfirmed.push_back(mark);
            }
        }
    }

    pub fn confirm(&mut self, offset: u64, now: Millis) {
        while let Some(mark) = self.unconfirmed.pop_front_if(|mark| mark.offset <= offset) {
            (self.confirmed, self.waiting_since) = (Some(mark), now);
        }
        if let Some(last) = self.confirmed.as_mut().filter(|_| self.unconfirmed.is_empty()) {
            last.offset = last.offset.max(offset);
        }
    }

    pub fn confirmed(&self) -> Option<Mark> {
        self.confirmed
    }

    pub fn confirmed_commit(&self) -> Option<CommitNumber> {
        self.confirmed.map(|mark| mark.commit)
    }

    /// Whether the data holds a write that nobody may see yet.
    pub fn has_unconfirmed(&self) -> bool {
        !self.unconfirmed.is_empty() || self.confirmed.is_none()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_commit_is_confirmed_only_with_its_last_byte() {
        let mut marks = Marks::default();
        for (offset, commit) in [(10, 1), (30, 3), (44, 3)] {
            marks.add(Mark { offset, commit }, 0);
        }
        let confirmed = [9, 10, 29, 30].map(|offset| {
            marks.confirm(offset, 0);
            (marks.confirmed_commit(), marks.has_unconfirmed())
        });
        assert_eq!(confirmed, [(None, true), (Some(1), true), (Some(1), true), (Some(3), false)]);
        marks.add(Mark { offset: 30, commit: 4 }, 0);
        assert_eq!(marks.confirmed_commit(), Some(4));
    }
}
