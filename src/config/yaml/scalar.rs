//! The types of unquoted scalars: YAML 1.1, except that Salt reads `010` as ten and leaves dates as text.

use super::Yaml;

pub fn resolve(text: &str) -> Yaml {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Yaml::Null,
        "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => Yaml::Bool(true),
        "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => Yaml::Bool(false),
        _ => (integer(text).map(Yaml::Int))
            .or_else(|| float(text).map(Yaml::Float))
            .unwrap_or_else(|| Yaml::Text(text.into())),
    }
}

fn integer(text: &str) -> Option<i128> {
    let (sign, body) = split_sign(text);
    let magnitude = if let Some(hex) = body.strip_prefix("0x") {
        digits(hex, 16)?
    } else if let Some(binary) = body.strip_prefix("0b") {
        digits(binary, 2)?
    } else if body.starts_with('0') {
        // Salt strips the zeros that make a number octal, but only where no sign comes before them.
        let octal = digits(body, 8)?;
        if body.len() == text.len() { digits(body, 10)? } else { octal }
    } else {
        base_sixty(body)?
    };
    Some(i128::from(sign) * magnitude)
}

fn float(text: &str) -> Option<f64> {
    let (sign, body) = split_sign(text);
    let signed = body.len() < text.len();
    let (whole, rest) = body.split_once('.')?;
    let magnitude = match (whole, rest) {
        ("", "inf" | "Inf" | "INF") => f64::INFINITY,
        ("", "nan" | "NaN" | "NAN") if !signed => f64::NAN,
        ("", _) if signed || !rest.starts_with(|c: char| c.is_ascii_digit()) => return None,
        _ => {
            let (fraction, exponent) = rest.split_at(rest.find(['e', 'E']).unwrap_or(rest.len()));
            let exponent_is_signed = exponent.get(1..).is_none_or(|power| power.starts_with(['+', '-']));
            if !exponent_is_signed || !fraction.chars().all(|c| c.is_ascii_digit() || c == '_') {
                return None;
            }
            let whole = if whole.is_empty() { 0 } else { base_sixty(whole)? };
            format!("{whole}.{}0{exponent}", fraction.replace('_', "")).parse().ok()?
        }
    };
    Some(f64::from(sign) * magnitude)
}

fn split_sign(text: &str) -> (i8, &str) {
    match text.strip_prefix('-') {
        Some(body) => (-1, body),
        None => (1, text.strip_prefix('+').unwrap_or(text)),
    }
}

/// A decimal number, with any `:30` places after it.
fn base_sixty(text: &str) -> Option<i128> {
    let mut places = text.split(':');
    let first = places.next().filter(|first| !first.starts_with('_'))?;
    places.try_fold(digits(first, 10)?, |sum, place| {
        let value =
            digits(place, 10).filter(|value| *value < 60 && place.len() <= 2 && !place.contains('_'))?;
        sum.checked_mul(60)?.checked_add(value)
    })
}

fn digits(text: &str, radix: u32) -> Option<i128> {
    let valid = text.chars().all(|c| c.is_digit(radix) || c == '_');
    valid.then(|| i128::from_str_radix(&text.replace('_', ""), radix).ok())?
}
