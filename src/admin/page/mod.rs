//! The pages. Each is put together as one document that loads nothing but `/status`.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};

const STYLE: &str = include_str!("style.css");

pub static RELAY_PAGE: LazyLock<WebPage> =
    LazyLock::new(|| WebPage::new(include_str!("relay.html"), include_str!("relay.js")));
pub static FLEET_PAGE: LazyLock<WebPage> =
    LazyLock::new(|| WebPage::new(include_str!("fleet.html"), include_str!("fleet.js")));

/// A document, and its content security policy.
pub struct WebPage {
    pub html: String,
    /// Allows its style and its script alone, so that even a name taken for markup could run nothing.
    pub policy: String,
}

impl WebPage {
    fn new(body: &str, own_script: &str) -> Self {
        let script = [include_str!("common.js"), own_script].concat();
        let hash = |text: &str| BASE64_STANDARD.encode(openssl::sha::sha256(text.as_bytes()));
        Self {
            html: format!(include_str!("frame.html"), style = STYLE, body = body, script = script),
            policy: format!(
                "default-src 'none'; style-src 'sha256-{}'; script-src 'sha256-{}'; connect-src 'self'; \
                 img-src data:; base-uri 'none'; form-action 'none'",
                hash(STYLE),
                hash(&script)
            ),
        }
    }
}
