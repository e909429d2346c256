//! Making a hash that is not under a key yet.

use super::{Field, Hash, SMALL_BUFFER, expiry};
use crate::store::keyed::Form;
use crate::store::pack_limits::MAX_PACKED_BYTES;
use crate::store::packed::{Encoded, Packed};
use crate::store::{Collection, Millis, PackLimits, Text};

impl Hash {
    /// Makes the packed form in one step, if the pairs fit it. Their fields must differ.
    pub fn packed(pairs: &[[Text<'_>; 2]], limits: &PackLimits) -> Option<Self> {
        let strings = pairs.as_flattened().iter().copied();
        let items = || Vec::from_iter(strings.clone().map(Encoded::new));
        fits(pairs.len(), strings.clone(), limits).then(|| Self(Form::Packed(Packed::of(&items()))))
    }

    /// The same for fields that may expire.
    pub fn packed_with_expiry(mut fields: Vec<Field<'_>>, limits: &PackLimits) -> Option<Self> {
        let strings = fields.iter().flat_map(|field| [field.name, field.value]);
        if !fits(fields.len(), strings, limits) {
            return None;
        }
        fields.sort_by_key(|field| field.expiry.unwrap_or(Millis::MAX));
        expiry::pack(fields.into_iter()).map(|packed| Self(Form::Packed(packed)))
    }
}

fn fits<'a>(
    count: usize,
    strings: impl Iterator<Item = Text<'a>> + Clone,
    limits: &PackLimits,
) -> bool {
    let lens = strings.map(|text| if let Text::Bytes(it) = text { it.len() } else { 0 });
    let long_bytes: usize = lens.clone().filter(|&len| len > limits.hash_string_len).sum();
    count <= limits.hash_fields
        && long_bytes <= SMALL_BUFFER
        && lens.sum::<usize>() <= MAX_PACKED_BYTES
}

/// Takes fields one by one, without searching a long buffer for each.
#[derive(Default)]
pub struct Builder(Hash);

impl Builder {
    /// Adds a field. False means that it was there already.
    pub fn insert(&mut self, field: &[u8], value: &[u8], expiry: Option<Millis>) -> bool {
        const QUICKLY_SEARCHED: usize = 48;
        let at = self.0.len();
        if self.0.is_packed() && (at == QUICKLY_SEARCHED || expiry.is_some()) {
            self.0 = self.0.to_large();
        }
        let is_new = self.0.insert(field, value);
        if is_new && let Form::Large(large) = &mut self.0.0 {
            large.set_expiry(at, expiry.map(expiry::clamp));
        }
        is_new
    }

    pub fn finish(self) -> Hash {
        let (hash, limits) = (self.0, &PackLimits::DEFAULT);
        let packed = if hash.is_packed() || hash.len() > limits.hash_fields {
            None
        } else if hash.soonest_expiry().is_some() {
            Hash::packed_with_expiry(hash.fields().collect(), limits)
        } else {
            Hash::packed(&Vec::from_iter(hash.iter().map(Into::into)), limits)
        };
        packed.unwrap_or(hash)
    }
}
