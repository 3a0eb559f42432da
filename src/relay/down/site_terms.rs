//! Lets a caller target a site, though no minion has a grain that names it.
//!
//! At the site `fra1`, `G@relay_site:fra1 and G@role:web` becomes `* and G@role:web`. A term for another site stays:
//! it matches no minion here, and a relay further down may be meant.

use crate::inventory::SITE_GRAIN;
use crate::salt::msgpack::{MapBuilder, Pack, Value, array_header};
use crate::salt::target::{Match, MinionData, Target};

/// Finds the terms that name one site.
pub struct SiteTerms {
    /// The packed grains of a minion that has only the site's name.
    grains: Vec<u8>,
}

impl SiteTerms {
    pub fn new(site: &str) -> Self {
        Self { grains: MapBuilder::new().put(SITE_GRAIN, [site]).finish() }
    }

    /// The `tgt` and `tgt_type` with which a publication goes down, if they differ from its own.
    pub fn target_for_here(&self, load: Value) -> Option<(String, &'static str)> {
        let target = load.get("tgt").filter(|target| may_name_a_site(*target))?;
        if load.get("tgt_type")?.as_str()? != "compound" {
            return self.is_named_by(&Target::of(load)).then(|| ("*".into(), "glob"));
        }
        Some((self.compound_for_here(target)?, "compound"))
    }

    /// A user's ACL, packed. The lower master enforces it, and a rule for some minions has a compound target for its
    /// one key.
    pub fn rules_for_here(&self, rules: Value) -> Vec<u8> {
        if !may_name_a_site(rules) || rules.items().next().is_none() {
            return rules.packed();
        }
        let mut packed = Vec::new();
        array_header(rules.len(), &mut packed);
        for rule in rules.items() {
            let only_entry = rule.entries().next().filter(|_| rule.len() == 1);
            match only_entry.and_then(|(target, allowed)| Some((self.compound_for_here(target)?, allowed))) {
                Some((target, allowed)) => MapBuilder::new().put(&target, allowed).pack(&mut packed),
                None => rule.pack(&mut packed),
            }
        }
        packed
    }

    /// `target` is text, or a list of words. Gives none if no term names the site.
    fn compound_for_here(&self, target: Value) -> Option<String> {
        let texts = target.as_str().into_iter().chain(target.items().filter_map(Value::as_str));
        let words: Vec<_> = texts.flat_map(str::split_whitespace).collect();
        let here: Vec<_> = words
            .iter()
            .map(|word| if self.is_named_by(&Target::of_term(word)) { "*" } else { word })
            .collect();
        (here != words).then(|| here.join(" "))
    }

    fn is_named_by(&self, term: &Target) -> bool {
        let data = MinionData { grains: Value::parse(&self.grains).ok(), pillar: None };
        matches!(term, Target::Grains(_)) && term.matches("", data) == Match::Yes
    }
}

fn may_name_a_site(value: Value) -> bool {
    memchr::memmem::find(value.raw(), SITE_GRAIN.as_bytes()).is_some()
}
