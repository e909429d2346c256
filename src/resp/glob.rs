//! Redis's glob syntax: `*`, `?`, `[a-z]`, `[^a]` and `\` escapes.

/// Whether `text` matches `pattern`. No recursion, and at worst the product of the two lengths.
pub fn matches(pattern: &[u8], text: &[u8]) -> bool {
    let (mut at, mut read) = (0, 0);
    // On a mismatch it is enough to backtrack to the latest `*`.
    let mut star = None;
    while read < text.len() {
        if pattern.get(at) == Some(&b'*') {
            at += 1;
            if at == pattern.len() {
                return true;
            }
            star = Some((at, read));
        } else if let Some(used) = match_one(&pattern[at..], text[read]) {
            at += used;
            read += 1;
        } else if let Some((after_star, taken)) = star {
            (at, read) = (after_star, taken + 1);
            star = Some((at, read));
        } else {
            return false;
        }
    }
    pattern[at..].iter().all(|&byte| byte == b'*')
}

/// [`matches`], ignoring ASCII letter case.
pub fn matches_ignoring_case(pattern: &[u8], text: &[u8]) -> bool {
    matches(&pattern.to_ascii_lowercase(), &text.to_ascii_lowercase())
}

/// The part of a pattern before its first special character. All that it matches starts with that.
pub fn plain_start(pattern: &[u8]) -> &[u8] {
    let end = pattern.iter().position(|byte| b"*?[\\".contains(byte));
    &pattern[..end.unwrap_or(pattern.len())]
}

/// The length of the pattern's first element, if that element accepts `byte`.
#[inline]
fn match_one(pattern: &[u8], byte: u8) -> Option<usize> {
    match pattern {
        [] => None,
        [b'?', ..] => Some(1),
        [b'[', ..] => match_class(pattern, byte),
        [b'\\', literal, ..] => (*literal == byte).then_some(2),
        [literal, ..] => (*literal == byte).then_some(1),
    }
}

fn match_class(pattern: &[u8], byte: u8) -> Option<usize> {
    let negated = pattern.get(1) == Some(&b'^');
    let mut at = 1 + usize::from(negated);
    let mut found = false;
    loop {
        let (hit, used) = match pattern[at..] {
            [] => break,
            [b'\\', literal, ..] => (literal == byte, 2),
            [b']', ..] => {
                at += 1;
                break;
            }
            [from, b'-', to, ..] => ((from.min(to)..=from.max(to)).contains(&byte), 3),
            [literal, ..] => (literal == byte, 1),
        };
        found |= hit;
        at += used;
    }
    (found != negated).then_some(at)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_element_matches_what_it_should() {
        for (pattern, text, expected) in [
            ("h?llo", "hello", true),
            ("h*o*", "hello", true),
            ("h*l", "hello", false),
            ("h[a-f]llo", "hello", true),
            ("h[^e]llo", "hello", false),
            ("h\\*", "h*", true),
            ("h\\*", "hi", false),
            ("[ab", "a", true),
        ] {
            assert_eq!(matches(pattern.as_bytes(), text.as_bytes()), expected, "{pattern}");
        }
    }

    #[test]
    fn many_stars_do_not_explode() {
        assert!(!matches(format!("{}b", "a*".repeat(200)).as_bytes(), &[b'a'; 2000]));
    }
}
