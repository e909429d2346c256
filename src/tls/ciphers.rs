//! Which cipher suites `tls-protocols`, `tls-ciphers` and `tls-ciphersuites` select.
//!
//! Their values are written for OpenSSL, which has many more suites. What is not offered here is
//! passed over, so a value selects those of its suites that rustls has, and never any other.

use rustls::SupportedCipherSuite as Suite;
use rustls::crypto::ring::cipher_suite::*;

use crate::config::TlsSettings;

/// Each suite of TLS 1.2, with its name and the groups that it is in, as in ciphers(1).
#[rustfmt::skip]
static TLS_12: [(&Suite, &str); 6] = [
    (&TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384, "ECDHE-ECDSA-AES256-GCM-SHA384 aECDSA ECDSA AES AESGCM AES256 FIPS"),
    (&TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384, "ECDHE-RSA-AES256-GCM-SHA384 aRSA AES AESGCM AES256 FIPS"),
    (&TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256, "ECDHE-ECDSA-CHACHA20-POLY1305 aECDSA ECDSA CHACHA20"),
    (&TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256, "ECDHE-RSA-CHACHA20-POLY1305 aRSA CHACHA20"),
    (&TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256, "ECDHE-ECDSA-AES128-GCM-SHA256 aECDSA ECDSA AES AESGCM AES128 FIPS"),
    (&TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256, "ECDHE-RSA-AES128-GCM-SHA256 aRSA AES AESGCM AES128 FIPS"),
];
/// The groups that all of them are in. The last is how Red Hat's OpenSSL names its default.
const ALL_OF_TLS_12: &str =
    "ALL DEFAULT HIGH TLSv1.2 ECDH ECDHE EECDH kECDHE kEECDH PROFILE=SYSTEM";
/// A value with none of these in it names nothing that OpenSSL has either.
const PARTS_OF_OTHER_NAMES: &str = "AES ARIA CAMELLIA CHACHA DES DH MEDIUM PSK RC4 RSA SHA TLSv1";

static TLS_13: [(&Suite, &str); 3] = [
    (&TLS13_AES_256_GCM_SHA384, "TLS_AES_256_GCM_SHA384"),
    (&TLS13_CHACHA20_POLY1305_SHA256, "TLS_CHACHA20_POLY1305_SHA256"),
    (&TLS13_AES_128_GCM_SHA256, "TLS_AES_128_GCM_SHA256"),
];

