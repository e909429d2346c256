//! The few parts of an X.509 certificate that are needed here. webpki checks the rest.

use der::asn1::{Any, AnyRef, GeneralizedTime, ObjectIdentifier, OctetStringRef, UtcTime};
use der::{Decode, Encode, Reader, SliceReader, Tag, TagNumber, Tagged};
use rustls::pki_types::{CertificateDer, UnixTime};

const COMMON_NAME: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.5.4.3");
const ALTERNATIVE_NAMES: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.5.29.17");
const BASIC_CONSTRAINTS: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.5.29.19");

const VERSION: Tag = Tag::ContextSpecific { constructed: true, number: TagNumber(0) };
const EXTENSIONS: Tag = Tag::ContextSpecific { constructed: true, number: TagNumber(3) };
/// The integer 2, which stands for version 3.
const VERSION_3: &[u8] = &[2, 1, 2];

/// The names are those of RFC 5280, section 4.1.
pub struct Certificate<'a> {
    /// The signed part, the signature's algorithm, and the signature.
    parts: [AnyRef<'a>; 3],
    /// The serial number, the signature's algorithm, the issuer, the validity, the subject and the key.
    fields: [AnyRef<'a>; 6],
    extensions: Vec<AnyRef<'a>>,
    pub not_before: UnixTime,
    pub not_after: UnixTime,
}

/// A certificate in a form that webpki reads. See [`Certificate::as_version_3_leaf`].
#[derive(Debug)]
pub struct Rewritten {
    pub der: CertificateDer<'static>,
    pub signed_part: Vec<u8>,
    /// What the issuer really signed.
    pub original_signed_part: Vec<u8>,
}

impl<'a> Certificate<'a> {
    /// `None` if it is malformed. No signature is checked.
    pub fn parse(der: &'a [u8]) -> Option<Self> {
        let parts: [_; 3] = items(AnyRef::from_der(der).ok()?)?.try_into().ok()?;
        let signed = items(parts[0])?;
        let after_version = &signed[usize::from(signed.first()?.tag() == VERSION)..];
        let (&fields, optional) = after_version.split_first_chunk::<6>()?;
        let extensions = match optional.last().filter(|last| last.tag() == EXTENSIONS) {
            Some(list) => items(AnyRef::from_der(list.value()).ok()?)?,
            None => Vec::new(),
        };
        let [from, until] = items(fields[3])?.try_into().ok()?;
        Some(Self { parts, fields, extensions, not_before: time(from)?, not_after: time(until)? })
    }

    pub fn issuer(&self) -> &'a [u8] {
        self.fields[2].value()
    }

    pub fn subject(&self) -> &'a [u8] {
        self.fields[4].value()
    }

    /// With its algorithm, in DER.
    pub fn public_key(&self) -> Option<Vec<u8>> {
        self.fields[5].to_der().ok()
    }

    pub fn is_self_issued(&self) -> bool {
        self.issuer() == self.subject()
    }

    /// The subject's first one.
    pub fn common_name(&self) -> Option<&'a [u8]> {
        let mut attributes = items(self.fields[4])?.into_iter().filter_map(items).flatten();
        attributes.find_map(|attribute| value_if(attribute, COMMON_NAME)).map(AnyRef::value)
    }

    pub fn has_alternative_names(&self) -> bool {
        self.extension(ALTERNATIVE_NAMES).is_some()
    }

    /// Whether it may sign others. A root from before version 3 has no way to say so.
    pub fn is_authority(&self) -> bool {
        let says_so = |constraints: AnyRef<'_>| {
            let inner = constraints.decode_as::<&OctetStringRef>().ok()?.as_bytes();
            items(AnyRef::from_der(inner).ok()?)?.first()?.decode_as::<bool>().ok()
        };
        let constraints = self.extension(BASIC_CONSTRAINTS);
        constraints.map_or(self.is_self_issued(), |it| says_so(it) == Some(true))
    }

    /// The same certificate as version 3, and without basic constraints.
    ///
    /// webpki refuses a peer's certificate of version 1, as `openssl x509 -req` makes them, and one
    /// that may also sign others, as `openssl req -x509` makes them. Redis takes both. Neither change
    /// gives the certificate any right that it lacks.
    pub fn as_version_3_leaf(&self) -> Option<Rewritten> {
        let mut kept = self.extensions.clone();
        kept.retain(|&extension| value_if(extension, BASIC_CONSTRAINTS).is_none());
        let extensions = joined(EXTENSIONS, &[joined(Tag::Sequence, &kept)?.to_ref()])?;
        let mut fields = vec![AnyRef::new(VERSION, VERSION_3).ok()?];
        fields.extend(self.fields);
        fields.extend((!kept.is_empty()).then(|| extensions.to_ref()));
        let signed = joined(Tag::Sequence, &fields)?;
        let whole = joined(Tag::Sequence, &[signed.to_ref(), self.parts[1], self.parts[2]])?;
        Some(Rewritten {
            der: whole.to_der().ok()?.into(),
            signed_part: signed.to_der().ok()?,
            original_signed_part: self.parts[0].to_der().ok()?,
        })
    }

    fn extension(&self, id: ObjectIdentifier) -> Option<AnyRef<'a>> {
        self.extensions.iter().find_map(|&extension| value_if(extension, id))
    }
}

/// The items of a sequence or a set.
fn items(list: AnyRef<'_>) -> Option<Vec<AnyRef<'_>>> {
    let (mut reader, mut items) = (SliceReader::new(list.value()).ok()?, Vec::new());
    while !reader.is_finished() {
        items.push(AnyRef::decode(&mut reader).ok()?);
    }
    Some(items)
}

fn joined(tag: Tag, items: &[AnyRef<'_>]) -> Option<Any> {
    let encoded: Vec<_> = items.iter().map(|item| item.to_der().ok()).collect::<Option<_>>()?;
    Any::new(tag, encoded.concat()).ok()
}

/// The value of an attribute or an extension, if it is the one with this id.
fn value_if(pair: AnyRef<'_>, id: ObjectIdentifier) -> Option<AnyRef<'_>> {
    let [name, .., value] = items(pair)?[..] else { return None };
    (name.value() == id.as_bytes()).then_some(value)
}

fn time(value: AnyRef<'_>) -> Option<UnixTime> {
    let short = value.decode_as::<UtcTime>().map(|time| time.to_unix_duration());
    let long = |_| value.decode_as::<GeneralizedTime>().map(|time| time.to_unix_duration());
    short.or_else(long).ok().map(UnixTime::since_unix_epoch)
}
