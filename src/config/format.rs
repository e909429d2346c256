//! How a setting's value is spelled. The reasons for a refusal are worded as Redis words them.

use std::ffi::OsStr;
use std::net::IpAddr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub type Parsed<T = ()> = Result<T, String>;

pub trait Format<T> {
    /// Whether a directive may give the value as several words.
    const MANY_WORDS: bool = false;
    /// Whether the value must be kept out of the log.
    const IS_SECRET: bool = false;

    fn parse(&self, text: &[u8], current: &T) -> Parsed<T>;
    fn show(&self, value: &T) -> Vec<u8>;
}

pub fn words(text: &[u8]) -> Parsed<Vec<&str>> {
    let text = str::from_utf8(text).map_err(|_| "argument is not valid UTF-8")?;
    Ok(text.split_ascii_whitespace().collect())
}

fn within<T: TryFrom<i128>>(value: i128, min: i64, max: i64) -> Parsed<T> {
    let fitting = (min.into()..=max.into()).contains(&value).then(|| T::try_from(value).ok());
    fitting.flatten().ok_or_else(|| format!("argument must be between {min} and {max} inclusive"))
}

fn number<T: std::str::FromStr>(text: &[u8]) -> Option<T> {
    str::from_utf8(text).ok()?.parse().ok()
}

/// An integer from the first bound to the second.
pub struct Int(pub i64, pub i64);

impl<T: TryFrom<i128> + ToString> Format<T> for Int {
    fn parse(&self, text: &[u8], _: &T) -> Parsed<T> {
        within(number(text).ok_or("argument couldn't be parsed into an integer")?, self.0, self.1)
    }

    fn show(&self, value: &T) -> Vec<u8> {
        value.to_string().into()
    }
}

/// A number of bytes between two bounds. `1k` is 1000 and `1kb` is 1024.
pub struct Size(pub i64, pub i64);

impl<T: TryFrom<i128> + ToString> Format<T> for Size {
    fn parse(&self, text: &[u8], _: &T) -> Parsed<T> {
        const INVALID: &str = "argument must be a memory value";
        let (digits, unit) = text.split_at(text.iter().take_while(|b| b.is_ascii_digit()).count());
        let unit: i128 = match &unit.to_ascii_lowercase()[..] {
            b"" | b"b" => 1,
            b"k" => 1000,
            b"m" => 1_000_000,
            b"g" => 1_000_000_000,
            b"kb" => 1 << 10,
            b"mb" => 1 << 20,
            b"gb" => 1 << 30,
            _ => return Err(INVALID.into()),
        };
        // A template leaves an empty value where no limit is meant, and Redis reads that as 0.
        let count = if text.is_empty() { 0 } else { number::<u64>(digits).ok_or(INVALID)? };
        within(unit * i128::from(count), self.0, self.1)
    }

    fn show(&self, value: &T) -> Vec<u8> {
        value.to_string().into()
    }
}

/// A file's permissions.
pub struct Octal;

impl Format<u32> for Octal {
    fn parse(&self, text: &[u8], _: &u32) -> Parsed<u32> {
        let mode = str::from_utf8(text).ok().and_then(|text| u32::from_str_radix(text, 8).ok());
        mode.filter(|&mode| mode <= 0o777).ok_or("argument must be an octal mode up to 777".into())
    }

    fn show(&self, value: &u32) -> Vec<u8> {
        format!("{value:o}").into()
    }
}

pub struct YesNo;

impl Format<bool> for YesNo {
    fn parse(&self, text: &[u8], current: &bool) -> Parsed<bool> {
        let choice = OneOf(&[("yes", true), ("no", false)]).parse(text, current);
        choice.map_err(|_| "argument must be 'yes' or 'no'".into())
    }

    fn show(&self, value: &bool) -> Vec<u8> {
        if *value { "yes" } else { "no" }.into()
    }
}

