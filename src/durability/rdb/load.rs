//! Reads a file into a keyspace.

use std::io::Read;

use super::format::{Dialect, SCRIPT_FIELD, records, types};
use super::input::Input;
use super::stream::extras;
use super::{Fault, RdbError, values};
use crate::resp::number::parse_int;
use crate::store::{Millis, Text, Tx, Usage};

const BUFFER_LEN: usize = 128 << 10;
/// Longer strings keep the buffer that they were read into.
const MAX_COPIED_LEN: usize = 64 << 10;
const FIRST_VERSION_WITH_CHECKSUM: u16 = 5;

/// What a file held besides keys.
#[derive(Debug, Default)]
pub struct Loaded {
    /// The sources of the function libraries.
    pub functions: Vec<Vec<u8>>,
    /// The sources of the scripts.
    pub scripts: Vec<Vec<u8>>,
    pub keys: u64,
    /// The length of the RDB data. The source may have been read further.
    pub len: u64,
    /// False for a file written with `rdbchecksum no`, which tidelock never does.
    pub has_checksum: bool,
    aux: Vec<(Vec<u8>, Vec<u8>)>,
}

impl Loaded {
    pub fn aux(&self, name: &str) -> Option<&[u8]> {
        self.aux.iter().find(|(found, _)| found == name.as_bytes()).map(|(_, value)| &value[..])
    }

    pub fn aux_int(&self, name: &str) -> Option<i64> {
        self.aux(name).and_then(parse_int)
    }
}

/// Whether a file that starts with these bytes, six or more, claims to be an RDB file.
pub fn is_rdb(start: &[u8]) -> bool {
    start.starts_with(b"REDIS") || start.starts_with(b"VALKEY")
}

/// Loads every key, expired or not, into an empty `tx`, which is to be thrown away after an error.
/// `source` needs no buffering.
pub fn load(mut source: impl Read, tx: &mut Tx) -> Result<Loaded, RdbError> {
    let mut loader = Loader {
        input: Input::new(&mut source, BUFFER_LEN, u32::MAX as usize),
        tx,
        loaded: Loaded::default(),
        key: Vec::new(),
        is_in_key: false,
        usage: None,
        string: Vec::new(),
        stream_extras: extras::Fields::default(),
        empty_keys: 0,
    };
    match loader.file() {
        Ok(()) => Ok(loader.loaded),
        Err(fault) => {
            let key = loader.is_in_key.then_some(loader.key);
            Err(RdbError { fault, offset: loader.input.offset(), key })
        }
    }
}

struct Loader<'a> {
    input: Input<'a>,
    tx: &'a mut Tx,
    loaded: Loaded,
    key: Vec<u8>,
    is_in_key: bool,
    /// What the file has said of the next key's use.
    usage: Option<Usage>,
    string: Vec<u8>,
    stream_extras: extras::Fields,
    empty_keys: u64,
}

