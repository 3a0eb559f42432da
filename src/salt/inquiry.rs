//! Finds out which algorithms a master has. The result is only shown: the relay never changes its own.
//!
//! A master of 3008.7 or later compares a sign-in's `sig_algo` with its own, then its `enc_algo`, and then checks
//! the id. Its answer tells which check failed. So each value can be tried in a sign-in that has no key and an id
//! that is not valid, and that leaves nothing on the master but a line in its log.

use std::fmt;

use super::crypto::{EncryptionAlgorithm, SigningAlgorithm, Suite};
use super::envelope::VERSION;
use super::msgpack::{MapBuilder, Value};
use crate::choice::Choice;

/// The questions that are left to ask.
pub struct Inquiry {
    id: String,
    ours: Suite,
    /// What is tried first.
    likely: Suite,
    /// The next to try is last. Once the master's is found, it stays there.
    signing: Vec<SigningAlgorithm>,
    /// None while the signing algorithm is still being sought.
    encryption: Option<Vec<EncryptionAlgorithm>>,
}

/// What a master has in place of the relay's algorithms.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Disagreement {
    ours: Suite,
    theirs: Theirs,
}

/// What an inquiry has found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Theirs {
    /// None stands for one that the relay does not know.
    Algorithms(Option<SigningAlgorithm>, Option<EncryptionAlgorithm>),
    /// The master takes whatever it knows, as releases before 3008.7 do.
    Older,
    /// Its reply was of no known form.
    Unknown,
}

impl Inquiry {
    /// What was found `earlier` is tried first, so that a relay which is refused again and again asks little.
    pub fn new(id: &str, ours: Suite, earlier: Option<Disagreement>) -> Self {
        let (signing, encryption) = match earlier.map(|earlier| earlier.theirs) {
            Some(Theirs::Algorithms(signing, encryption)) => (signing, encryption),
            _ => (None, None),
        };
        let likely = Suite {
            signing: signing.unwrap_or(ours.signing),
            encryption: encryption.unwrap_or(ours.encryption),
            ..ours
        };
        Self {
            id: format!("{id}/which-algorithms"),
            ours,
            likely,
            signing: with_last(likely.signing),
            encryption: None,
        }
    }

    pub fn question(&self) -> Vec<u8> {
        let encryption = self.encryption.as_ref().and_then(|left| left.last());
        let mut load = MapBuilder::new();
        load.put("cmd", "_auth").put("id", &self.id).put("nonce", "");
        load.put("sig_algo", self.signing.last().map(|signing| signing.as_str()));
        load.put("enc_algo", encryption.map_or("none", |encryption| encryption.as_str()));
        MapBuilder::new().put("enc", "clear").put("version", VERSION).put("load", load).finish()
    }

    /// Takes the reply to the [question](Self::question), and gives the result if that was the last.
    pub fn read(&mut self, reply: &[u8]) -> Option<Disagreement> {
        let reply = Value::parse(reply).ok();
        let refusal = reply.and_then(|reply| reply.get("load")?.get("ret")?.as_str());
        let is_past_the_checks = reply.is_some_and(|reply| reply.get("sig").is_some());
        let signing = self.signing.last().copied();
        let theirs = match (&mut self.encryption, refusal) {
            (None, Some("bad sig algo")) => {
                self.signing.pop();
                self.signing.is_empty().then_some(Theirs::Algorithms(None, None))?
            }
            (None, Some("bad enc algo")) => {
                self.encryption = Some(with_last(self.likely.encryption));
                return None;
            }
            (None, _) if is_past_the_checks => Theirs::Older,
            (Some(left), Some("bad enc algo")) => {
                left.pop();
                left.is_empty().then_some(Theirs::Algorithms(signing, None))?
            }
            (Some(left), _) if is_past_the_checks => Theirs::Algorithms(signing, left.pop()),
            _ => Theirs::Unknown,
        };
        Some(Disagreement { ours: self.ours, theirs })
    }
}

/// Each value of a setting, ending with `last`.
fn with_last<T: Choice + PartialEq>(last: T) -> Vec<T> {
    T::ALL.iter().rev().copied().filter(|value| *value != last).chain([last]).collect()
}

