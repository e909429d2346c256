//! What a script's text shows about its calls, also on branches that no request takes.
//!
//! This only finds a fault sooner or saves a round trip. The checks that matter for correctness
//! run with every request.

use std::collections::HashSet;

use super::tokens::Tokens;

/// Commands and options whose outcome depends on the clock or on chance.
const UNREPEATABLE: [&str; 14] = [
    "TIME",
    "TTL",
    "PTTL",
    "HTTL",
    "HPTTL",
    "EX",
    "PX",
    "SETEX",
    "PSETEX",
    "SPOP",
    "SRANDMEMBER",
    "HRANDFIELD",
    "ZRANDMEMBER",
    "XADD",
];

/// A `redis.call(...)` or `redis.pcall(...)` in the text.
pub struct Site {
    pub line: u32,
    /// The leading arguments that are plain strings.
    pub literals: Vec<Vec<u8>>,
}

#[derive(Default)]
pub struct Outline {
    pub sites: Vec<Site>,
    /// It may call `math.random`.
    pub is_random: bool,
    pub asks_the_time: bool,
    pub asks_for_expiry: bool,
    /// Every plain string, in upper case.
    strings: HashSet<String>,
}

impl Outline {
    pub(super) fn of(tokens: &Tokens) -> Self {
        let mut outline = Self::default();
        for (at, token) in tokens.list.iter().enumerate() {
            if let Some(text) = tokens.plain_string(at) {
                outline.strings.insert(String::from_utf8_lossy(text).to_uppercase());
            }
            outline.is_random |= tokens.is(at, &["random", "'random'", "\"random\""]);
            if tokens.is(at, &["redis", "server"])
                && tokens.is(at + 2, &["call", "pcall"])
                && tokens.callee(at + 3) == Some(at)
            {
                let literal =
                    |at| tokens.plain_string(at).filter(|_| tokens.is(at + 1, &[",", ")"]));
                let literals = (at + 4..tokens.closer(at + 3)).step_by(2).map_while(literal);
                let literals = literals.map(Vec::from).collect();
                outline.sites.push(Site { line: token.line, literals });
            }
        }
        outline.asks_the_time = outline.mentions("TIME");
        outline.asks_for_expiry = outline.mentions("TTL") || outline.mentions("PTTL");
        outline
    }

    /// Whether the script has this string in it, in any letter case. `word` is in upper case.
    pub fn mentions(&self, word: &str) -> bool {
        self.strings.contains(word)
    }

    /// Whether the same requests may give other results a second time.
    pub fn is_unrepeatable(&self) -> bool {
        let varies = |word: &String| UNREPEATABLE.contains(&&**word) || word.contains("EXPIRE");
        self.is_random || self.strings.iter().any(varies)
    }
}
