//! Nonces and IVs.

use std::cell::RefCell;

/// What ties a reply to its request: 32 random hex digits.
pub fn nonce() -> String {
    hex::encode(random::<16>())
}

/// A call into OpenSSL's generator costs the same for a few hundred bytes as for one.
pub fn random<const N: usize>() -> [u8; N] {
    const DRAWN_AT_ONCE: usize = 1024;
    thread_local!(static UNUSED: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });
    UNUSED.with_borrow_mut(|unused| {
        if unused.len() < N {
            unused.resize(DRAWN_AT_ONCE, 0);
            openssl::rand::rand_bytes(unused).expect("the system has a source of randomness");
        }
        let bytes = *unused.last_chunk().expect("it has just been filled");
        unused.truncate(unused.len() - N);
        bytes
    })
}
