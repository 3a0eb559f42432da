//! The kinds of value that a setting can have.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::{Value as Json, json};

use crate::config::Choice;
use crate::config::files::single_stars;
use crate::config::yaml::Value;

/// Ten years: far enough for any use, and safe to add to a clock.
const MAX_SECONDS: f64 = 315_360_000.0;

pub trait Setting: Sized {
    /// Ends the sentence "it must be ...".
    fn expected() -> String;
    fn parse(value: &Value) -> Option<Self>;
    fn to_json(&self) -> Json;
}

macro_rules! setting {
    ($type:ty, $expected:expr, |$value:ident| $parse:expr, |$this:ident| $json:expr) => {
        impl Setting for $type {
            fn expected() -> String {
                $expected.into()
            }

            fn parse($value: &Value) -> Option<Self> {
                $parse
            }

            fn to_json(&self) -> Json {
                let $this = self;
                json!($json)
            }
        }
    };
}

/// A size in bytes.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub struct Size(pub usize);

setting!(String, "text", |value| text(value), |this| this);
setting!(PathBuf, "a path", |value| text(value).filter(|path| !path.is_empty()).map(Into::into), |this| {
    this.to_string_lossy()
});
setting!(bool, "True or False, without quotes", |value| flag(value), |this| this);
setting!(i64, "a whole number", |value| whole(value), |this| this);
setting!(usize, "a whole number, not negative", |value| whole(value), |this| this);
setting!(u32, "a whole number, not negative", |value| whole(value), |this| this);
setting!(u16, "a port number", |value| whole(value), |this| this);
setting!(Size, "a size, such as 65536, 512KiB, 256MiB or 1GiB", |value| size(value), |this| this.0);
setting!(Duration, "a time, such as 30 (seconds), 500ms, 30s, 5m or 1h", |value| duration(value), |this| {
    if this.subsec_nanos() == 0 { json!(this.as_secs()) } else { json!(this.as_secs_f64()) }
});
setting!(SocketAddr, "an IP address and a port, such as 127.0.0.1:9450", |value| socket(value), |this| this);
setting!(
    glob::Pattern,
    "a glob, such as salt/beacon/*",
    |value| Self::new(&single_stars(&text(value)?)).ok(),
    |this| this.as_str()
);

impl<T: Choice> Setting for T {
    fn expected() -> String {
        format!("one of {}", T::ALL.iter().map(|choice| choice.word()).collect::<Vec<_>>().join(", "))
    }

    fn parse(value: &Value) -> Option<Self> {
        T::from_word(&text(value)?)
    }

    fn to_json(&self) -> Json {
        json!(self.word())
    }
}

/// An empty value, or empty text, means none.
impl<T: Setting> Setting for Option<T> {
    fn expected() -> String {
        T::expected()
    }

    fn parse(value: &Value) -> Option<Self> {
        match value {
            Value::Null => Some(None),
            Value::Text(text) if text.is_empty() => Some(None),
            value => T::parse(value).map(Some),
        }
    }

    fn to_json(&self) -> Json {
        self.as_ref().map_or(Json::Null, T::to_json)
    }
}

/// A lone value is a list of one.
impl<T: Setting> Setting for Vec<T> {
    fn expected() -> String {
        format!("{}, or a list of such", T::expected())
    }

    fn parse(value: &Value) -> Option<Self> {
        match value {
            Value::List(items) => items.iter().map(|item| T::parse(&item.value)).collect(),
            value => Option::<T>::parse(value).map(Vec::from_iter),
        }
    }

    fn to_json(&self) -> Json {
        self.iter().map(T::to_json).collect()
    }
}

fn text(value: &Value) -> Option<String> {
    value.to_text().filter(|_| *value != Value::Null)
}

/// Salt takes any text for true, even "False". Only text that also says so is accepted.
fn flag(value: &Value) -> Option<bool> {
    match value {
        Value::Text(text) if ["true", "yes", "on"].contains(&text.to_lowercase().as_str()) => Some(true),
        Value::Null | Value::Bool(_) | Value::Int(_) => Some(value.is_truthy()),
        _ => None,
    }
}

fn whole<T: TryFrom<i128>>(value: &Value) -> Option<T> {
    let number = match value {
        Value::Int(number) => *number,
        Value::Float(number) if number.fract() == 0.0 => *number as i128,
        Value::Text(text) => text.trim().parse().ok()?,
        _ => return None,
    };
    number.try_into().ok()
}

fn size(value: &Value) -> Option<Size> {
    let binary =
        [("kib", 1024.0), ("mib", 1024f64.powi(2)), ("gib", 1024f64.powi(3)), ("tib", 1024f64.powi(4))];
    let decimal = [("b", 1.0), ("kb", 1e3), ("mb", 1e6), ("gb", 1e9), ("tb", 1e12)];
    let bytes = quantity(value, &[&binary[..], &decimal].concat())?;
    (bytes <= (isize::MAX / 2) as f64).then_some(Size(bytes as usize))
}

fn duration(value: &Value) -> Option<Duration> {
    let seconds = quantity(value, &[("ms", 0.001), ("s", 1.0), ("m", 60.0), ("h", 3600.0), ("d", 86_400.0)])?;
    (seconds <= MAX_SECONDS).then(|| Duration::from_secs_f64(seconds))
}

/// A number that is not negative, times its unit if it has one.
fn quantity(value: &Value, units: &[(&str, f64)]) -> Option<f64> {
    let text = text(value)?.to_lowercase();
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let scale = if unit.is_empty() { 1.0 } else { units.iter().find(|(name, _)| *name == unit)?.1 };
    number.trim().parse::<f64>().ok().filter(|number| number.is_sign_positive()).map(|number| number * scale)
}

fn socket(value: &Value) -> Option<SocketAddr> {
    let text = text(value)?;
    text.strip_prefix("localhost:").map_or(text.clone(), |port| format!("127.0.0.1:{port}")).parse().ok()
}
