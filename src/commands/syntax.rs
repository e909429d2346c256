//! Reads the notation of [`Spec::syntax`](super::Spec::syntax).

#[derive(Clone, Debug, PartialEq)]
pub enum Syntax {
    Keyword(&'static str),
    Value(&'static str),
    Sequence(Vec<Syntax>),
    Choice(Vec<Syntax>),
    Optional(Box<Syntax>),
    Repeated(Box<Syntax>),
}

impl Syntax {
    /// A sequence or choice of one item comes back as that item.
    pub fn parse(mut text: &'static str) -> Self {
        let syntax = Self::choice(&mut text);
        assert!(text.is_empty(), "a stray bracket in a command's syntax, at {text:?}");
        syntax
    }

    fn choice(text: &mut &'static str) -> Self {
        let mut choices = vec![Self::sequence(text)];
        while skip(text, "|") {
            choices.push(Self::sequence(text));
        }
        if choices.len() == 1 { choices.remove(0) } else { Self::Choice(choices) }
    }

    fn sequence(text: &mut &'static str) -> Self {
        let mut items = Vec::new();
        while let Some(item) = Self::item(text) {
            items.push(if skip(text, "...") { Self::Repeated(Box::new(item)) } else { item });
        }
        if items.len() == 1 { items.remove(0) } else { Self::Sequence(items) }
    }

    fn item(text: &mut &'static str) -> Option<Self> {
        for (open, close) in [("[", "]"), ("(", ")")] {
            if skip(text, open) {
                let inner = Self::choice(text);
                assert!(skip(text, close), "an unclosed {open} in a command's syntax");
                return Some(if open == "[" { Self::Optional(Box::new(inner)) } else { inner });
            }
        }
        let word;
        (word, *text) =
            text.split_at(text.find([' ', '[', ']', '(', ')', '|', '.']).unwrap_or(text.len()));
        let is_value = word.starts_with(|first: char| first.is_ascii_lowercase());
        (!word.is_empty()).then_some(if is_value { Self::Value(word) } else { Self::Keyword(word) })
    }
}

fn skip(text: &mut &'static str, token: &str) -> bool {
    *text = text.trim_start();
    text.strip_prefix(token).map(|rest| *text = rest).is_some()
}
