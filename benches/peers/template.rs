//! Requests written as text.
//!
//! `;` separates commands. In a word, `<i>` is the request's number, `<500>` a random number
//! below 500, `<same>` the first random number of the request again, and `<bytes 64>` filler.
//! `<20 times: a b>` repeats words, with `<j>` counting the repeats.

use tidelock::resp::{words, write_request};

/// Requests ready to send, and how many replies they get.
#[derive(Clone, Default)]
pub struct Batch {
    pub bytes: Vec<u8>,
    pub replies: usize,
}

impl Batch {
    pub fn push(&mut self, args: &[impl AsRef<[u8]>]) {
        write_request(&mut self.bytes, args);
        self.replies += 1;
    }
}

pub struct Renderer {
    rng: fastrand::Rng,
    number: usize,
    first_random: Option<usize>,
    /// Words such as `SHA` that stand for something longer.
    pub names: Vec<(String, Vec<Vec<u8>>)>,
}

impl Renderer {
    pub fn new(names: Vec<(String, Vec<Vec<u8>>)>) -> Self {
        Self { rng: fastrand::Rng::with_seed(1), number: 0, first_random: None, names }
    }

    pub fn next_request(&mut self) {
        self.number += 1;
        self.first_random = None;
    }

    pub fn render(&mut self, template: &str, batch: &mut Batch) {
        for command in template.split(';') {
            let text = self.fill(command, 0);
            let mut args = words::split(text.as_bytes()).expect("balanced quotes");
            for arg in &mut args {
                if let Some((_, choices)) =
                    self.names.iter().find(|(name, _)| name.as_bytes() == *arg)
                {
                    arg.clone_from(&choices[self.rng.usize(..choices.len())]);
                } else if let Some(len) = arg.strip_prefix(b"\x01") {
                    let len = String::from_utf8_lossy(len).parse().unwrap();
                    *arg = std::iter::repeat_with(|| self.rng.alphanumeric() as u8)
                        .take(len)
                        .collect();
                }
            }
            batch.push(&args);
        }
    }

    fn fill(&mut self, mut template: &str, repeat: usize) -> String {
        let mut text = String::new();
        while let Some((before, rest)) = template.split_once('<') {
            let mut depth = 1;
            let closes = |character| {
                depth += i32::from(character == '<') - i32::from(character == '>');
                depth == 0
            };
            let (inner, after) = rest.split_once(closes).expect("a closing >");
            text += before;
            text += &match (inner, inner.split_once(" times:"), inner.strip_prefix("bytes ")) {
                ("i", ..) => self.number.to_string(),
                ("j", ..) => repeat.to_string(),
                ("same", ..) => self.first_random.expect("an earlier random number").to_string(),
                (_, Some((count, words)), _) => {
                    (0..count.parse().unwrap()).map(|repeat| self.fill(words, repeat)).collect()
                }
                (_, _, Some(len)) => format!("\x01{len}"),
                _ => {
                    let random = self.rng.usize(..inner.parse::<usize>().unwrap());
                    self.first_random.get_or_insert(random);
                    random.to_string()
                }
            };
            template = after;
        }
        text + template
    }
}

/// `count` requests from one template, in batches of about 256 KiB.
pub fn repeated(count: usize, template: &str) -> Vec<Batch> {
    let (mut renderer, mut batches) = (Renderer::new(Vec::new()), vec![Batch::default()]);
    for _ in 0..count {
        if batches.last().is_some_and(|batch| batch.bytes.len() > 256 * 1024) {
            batches.push(Batch::default());
        }
        renderer.render(template, batches.last_mut().unwrap());
        renderer.next_request();
    }
    batches
}