pub struct OneOf<T: 'static>(pub &'static [(&'static str, T)]);

impl<T: Copy + PartialEq> Format<T> for OneOf<T> {
    fn parse(&self, text: &[u8], _: &T) -> Parsed<T> {
        let found = self.0.iter().find(|(name, _)| name.as_bytes().eq_ignore_ascii_case(text));
        found.map(|&(_, value)| value).ok_or_else(|| {
            let names: Vec<_> = self.0.iter().map(|&(name, _)| name).collect();
            format!("argument(s) must be one of the following: {}", names.join(", "))
        })
    }

    fn show(&self, value: &T) -> Vec<u8> {
        self.0.iter().find(|(_, other)| other == value).map_or("", |(name, _)| name).into()
    }
}

/// Any bytes.
pub struct Secret;

impl Format<Vec<u8>> for Secret {
    const IS_SECRET: bool = true;

    fn parse(&self, text: &[u8], _: &Vec<u8>) -> Parsed<Vec<u8>> {
        Ok(text.into())
    }

    fn show(&self, value: &Vec<u8>) -> Vec<u8> {
        value.clone()
    }
}

/// A host's name or address, or nothing.
pub struct Host;

impl Format<String> for Host {
    fn parse(&self, text: &[u8], _: &String) -> Parsed<String> {
        let is_host = text.len() <= 255 && text.iter().all(u8::is_ascii_graphic);
        let host = is_host.then(|| String::from_utf8_lossy(text).into());
        host.ok_or("argument must be a host name or an address".into())
    }

    fn show(&self, value: &String) -> Vec<u8> {
        value.clone().into()
    }
}

/// A short name, or nothing.
pub struct Label;

impl Format<String> for Label {
    fn parse(&self, text: &[u8], _: &String) -> Parsed<String> {
        let is_line = |name: &&str| name.len() <= 255 && !name.contains(char::is_control);
        let name = str::from_utf8(text).ok().filter(is_line);
        name.map(String::from).ok_or("argument must be a name of at most 255 bytes".into())
    }

    fn show(&self, value: &String) -> Vec<u8> {
        value.clone().into()
    }
}

/// An IP address, or nothing.
pub struct OptionalAddress;

impl Format<Option<IpAddr>> for OptionalAddress {
    fn parse(&self, text: &[u8], _: &Option<IpAddr>) -> Parsed<Option<IpAddr>> {
        let address = || number(text).ok_or("argument must be an IP address".into());
        (!text.is_empty()).then(address).transpose()
    }

    fn show(&self, value: &Option<IpAddr>) -> Vec<u8> {
        value.map_or_else(Vec::new, |address| address.to_string().into())
    }
}

/// A name within the data folder. Files that turn saving off often give none, which changes nothing.
pub struct FileName;

impl Format<String> for FileName {
    fn parse(&self, text: &[u8], current: &String) -> Parsed<String> {
        if text.is_empty() {
            return Ok(current.clone());
        }
        let is_plain = |name: &&str| !matches!(*name, "." | "..") && !name.contains(['/', '\0']);
        let name = str::from_utf8(text).ok().filter(is_plain);
        name.map(String::from).ok_or("argument must be a plain file name, not a path".into())
    }

    fn show(&self, value: &String) -> Vec<u8> {
        value.clone().into()
    }
}

pub struct AnyPath;

impl Format<PathBuf> for AnyPath {
    fn parse(&self, text: &[u8], _: &PathBuf) -> Parsed<PathBuf> {
        self.parse(text, &None)?.ok_or("argument must not be empty".into())
    }

    fn show(&self, value: &PathBuf) -> Vec<u8> {
        value.as_os_str().as_bytes().into()
    }
}

impl Format<Option<PathBuf>> for AnyPath {
    fn parse(&self, text: &[u8], _: &Option<PathBuf>) -> Parsed<Option<PathBuf>> {
        Ok((!text.is_empty()).then(|| Path::new(OsStr::from_bytes(text)).into()))
    }

    fn show(&self, value: &Option<PathBuf>) -> Vec<u8> {
        value.as_ref().map_or_else(Vec::new, |path| self.show(path))
    }
}

pub struct Addresses;

impl Format<Vec<String>> for Addresses {
    const MANY_WORDS: bool = true;

    fn parse(&self, text: &[u8], _: &Vec<String>) -> Parsed<Vec<String>> {
        Ok(words(text)?.into_iter().map(String::from).collect())
    }

    fn show(&self, value: &Vec<String>) -> Vec<u8> {
        value.join(" ").into()
    }
}

/// `host port`, or `no one`.
pub struct Primary;

impl Format<Option<(String, u16)>> for Primary {
    const MANY_WORDS: bool = true;

    fn parse(&self, text: &[u8], _: &Option<(String, u16)>) -> Parsed<Option<(String, u16)>> {
        match words(text)?[..] {
            [] => Ok(None),
            [no, one] if no.eq_ignore_ascii_case("no") && one.eq_ignore_ascii_case("one") => {
                Ok(None)
            }
            [host, port] => Ok(Some((
                Host.parse(host.as_bytes(), &String::new())?,
                Int(1, 65535).parse(port.as_bytes(), &0)?,
            ))),
            _ => Err("argument must be a host and a port, or 'no one'".into()),
        }
    }

    fn show(&self, value: &Option<(String, u16)>) -> Vec<u8> {
        value.as_ref().map_or_else(Vec::new, |(host, port)| format!("{host} {port}").into())
    }
}

/// Pairs of seconds and changes.
pub struct SaveRules;

impl Format<Vec<(u64, u64)>> for SaveRules {
    const MANY_WORDS: bool = true;

    fn parse(&self, text: &[u8], _: &Vec<(u64, u64)>) -> Parsed<Vec<(u64, u64)>> {
        let rule = |pair: &[&str]| {
            let seconds = Int(1, i32::MAX.into()).parse(pair[0].as_bytes(), &0).ok()?;
            Some((seconds, pair.get(1)?.parse().ok()?))
        };
        let rules: Option<_> = words(text)?.chunks(2).map(rule).collect();
        rules.ok_or("Invalid save parameters".into())
    }

    fn show(&self, value: &Vec<(u64, u64)>) -> Vec<u8> {
        let rules: Vec<_> =
            value.iter().map(|(seconds, changes)| format!("{seconds} {changes}")).collect();
        rules.join(" ").into()
    }
}
