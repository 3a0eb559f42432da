//! The kinds of value that a setting can have.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::{Value as Json, json};

use crate::choice::Choice;
use crate::config::units::{LONGEST_SETTING, parse_duration, parse_size};
use crate::config::yaml::Yaml;
use crate::salt::target::single_stars;

/// A type that a setting's value can be read as, and shown as.
pub trait Setting: Sized {
    /// Ends the sentence "it must be ...".
    fn expected() -> String;
    fn parse(value: &Yaml) -> Option<Self>;
    fn to_json(&self) -> Json;
}

macro_rules! setting {
    ($type:ty, $expected:expr, |$value:ident| $parse:expr, |$this:ident| $json:expr) => {
        impl Setting for $type {
            fn expected() -> String {
                $expected.into()
            }

            fn parse($value: &Yaml) -> Option<Self> {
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

    fn parse(value: &Yaml) -> Option<Self> {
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

    fn parse(value: &Yaml) -> Option<Self> {
        match value {
            Yaml::Null => Some(None),
            Yaml::Text(text) if text.is_empty() => Some(None),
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

    fn parse(value: &Yaml) -> Option<Self> {
        match value {
            Yaml::List(items) => items.iter().map(|item| T::parse(&item.value)).collect(),
            value => Option::<T>::parse(value).map(Vec::from_iter),
        }
    }

    fn to_json(&self) -> Json {
        self.iter().map(T::to_json).collect()
    }
}

fn text(value: &Yaml) -> Option<String> {
    if *value == Yaml::Null { None } else { value.to_text() }
}

/// Salt takes any text for true, even "False". Only text that also says so is accepted.
fn flag(value: &Yaml) -> Option<bool> {
    match value {
        Yaml::Text(text) if ["true", "yes", "on"].contains(&text.to_lowercase().as_str()) => Some(true),
        Yaml::Null | Yaml::Bool(_) | Yaml::Int(_) => Some(value.is_truthy()),
        _ => None,
    }
}

fn whole<T: TryFrom<i128>>(value: &Yaml) -> Option<T> {
    let number = match value {
        Yaml::Int(number) => *number,
        Yaml::Float(number) if number.fract() == 0.0 => *number as i128,
        Yaml::Text(text) => text.trim().parse().ok()?,
        _ => return None,
    };
    number.try_into().ok()
}

fn size(value: &Yaml) -> Option<Size> {
    parse_size(&text(value)?).map(Size)
}

fn duration(value: &Yaml) -> Option<Duration> {
    parse_duration(&text(value)?).filter(|duration| *duration <= LONGEST_SETTING)
}

fn socket(value: &Yaml) -> Option<SocketAddr> {
    let text = text(value)?;
    text.strip_prefix("localhost:").map_or(text.clone(), |port| format!("127.0.0.1:{port}")).parse().ok()
}
