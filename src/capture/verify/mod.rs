//! Compares the returns that a lower and an upper master saw.
//!
//! A return is known by the jid and minion in its tag. Payloads are not kept, only a digest of each field, and
//! returns whose fields agree apart from their result share one list of digests.

mod digest;
mod index;
mod report;
#[cfg(test)]
mod tests;

use std::io::Read;

pub use report::{Comparison, DelaySummary, Difference, Discrepancy, FaultyReturn, FieldChange};

use super::json::Form;
use super::{CaptureError, Reader};
use digest::Digest;
use index::{Index, IndexedReturn, Treatment};

/// Keys that describe the job. The relay adds them where the upper master could not cache the return without.
const JOB_KEYS: [&str; 4] = ["fun", "arg", "tgt", "tgt_type"];
/// What the job cache can always give back.
const REBUILT_KEYS: [&str; 5] = ["return", "retcode", "success", "fun", "fun_args"];

/// Which master a capture was taken on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tier {
    Lower,
    Upper,
}

/// Reads both captures to their ends. At most `examples` returns of each outcome are listed; all are counted.
pub fn compare(
    lower: &mut Reader<impl Read>,
    upper: &mut Reader<impl Read>,
    examples: usize,
) -> Result<Comparison, (Tier, CaptureError)> {
    let (mut lower, mut upper) = (lower.peekable(), upper.peekable());
    let is_plain =
        |first: Option<&Result<super::SavedEvent, _>>| matches!(first, Some(Ok(r)) if r.form == Form::Plain);
    // Plain JSON has forgotten the types of keys, so the other capture must not be held to them.
    let form = if is_plain(lower.peek()) || is_plain(upper.peek()) { Form::Plain } else { Form::Exact };

    let mut index = Index::new(form);
    let below = index.read(lower).map_err(|error| (Tier::Lower, error))?;
    let above = index.read(upper).map_err(|error| (Tier::Upper, error))?;

    let mut tally =
        Comparer { index, report: Comparison::new(below.len(), above.len(), examples), delays: Vec::new() };
    let mut rest = above.as_slice();
    for sent in below.chunk_by(|a, b| a.key == b.key) {
        rest = &rest[rest.iter().take_while(|entry| entry.key < sent[0].key).count()..];
        let arrived;
        (arrived, rest) = rest.split_at(rest.iter().take_while(|entry| entry.key == sent[0].key).count());
        tally.group(sent, arrived);
    }
    Ok(tally.report.finish(tally.delays))
}

/// A comparison that is under way.
struct Comparer {
    index: Index,
    report: Comparison,
    delays: Vec<i64>,
}

impl Comparer {
    /// Settles one job and minion. There can be many such returns, since every unstored job has the jid `nocache`.
    /// Both lists are sorted by result: equal results are paired first, and then what is left.
    fn group(&mut self, sent: &[IndexedReturn], arrived: &[IndexedReturn]) {
        let (mut unmatched, mut unknown, mut repeats) = (Vec::new(), Vec::new(), Vec::new());
        let mut arrived = arrived.iter().peekable();
        for same in sent.chunk_by(|a, b| a.result == b.result) {
            unknown.extend(std::iter::from_fn(|| arrived.next_if(|upper| upper.result < same[0].result)));
            let mut next_copy = || arrived.next_if(|upper| upper.result == same[0].result);
            for lower in same {
                match next_copy() {
                    Some(upper) => self.pair(lower, upper),
                    None => unmatched.push(lower),
                }
            }
            repeats.extend(std::iter::from_fn(next_copy));
        }
        let mut unknown = unknown.into_iter().chain(arrived);
        for lower in unmatched {
            match unknown.next() {
                Some(upper) => self.pair(lower, upper),
                None => self.note(Discrepancy::Lost, Some(lower), None, Vec::new()),
            }
        }
        for upper in repeats.into_iter().chain(unknown) {
            self.note(Discrepancy::Repeated, None, Some(upper), Vec::new());
        }
    }

    fn pair(&mut self, lower: &IndexedReturn, upper: &IndexedReturn) {
        self.delays.extend(lower.stamp().zip(upper.stamp()).map(|(sent, arrived)| arrived - sent));
        let marks = self.index.marks(upper);
        self.report.rebuilt += u64::from(marks.rebuilt);
        self.report.restored += u64::from(marks.restored);
        self.report.repaired += u64::from(marks.repaired);

        let was_trimmed = self.index.marks(lower).trimmed;
        let differences: Vec<_> = self
            .index
            .differences(lower, upper)
            .filter(|&(field, before, after)| !is_intended(field, before, after, marks, was_trimmed))
            .map(|(field, before, after)| Difference::new(field, before, after))
            .collect();
        match differences.is_empty() {
            true => self.report.intact += 1,
            false => self.note(Discrepancy::Altered, Some(lower), Some(upper), differences),
        }
    }

    fn note(
        &mut self,
        outcome: Discrepancy,
        lower: Option<&IndexedReturn>,
        upper: Option<&IndexedReturn>,
        fields: Vec<Difference>,
    ) {
        let Some((jid, minion)) = lower.or(upper).map(|entry| self.index.names(entry)) else { return };
        let line = |entry: Option<&IndexedReturn>| entry.map(|entry| entry.line);
        let (lower_line, upper_line) = (line(lower), line(upper));
        self.report.add(
            outcome,
            FaultyReturn { jid: jid.into(), minion: minion.into(), lower_line, upper_line, fields },
        );
    }
}

/// Whether a field differs because the relay did what it says it did.
fn is_intended(
    field: &str,
    before: Option<Digest>,
    after: Option<Digest>,
    did: Treatment,
    was_trimmed: bool,
) -> bool {
    let was_empty = before.is_none_or(|before| before == Digest::NIL);
    before.is_none() && JOB_KEYS.contains(&field)
        || did.rebuilt && after.is_none() && !REBUILT_KEYS.contains(&field)
        || did.repaired && was_empty && matches!(field, "retcode" | "success" | "fun_args")
        || (did.restored || did.rebuilt)
            && was_trimmed
            && after.is_some()
            && matches!(field, "return" | "fun_args" | "arg")
}
