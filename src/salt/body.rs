//! The packed fields of a request. Large values stay where the queue holds them until they are encrypted.

use bytes::Bytes;

/// A smaller value costs less to copy than to encrypt by a call of its own.
const LEAST_SHARED: usize = 4 << 10;

/// The bytes of a request before they are encrypted, in parts.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Body {
    own: Vec<u8>,
    /// Each large value, and the offset in `own` before which it belongs.
    shared: Vec<(usize, Bytes)>,
}

impl Body {
    /// An empty body with room for values of these lengths.
    pub fn with_room_for(lengths: impl Iterator<Item = usize>) -> Self {
        Vec::with_capacity(lengths.map(|length| length.min(LEAST_SHARED)).sum()).into()
    }

    /// The end of the body, to append to.
    pub fn end(&mut self) -> &mut Vec<u8> {
        &mut self.own
    }

    /// Appends `value`, which lies within `holder`.
    pub fn append(&mut self, holder: &Bytes, value: &[u8]) {
        if value.len() < LEAST_SHARED {
            self.own.extend_from_slice(value);
        } else {
            self.shared.push((self.own.len(), holder.slice_ref(value)));
        }
    }

    /// The bytes, in their order.
    pub fn parts(&self) -> Vec<&[u8]> {
        let (mut parts, mut start) = (Vec::with_capacity(2 * self.shared.len() + 1), 0);
        for &(offset, ref value) in &self.shared {
            parts.extend([&self.own[start..offset], value]);
            start = offset;
        }
        parts.push(&self.own[start..]);
        parts
    }

    pub fn size(&self) -> usize {
        self.own.len() + self.shared.iter().map(|(_, value)| value.len()).sum::<usize>()
    }
}

impl From<Vec<u8>> for Body {
    fn from(own: Vec<u8>) -> Self {
        Self { own, shared: Vec::new() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_keep_their_order_and_only_large_ones_are_shared() {
        let holder: Bytes = (0..=250).cycle().take(3 * LEAST_SHARED).collect();
        let (mut body, mut expected) = (Body::default(), Vec::new());
        let lengths = [LEAST_SHARED, 2 * LEAST_SHARED, 0, LEAST_SHARED - 1, 9, LEAST_SHARED + 1];
        for (start, length) in lengths.into_iter().enumerate() {
            let (key, value) = (vec![255; start / 2], &holder[start..start + length]);
            body.end().extend_from_slice(&key);
            body.append(&holder, value);
            expected.extend([&key, value].concat());
        }
        assert_eq!(body.parts().concat(), expected);
        assert_eq!(body.size(), expected.len());
        let shared = body.parts().into_iter().filter(|part| holder.as_ptr_range().contains(&part.as_ptr()));
        let shared: Vec<_> = shared.map(<[u8]>::len).collect();
        assert_eq!(shared, [LEAST_SHARED, 2 * LEAST_SHARED, LEAST_SHARED + 1]);
    }
}
