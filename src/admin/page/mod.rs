//! The page, put together as one document that loads nothing but `/status`.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};

const STYLE: &str = include_str!("style.css");
const SCRIPT: &str = include_str!("script.js");

pub static HTML: LazyLock<String> =
    LazyLock::new(|| format!(include_str!("page.html"), style = STYLE, script = SCRIPT));

/// Allows this style and this script alone, so that even a name taken for markup could run nothing.
pub static POLICY: LazyLock<String> = LazyLock::new(|| {
    let hash = |text: &str| BASE64_STANDARD.encode(openssl::sha::sha256(text.as_bytes()));
    format!(
        "default-src 'none'; style-src 'sha256-{}'; script-src 'sha256-{}'; connect-src 'self'; \
         img-src data:; base-uri 'none'; form-action 'none'",
        hash(STYLE),
        hash(SCRIPT)
    )
});