impl Loader<'_> {
    fn file(&mut self) -> Result<(), Fault> {
        let (version, dialect) = self.header()?;
        let (mut db, mut expiry) = (0, None);
        loop {
            match self.input.byte()? {
                records::END => return self.trailer(version),
                records::SELECT => db = self.input.length()?,
                records::EXPIRY_MILLIS => expiry = Some(i64::from_le_bytes(self.input.array()?)),
                records::EXPIRY_SECONDS => {
                    expiry = Some(Millis::from(i32::from_le_bytes(self.input.array()?)) * 1000);
                }
                records::AUX => self.aux()?,
                records::FUNCTION => self.loaded.functions.push(self.input.string()?),
                records::FREQUENCY => self.usage = Some(Usage::Frequency(self.input.byte()?)),
                records::IDLE_TIME => self.usage = Some(Usage::IdleSeconds(self.input.length()?)),
                records::DB_SIZES => self.skip_lengths(2)?,
                records::SLOT_SIZES => self.skip_lengths(3)?,
                records::MODULE_STATE => self.skip_module_state()?,
                records::KEY_METADATA_OR_SLOT_IMPORT => self.refuse_metadata(dialect)?,
                encoding => self.entry(encoding, dialect, db, expiry.take())?,
            }
        }
    }

    fn header(&mut self) -> Result<(u16, Dialect), Fault> {
        const NOT_RDB: Fault = Fault::Damaged("it does not start like an RDB file");
        let header = self.input.array::<9>()?;
        let digits = header.strip_prefix(b"REDIS").or(header.strip_prefix(b"VALKEY"));
        let version = digits.and_then(|digits| str::from_utf8(digits).ok()?.parse().ok());
        let version = version.filter(|&version| version > 0).ok_or(NOT_RDB)?;
        let dialect = Dialect::of_version(version).ok_or_else(|| {
            Fault::Unsupported(format!(
                "RDB version {version} is not one that tidelock reads, which are those of Redis up \
                 to 8.8 and Valkey up to 9.1"
            ))
        })?;
        Ok((version, dialect))
    }

    fn trailer(&mut self, version: u16) -> Result<(), Fault> {
        if version >= FIRST_VERSION_WITH_CHECKSUM {
            let found = self.input.checksum();
            let stated = u64::from_le_bytes(self.input.array()?);
            if stated != found && stated != 0 {
                return Err(Fault::Damaged("the checksum does not match the bytes before it"));
            }
            self.loaded.has_checksum = stated == found;
        }
        if self.empty_keys > 0 {
            tracing::warn!("Left out {} keys that hold empty collections", self.empty_keys);
        }
        self.loaded.len = self.input.offset();
        Ok(())
    }

    fn aux(&mut self) -> Result<(), Fault> {
        let (name, value) = (self.input.string()?, self.input.string()?);
        if name == SCRIPT_FIELD.as_bytes() {
            self.loaded.scripts.push(value);
        } else if let Some(value) = self.stream_extras.take(&name, value) {
            self.loaded.aux.push((name, value));
        }
        Ok(())
    }

    #[inline]
    fn entry(
        &mut self,
        encoding: u8,
        dialect: Dialect,
        db: u64,
        expiry: Option<Millis>,
    ) -> Result<(), Fault> {
        self.input.string_into(&mut self.key)?;
        self.is_in_key = true;
        let databases = self.tx.dbs().len();
        if db >= databases as u64 {
            return Err(Fault::Unsupported(format!(
                "it is in database {db}, and `databases` is only {databases}. Raise that setting"
            )));
        }
        let (db, key, usage) = (db as usize, &self.key[..], self.usage.take());
        let is_new = if encoding == types::STRING {
            self.input.string_into(&mut self.string)?;
            if self.string.len() <= MAX_COPIED_LEN {
                self.tx.load_string(db, key, Text::Bytes(&self.string), expiry)
            } else {
                self.tx.load(db, key, values::string(std::mem::take(&mut self.string)), expiry)
            }
        } else {
            let Some(mut value) = values::read(&mut self.input, encoding, dialect)? else {
                // Bugs in old versions of Redis left such keys, and later versions drop them too.
                self.empty_keys += 1;
                self.is_in_key = false;
                return Ok(());
            };
            self.stream_extras.apply_to(&mut value)?;
            self.tx.load(db, key, value, expiry)
        };
        if !is_new {
            return Err(Fault::Damaged("a key that is there twice"));
        }
        if usage.is_some() {
            self.tx.set_usage(db, key, usage);
        }
        self.is_in_key = false;
        self.loaded.keys += 1;
        Ok(())
    }

    fn skip_lengths(&mut self, count: usize) -> Result<(), Fault> {
        (0..count).try_for_each(|_| self.input.length().map(drop))
    }

    /// The modules that come with Redis 8 save some state of their own even when no key uses them.
    fn skip_module_state(&mut self) -> Result<(), Fault> {
        let module = values::module_name(self.input.length()?);
        self.skip_module_fields()?;
        tracing::warn!("Left out the state of the module {module}, which belongs to no key");
        Ok(())
    }

    fn skip_module_fields(&mut self) -> Result<(), Fault> {
        loop {
            match self.input.length()? {
                0 => return Ok(()),
                1 | 2 => self.skip_lengths(1)?,
                3 => drop(self.input.array::<4>()?),
                4 => drop(self.input.array::<8>()?),
                5 => self.input.string_into(&mut self.string)?,
                _ => return Err(Fault::Damaged("a module's field of no known kind")),
            }
        }
    }

    /// Only a record with no metadata in it passes.
    fn refuse_metadata(&mut self, dialect: Dialect) -> Result<(), Fault> {
        if dialect == Dialect::Valkey {
            let text = "a cluster slot is half imported. Let the migration end, and save again";
            return Err(Fault::Unsupported(text.into()));
        }
        let count = self.input.length()?;
        if count == 0 {
            return Ok(());
        }
        // The key's name comes after its metadata and its type.
        for _ in 0..count {
            self.input.array::<4>()?;
            self.skip_module_fields()?;
        }
        self.input.byte()?;
        self.input.string_into(&mut self.key)?;
        self.is_in_key = true;
        Err(values::cannot_hold("metadata from a module"))
    }
}