/// At least one suite, most preferred first. A version of TLS that is left with none is off.
pub fn select(settings: &TlsSettings, warnings: &mut Vec<String>) -> Result<Vec<Suite>, String> {
    let (has_12, has_13) = versions(&settings.protocols, warnings)?;
    let (old, new) = (tls_12_suites(&settings.ciphers), tls_13_suites(&settings.ciphersuites));
    let offered = |suites: &[(&Suite, &'static str)]| {
        let names = suites.iter().filter_map(|(_, names)| names.split(' ').next());
        format!("it selects none of {}", Vec::from_iter(names).join(", "))
    };
    if has_13 && new.is_empty() {
        return Err(format!("tls-ciphersuites: {}", offered(&TLS_13)));
    }
    if has_12 && old.is_empty() {
        let names_others = PARTS_OF_OTHER_NAMES.split(' ').any(|it| settings.ciphers.contains(it));
        if !has_13 || !names_others {
            return Err(format!("tls-ciphers: {}", offered(&TLS_12)));
        }
        warnings.push(format!("tls-ciphers: {}, so only TLS 1.3 is offered", offered(&TLS_12)));
    }
    Ok(new.into_iter().filter(|_| has_13).chain(old.into_iter().filter(|_| has_12)).collect())
}

/// Whether TLS 1.2 and TLS 1.3 are wanted.
fn versions(protocols: &str, warnings: &mut Vec<String>) -> Result<(bool, bool), String> {
    let (mut has_old, mut has_12, mut has_13) = (false, false, false);
    for name in protocols.split_ascii_whitespace() {
        match &name.to_ascii_lowercase()[..] {
            "tlsv1" | "tlsv1.1" => has_old = true,
            "tlsv1.2" => has_12 = true,
            "tlsv1.3" => has_13 = true,
            _ => return Err("tls-protocols: give TLSv1.2, TLSv1.3, or both with a space".into()),
        }
    }
    const TOO_OLD: &str = "tls-protocols: versions before TLSv1.2 are not supported";
    match (has_old, has_12 || has_13) {
        (true, false) => return Err(TOO_OLD.into()),
        (true, true) => warnings.push(format!("{TOO_OLD}, so only the others are offered")),
        (false, false) => return Ok((true, true)),
        (false, true) => {}
    }
    Ok((has_12, has_13))
}

fn tls_13_suites(list: &str) -> Vec<Suite> {
    if list.is_empty() {
        return TLS_13.iter().map(|(suite, _)| **suite).collect();
    }
    let find = |name: &str| TLS_13.iter().find(|(_, own)| own.eq_ignore_ascii_case(name));
    list.split([':', ',', ' ']).filter_map(find).map(|(suite, _)| **suite).collect()
}

/// Works through a cipher list as ciphers(1) describes it.
fn tls_12_suites(list: &str) -> Vec<Suite> {
    let (mut chosen, mut banned) = (Vec::<usize>::new(), Vec::new());
    for word in if list.is_empty() { "DEFAULT" } else { list }.split([':', ',', ' ', ';']) {
        let (word, command) = word.split_once('@').unwrap_or((word, ""));
        let names = word.trim_start_matches(['!', '-', '+']);
        let matches = |&at: &usize| {
            let (suite, own) = TLS_12[at];
            let groups =
                own.split(' ').chain(ALL_OF_TLS_12.split(' ')).chain(suite.suite().as_str());
            names.split('+').all(|name| groups.clone().any(|group| group == name))
        };
        let matching = (0..TLS_12.len()).filter(matches);
        match word.chars().next() {
            Some('!') => banned.extend(matching),
            Some('-') => chosen.retain(|at| !matches(at)),
            Some('+') => chosen.sort_by_key(matches),
            _ => chosen.extend(Vec::from_iter(matching.filter(|at| !chosen.contains(at)))),
        }
        let is_weaker = |&at: &usize| TLS_12[at].1.contains("AES128");
        match command {
            "STRENGTH" => chosen.sort_by_key(is_weaker),
            "SECLEVEL=4" | "SECLEVEL=5" => banned.extend((0..TLS_12.len()).filter(is_weaker)),
            _ => {}
        }
    }
    chosen.into_iter().filter(|at| !banned.contains(at)).map(|at| *TLS_12[at].0).collect()
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn a_cipher_list_selects_what_openssl_selects() {
        let name = |suite: &Suite| {
            TLS_12.iter().find(|(own, _)| *own == suite).unwrap().1.split(' ').next().unwrap()
        };
        for list in [
            "DEFAULT:!MEDIUM",
            "HIGH:!aNULL:!MD5:!RC4:!SHA256:!RSA",
            "EECDH+AESGCM:EDH+AESGCM",
            "ECDHE+CHACHA20:ECDHE+AES128, ECDHE+AES256 +aECDSA",
            "ECDHE-RSA-AES128-GCM-SHA256:DHE-RSA-AES256-GCM-SHA384:ECDHE-ECDSA-CHACHA20-POLY1305",
            "AES128:AES256:@STRENGTH",
            "ALL:-AES:!aRSA:AES128:aRSA",
            "TLSv1.2+FIPS:kRSA+FIPS:!eNULL",
            "DEFAULT@SECLEVEL=1",
            "AES256-SHA",
        ] {
            let output = Command::new("openssl").args(["ciphers", list]).output().unwrap();
            assert!(output.status.success(), "{list}");
            let theirs = String::from_utf8(output.stdout).unwrap();
            let is_ours = |it: &&str| TLS_12.iter().any(|(suite, _)| name(suite) == *it);
            let theirs = Vec::from_iter(theirs.trim().split(':').filter(is_ours));
            assert_eq!(Vec::from_iter(tls_12_suites(list).iter().map(name)), theirs, "{list}");
        }
    }
}