impl Disagreement {
    /// The relay's settings that the master does not share, each with both values.
    fn differences(&self) -> Vec<(&'static str, &'static str, Option<&'static str>)> {
        let Suite { signing, encryption, .. } = self.ours;
        let mut found = Vec::new();
        let mut differ =
            |setting, ours, theirs| found.extend((theirs != Some(ours)).then_some((setting, ours, theirs)));
        match self.theirs {
            Theirs::Algorithms(None, _) => differ("signing_algorithm", signing.as_str(), None),
            Theirs::Algorithms(Some(their_signing), their_encryption) => {
                differ("encryption_algorithm", encryption.as_str(), their_encryption.map(Choice::word));
                differ("signing_algorithm", signing.as_str(), Some(their_signing.as_str()));
                differ("key_type", signing.key_type().as_str(), Some(their_signing.key_type().as_str()));
            }
            Theirs::Unknown => {}
            // Of these it knows SHA-1 and, but for the oldest, SHA-224.
            Theirs::Older => {
                if encryption != EncryptionAlgorithm::default() {
                    differ("encryption_algorithm", encryption.as_str(), None);
                }
                if signing != SigningAlgorithm::default() {
                    differ("signing_algorithm", signing.as_str(), None);
                }
            }
        }
        found
    }

    /// Whether the algorithms can be why the sign-in failed.
    pub fn is_real(&self) -> bool {
        !self.differences().is_empty()
    }
}

impl fmt::Display for Disagreement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (setting, ours, theirs) in self.differences() {
            match theirs {
                Some(theirs) => write!(f, "the master has {setting}: {theirs}, and the relay has {ours}; ")?,
                None if self.theirs == Theirs::Older => write!(f, "the relay has {setting}: {ours}; ")?,
                None => {
                    write!(f, "the master's {setting} is not {ours}, nor any other that the relay knows; ")?
                }
            }
        }
        f.write_str(match self.theirs {
            Theirs::Older => {
                "the master is older than 3008.7 and cannot use that; upgrade it, or change the minion file"
            }
            Theirs::Algorithms(Some(_), Some(_)) => "set the same in the minion file",
            Theirs::Algorithms(..) | Theirs::Unknown => "upgrade the relay",
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::salt::msgpack::testing::from_json;

    /// Asks a master that has these algorithms, and gives the result and the count of questions.
    fn ask(signing: &str, encryption: &str, earlier: Option<Disagreement>) -> (Disagreement, usize) {
        let mut inquiry = Inquiry::new("relay", Suite::default(), earlier);
        let answer = |count| {
            let question = inquiry.question();
            let load = Value::parse(&question).unwrap().get("load").unwrap();
            assert!(load.get("pub").is_none() && load.get("id").unwrap().as_str().unwrap().contains('/'));
            let reply = match ["sig_algo", "enc_algo"].map(|key| load.get(key).unwrap().as_str().unwrap()) {
                [asked, _] if asked != signing => json!({"load": {"ret": "bad sig algo"}}),
                [_, asked] if asked != encryption => json!({"load": {"ret": "bad enc algo"}}),
                _ => json!({"load": "packed", "sig": "signature"}),
            };
            Some((inquiry.read(&from_json(&reply))?, count))
        };
        (1..100).find_map(answer).unwrap()
    }

    #[test]
    fn each_pair_is_found_and_confirmed_with_two_questions() {
        for &signing in SigningAlgorithm::ALL {
            for &encryption in EncryptionAlgorithm::ALL {
                let (found, _) = ask(signing.as_str(), encryption.as_str(), None);
                assert_eq!(found.theirs, Theirs::Algorithms(Some(signing), Some(encryption)));
                assert_eq!(found.is_real(), (signing, encryption) != Default::default());
                assert_eq!(ask(signing.as_str(), encryption.as_str(), Some(found)), (found, 2));
            }
        }
    }

    #[test]
    fn an_algorithm_of_a_later_release_ends_the_inquiry_with_its_setting_named() {
        for (signing, encryption, setting) in
            [("later", "OAEP-SHA1", "signing_algorithm"), ("PKCS1v15-SHA1", "later", "encryption_algorithm")]
        {
            let text = ask(signing, encryption, None).0.to_string();
            assert!(text.starts_with(&format!("the master's {setting} is not")), "{text}");
            assert!(text.ends_with("knows; upgrade the relay"), "{text}");
        }
    }
}
