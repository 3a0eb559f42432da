//! What the doctor found, for people and for scripts.

use std::fmt::{Display, Write};

use serde::Serialize;
use serde_json::{Value, json};

use crate::config::Settings;
use crate::escape::Escaped;

/// All that one run of `doctor` found.
pub struct Report {
    pub findings: Vec<Finding>,
    /// None if the config could not be read.
    pub settings: Option<Settings>,
}

/// The result of one check.
#[derive(Debug, Serialize)]
pub struct Finding {
    /// One of a fixed set of names.
    check: &'static str,
    /// The upper master that it is about, if any.
    pub(super) master: Option<String>,
    status: Severity,
    detail: String,
    /// Empty if there is nothing to do, or if `detail` says it.
    cure: String,
}

/// How bad a finding is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Severity {
    Ok,
    /// The relay works, but not for every job or not as well as it could.
    Warning,
    Failure,
}

impl Finding {
    pub(super) fn ok(check: &'static str, detail: impl Display) -> Self {
        Self { status: Severity::Ok, ..Self::failure(check, detail, "") }
    }

    pub(super) fn warning(check: &'static str, detail: impl Display, cure: impl Display) -> Self {
        Self { status: Severity::Warning, ..Self::failure(check, detail, cure) }
    }

    pub(super) fn failure(check: &'static str, detail: impl Display, cure: impl Display) -> Self {
        Self {
            check,
            master: None,
            status: Severity::Failure,
            detail: detail.to_string(),
            cure: cure.to_string(),
        }
    }
}

impl Report {
    pub fn failures(&self) -> usize {
        self.count(Severity::Failure)
    }

    pub fn warnings(&self) -> usize {
        self.count(Severity::Warning)
    }

    fn count(&self, status: Severity) -> usize {
        self.findings.iter().filter(|finding| finding.status == status).count()
    }

    /// The checks and their verdict, and then the settings if they are asked for.
    pub fn text(&self, with_settings: bool) -> String {
        let mut text = String::new();
        for Finding { check, master, status, detail, cure } in &self.findings {
            let word = match status {
                Severity::Ok => "ok",
                Severity::Warning => "WARN",
                Severity::Failure => "FAIL",
            };
            let master = master.as_ref().map(|name| format!("{}: ", Escaped(name))).unwrap_or_default();
            let _ = writeln!(text, "{word:<5}{check:<16}{master}{}", Escaped(detail));
            if !cure.is_empty() {
                let _ = writeln!(text, "{:21}cure: {}", "", Escaped(cure));
            }
        }
        let _ = writeln!(text, "\nfailures: {}, warnings: {}", self.failures(), self.warnings());
        if with_settings && let Some(settings) = &self.settings {
            let _ = write!(text, "\nSettings in force:\n{}", settings.in_force_text());
        }
        text
    }

    pub fn json(&self) -> Value {
        let settings = self.settings.as_ref().map(|settings| settings.in_force_json()["settings"].take());
        json!({
            "version": 1,
            "failures": self.failures(),
            "warnings": self.warnings(),
            "checks": self.findings,
            "settings": settings,
        })
    }
}
