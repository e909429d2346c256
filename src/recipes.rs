//! Scripts that are loaded at start: the built-in recipes, and a user's own folder.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::script::sha_of;

const MAX_FILE_BYTES: u64 = 16 << 20;

macro_rules! built_in {
    ($($name:literal)*) => {
        &[$(($name, include_bytes!(concat!("../lua/", $name, ".lua")))),*]
    };
}

const BUILT_IN: &[(&str, &[u8])] = built_in!(
    "buy_item" "checkout" "compare_and_set" "counter" "leaderboard" "lock" "page_view" "payment"
    "reserve_seat" "sliding_window" "token_bucket" "transfer"
);

#[derive(Debug, thiserror::Error)]
pub enum RecipeError {
    #[error("there is no recipe called \"{wanted}\"; there are: {known}")]
    Unknown { wanted: String, known: String },
    #[error("cannot read {}: {source}", path.display())]
    Unreadable { path: PathBuf, source: io::Error },
    #[error("{} is over {} MB, too large for a script", .0.display(), MAX_FILE_BYTES >> 20)]
    TooLarge(PathBuf),
    /// It does not compile: `file:line: problem`.
    #[error("{0}")]
    Invalid(String),
}

#[derive(Clone, Debug)]
pub struct Recipe {
    /// The file's name without `.lua`.
    pub name: String,
    pub path: PathBuf,
    /// The file's bytes, untouched.
    pub source: Cow<'static, [u8]>,
}

impl Recipe {
    /// What `sha1sum` gives for the file.
    pub fn sha(&self) -> String {
        sha_of(&self.source).escape_ascii().to_string()
    }

    pub fn purpose(&self) -> String {
        opening_comment(&self.source)
    }
}

pub fn built_in() -> impl Iterator<Item = Recipe> {
    BUILT_IN.iter().map(|&(name, source)| Recipe {
        name: name.to_owned(),
        path: format!("lua/{name}.lua").into(),
        source: source.into(),
    })
}

/// A user's own scripts, if there is a folder of them, and then the built-in ones.
pub fn with_folder(folder: Option<&Path>) -> Result<Vec<Recipe>, RecipeError> {
    let own = folder.map(read_folder).transpose()?;
    Ok(own.into_iter().flatten().chain(built_in()).collect())
}

/// The `*.lua` files of a folder, by name. Hidden files, which editors leave behind, are passed over.
pub fn read_folder(folder: &Path) -> Result<Vec<Recipe>, RecipeError> {
    let unreadable = |source| RecipeError::Unreadable { path: folder.to_owned(), source };
    let mut recipes = Vec::new();
    for entry in fs::read_dir(folder).map_err(unreadable)? {
        let path = entry.map_err(unreadable)?.path();
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let is_lua = path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("lua"));
        if is_lua && !name.starts_with('.') && !path.is_dir() {
            recipes.push(Recipe { name, source: read_source(&path)?.into(), path });
        }
    }
    recipes.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(recipes)
}

pub fn read_source(path: &Path) -> Result<Vec<u8>, RecipeError> {
    let mut source = Vec::new();
    match File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut source)) {
        Ok(size) if size as u64 > MAX_FILE_BYTES => Err(RecipeError::TooLarge(path.to_owned())),
        Ok(_) => Ok(source),
        Err(source) => Err(RecipeError::Unreadable { path: path.to_owned(), source }),
    }
}

/// The first of `recipes` that goes by this name.
pub fn find(
    recipes: impl IntoIterator<Item = Recipe>,
    wanted: &str,
) -> Result<Recipe, RecipeError> {
    let mut known = Vec::new();
    for recipe in recipes {
        if same_name(&recipe.name, wanted) {
            return Ok(recipe);
        }
        known.push(recipe.name);
    }
    Err(RecipeError::Unknown { wanted: wanted.to_owned(), known: known.join(", ") })
}

/// Ignores letter case, and takes `-` for `_`.
pub fn same_name(name: &str, wanted: &str) -> bool {
    name.replace('-', "_").eq_ignore_ascii_case(&wanted.replace('-', "_"))
}

pub fn without_byte_order_mark(source: &[u8]) -> &[u8] {
    source.strip_prefix("\u{feff}".as_bytes()).unwrap_or(source)
}

/// The first paragraph of the `--` comment that a Lua file opens with.
pub fn opening_comment(source: &[u8]) -> String {
    let text = String::from_utf8_lossy(without_byte_order_mark(source));
    let lines =
        text.lines().map(str::trim).skip_while(|line| line.is_empty() || line.starts_with("#!"));
    let comment =
        lines.map_while(|line| line.strip_prefix("--").filter(|rest| !rest.starts_with("[[")));
    let words =
        comment.map(|line| line.trim_start_matches('-').trim()).skip_while(|line| line.is_empty());
    Vec::from_iter(words.take_while(|line| !line.is_empty())).join(" ")
}
