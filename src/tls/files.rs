//! Certificates and private keys in PEM files. No error here quotes a file's contents.

use std::fs;
use std::path::{Path, PathBuf};

use aes::{Aes128, Aes192, Aes256};
use cbc::Decryptor;
use cbc::cipher::block_padding::Pkcs7;
use cbc::cipher::{BlockModeDecrypt, KeyIvInit};
use des::TdesEde3;
use md5::{Digest, Md5};
use pem::Pem;
use pkcs8::EncryptedPrivateKeyInfoRef;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

const MAX_FILE_BYTES: u64 = 16 << 20;
const WRONG_PASSPHRASE: &str = "the passphrase does not open its key";
const UNKNOWN_ENCRYPTION: &str = "its key is encrypted in a way that is not supported; convert it with `openssl pkcs8 -topk8 -v2 aes256`";

/// A file, with the setting or flag that named it.
pub struct Source {
    pub setting: &'static str,
    pub path: PathBuf,
}

impl Source {
    pub fn fault(&self, reason: impl std::fmt::Display) -> String {
        format!("{} {}: {reason}", self.setting, self.path.display())
    }

    /// At least one, in the file's order.
    pub fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, String> {
        let found = certificates(&self.path).map_err(|reason| self.fault(reason))?;
        if found.is_empty() { Err(self.fault("it holds no certificate in PEM")) } else { Ok(found) }
    }

    /// The certificates in a folder. If `openssl rehash` has been run there, only those that it has
    /// linked count, as for OpenSSL.
    pub fn certificates_in_folder(&self) -> Result<Vec<CertificateDer<'static>>, String> {
        let entries = fs::read_dir(&self.path).map_err(|error| self.fault(error))?;
        let paths = entries.flatten().map(|entry| entry.path()).filter(|path| path.is_file());
        let (linked, mut others): (Vec<_>, Vec<_>) = paths.partition(|path| is_hash_name(path));
        others.retain(|path| {
            let ending = path.extension().unwrap_or_default();
            ["pem", "crt", "cer"].iter().any(|known| ending.eq_ignore_ascii_case(known))
        });
        let mut found = Vec::new();
        for path in if linked.is_empty() { others } else { linked } {
            let file = Self { setting: self.setting, path };
            found.extend(certificates(&file.path).map_err(|reason| file.fault(reason))?);
        }
        Ok(found)
    }

    /// The file's first private key. `passphrase_setting` is how the user would give a passphrase.
    pub fn private_key(
        &self,
        passphrase: &[u8],
        passphrase_setting: &str,
    ) -> Result<PrivateKeyDer<'static>, String> {
        let sections = sections(&self.path).map_err(|reason| self.fault(reason))?;
        let section = sections.into_iter().find(|section| section.tag().ends_with("PRIVATE KEY"));
        let section = section.ok_or_else(|| self.fault("it holds no private key in PEM"))?;
        let der = match (section.tag(), section.headers().get("DEK-Info")) {
            ("ENCRYPTED PRIVATE KEY", _) | (_, Some(_)) if passphrase.is_empty() => {
                return Err(self.fault(format!("its key is encrypted; set {passphrase_setting}")));
            }
            ("ENCRYPTED PRIVATE KEY", _) => decrypt_pkcs8(section.contents(), passphrase),
            (_, Some(method)) => decrypt_traditional(method, section.contents(), passphrase),
            _ => Ok(section.contents().into()),
        };
        let der = der.map_err(|reason| self.fault(reason))?;
        der.try_into().map_err(|_| self.fault("its key is not in PKCS#1, PKCS#8 or SEC1 form"))
    }
}

/// Such as `5ed36f99.0`.
fn is_hash_name(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.split_once('.').is_some_and(|(hash, number)| {
        hash.len() == 8 && u32::from_str_radix(hash, 16).is_ok() && number.parse::<u32>().is_ok()
    })
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let wanted = sections(path)?.into_iter().filter(|section| section.tag() == "CERTIFICATE");
    Ok(wanted.map(|section| section.into_contents().into()).collect())
}

fn sections(path: &Path) -> Result<Vec<Pem>, String> {
    let about = fs::metadata(path).map_err(|error| error.to_string())?;
    // Reading a pipe or a device could take for ever, and CONFIG SET holds up all clients.
    if !about.is_file() || about.len() > MAX_FILE_BYTES {
        return Err("it must be a regular file of at most 16 MB".into());
    }
    let bytes = fs::read(path).map_err(|error| error.to_string())?;
    // The parser takes any blank line for the end of a section's headers, so only that one is kept.
    let mut text = String::new();
    for line in String::from_utf8_lossy(&bytes).split(['\r', '\n']).map(str::trim) {
        if !line.is_empty() {
            text.extend([line, if line.starts_with("DEK-Info:") { "\n\n" } else { "\n" }]);
        }
    }
    let begun = text.matches("-----BEGIN ").count();
    let whole = pem::parse_many(text).ok().filter(|sections| sections.len() == begun);
    whole.ok_or("its PEM is damaged or cut short".into())
}

fn decrypt_pkcs8(der: &[u8], passphrase: &[u8]) -> Result<Vec<u8>, &'static str> {
    let encrypted = EncryptedPrivateKeyInfoRef::try_from(der).map_err(|_| UNKNOWN_ENCRYPTION)?;
    encrypted.encryption_algorithm.pbes2().ok_or(UNKNOWN_ENCRYPTION)?;
    Ok(encrypted.decrypt(passphrase).map_err(|_| WRONG_PASSPHRASE)?.as_bytes().into())
}

/// OpenSSL's form from before PKCS#8. `method` is a cipher's name, a comma and the IV in hexadecimal.
fn decrypt_traditional(
    method: &str,
    encrypted: &[u8],
    passphrase: &[u8],
) -> Result<Vec<u8>, &'static str> {
    let (cipher, iv) = method.split_once(',').ok_or(UNKNOWN_ENCRYPTION)?;
    let iv = hex::decode(iv.trim()).map_err(|_| UNKNOWN_ENCRYPTION)?;
    let salt = iv.get(..8).ok_or(UNKNOWN_ENCRYPTION)?;
    // As EVP_BytesToKey(3) describes it, with MD5 and one round.
    let first = Md5::digest([passphrase, salt].concat());
    let key = [first, Md5::digest([&first[..], passphrase, salt].concat())].concat();
    match cipher.trim() {
        "AES-128-CBC" => decrypt::<Decryptor<Aes128>>(&key, &iv, encrypted),
        "AES-192-CBC" => decrypt::<Decryptor<Aes192>>(&key, &iv, encrypted),
        "AES-256-CBC" => decrypt::<Decryptor<Aes256>>(&key, &iv, encrypted),
        "DES-EDE3-CBC" => decrypt::<Decryptor<TdesEde3>>(&key, &iv, encrypted),
        _ => Err(UNKNOWN_ENCRYPTION),
    }
}

fn decrypt<Mode: KeyIvInit + BlockModeDecrypt>(
    key: &[u8],
    iv: &[u8],
    encrypted: &[u8],
) -> Result<Vec<u8>, &'static str> {
    let mode = Mode::new_from_slices(&key[..Mode::key_size()], iv).or(Err(UNKNOWN_ENCRYPTION))?;
    let plain = mode.decrypt_padded_vec::<Pkcs7>(encrypted).ok();
    // One wrong passphrase in 256 gives valid padding.
    plain.filter(|der| PrivateKeyDer::try_from(&der[..]).is_ok()).ok_or(WRONG_PASSPHRASE)
}
