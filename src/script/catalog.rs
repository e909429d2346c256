//! The scripts and libraries of a server, with a journal so that a failed unit can be undone.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use smallvec::SmallVec;

use super::cache::{Cache, Retention};
use super::{Function, Library, LoadError, Program, Script, Sha};

#[derive(Default)]
pub struct Catalog {
    scripts: Cache,
    /// The recipes and the files of `--scripts`. They are configuration, so SCRIPT FLUSH brings them back.
    preloaded: Vec<Arc<Script>>,
    libraries: Libraries,
    journal: Vec<Undo>,
    /// Set when the VM has something to free. Whoever frees it clears this.
    pub has_garbage: bool,
    /// Committed changes to the stored scripts and the libraries.
    pub changes: u64,
}

#[derive(Default)]
struct Libraries {
    by_name: BTreeMap<String, Arc<Library>>,
    /// By lower-case name: the library, and the function's place in it.
    functions: HashMap<Box<[u8]>, (Arc<Library>, usize), foldhash::fast::RandomState>,
}

enum Undo {
    Script(Arc<Script>, Option<Retention>),
    Scripts(Box<Cache>),
    Library(String, Option<Arc<Library>>),
    Libraries(Box<Libraries>),
}

/// A savepoint of the catalog, valid until the next commit.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct CatalogMark(usize);

/// Scripts.
impl Catalog {
    /// `sha` may be in any letter case.
    #[inline]
    pub fn script_by_sha(&self, sha: &[u8]) -> Option<&Arc<Script>> {
        let sha: &Sha = sha.try_into().ok()?;
        let lowered = || self.scripts.by_sha(&sha.map(|digit| digit.to_ascii_lowercase()));
        self.scripts.by_sha(sha).or_else(lowered).map(|(script, _)| script)
    }

    #[inline]
    pub fn script_by_source(&self, source: &[u8]) -> Option<&Arc<Script>> {
        self.scripts.by_source(source)
    }

    pub fn scripts(&self) -> impl ExactSizeIterator<Item = &Arc<Script>> {
        self.scripts.iter().map(|(script, _)| script)
    }

    /// The scripts that SCRIPT LOAD stored, which a snapshot holds.
    pub fn stored_scripts(&self) -> impl Iterator<Item = &Arc<Script>> {
        let stored = self.scripts.iter().filter(|(_, retention)| *retention == Retention::Stored);
        stored.map(|(script, _)| script)
    }

    /// Every script and function, with its name if it has one.
    pub fn programs(&self) -> impl Iterator<Item = (&Program, Option<&String>)> {
        let functions = self.libraries().flat_map(|library| &library.functions);
        let functions = functions.map(|Function { program, .. }| (program, Some(&program.label)));
        self.scripts().map(|script| (&script.program, script.name.get())).chain(functions)
    }

    pub fn reset_stats(&mut self) {
        self.programs().for_each(|(program, _)| program.stats.reset());
        self.scripts.evictions = 0;
    }

    pub fn evicted_scripts(&self) -> u64 {
        self.scripts.evictions
    }

    /// Keeps a new script that EVAL compiled, for as long as there is room.
    pub fn cache_script(&mut self, script: &Arc<Script>) {
        self.scripts.set(script, Some(Retention::Evictable));
    }

    /// Keeps a script until SCRIPT FLUSH. Returns false if it was stored already.
    pub fn store_script(&mut self, script: &Arc<Script>) -> bool {
        let before = self.scripts.set(script, Some(Retention::Stored));
        let is_new = before != Some(Retention::Stored);
        if is_new {
            self.journal.push(Undo::Script(script.clone(), before));
        }
        is_new
    }

    /// Replaces the preloaded scripts. Each comes with a name for SCRIPT STATS. This has no undo.
    pub fn set_preloaded(&mut self, scripts: Vec<(String, Arc<Script>)>) {
        for old in std::mem::take(&mut self.preloaded) {
            if !self.is_stored(&old) {
                self.scripts.set(&old, None);
                self.has_garbage = true;
            }
        }
        for (name, script) in scripts {
            script.name.get_or_init(|| name);
            let retention =
                if self.is_stored(&script) { Retention::Stored } else { Retention::Preloaded };
            self.scripts.set(&script, Some(retention));
            self.preloaded.push(script);
        }
    }

    fn is_stored(&self, script: &Script) -> bool {
        self.scripts.by_sha(&script.sha).is_some_and(|(_, kept)| *kept == Retention::Stored)
    }

    pub fn flush_scripts(&mut self) {
        let old = std::mem::take(&mut self.scripts);
        self.scripts.evictions = old.evictions;
        self.journal.push(Undo::Scripts(Box::new(old)));
        for script in &self.preloaded {
            self.scripts.set(script, Some(Retention::Preloaded));
        }
    }
}

/// Libraries.
impl Catalog {
    /// A function's library and its place in it. `name` may be in any letter case.
    #[inline]
    pub fn function(&self, name: &[u8]) -> Option<&(Arc<Library>, usize)> {
        let functions = &self.libraries.functions;
        let lowered = || functions.get(&lower_case(name)[..]);
        functions.get(name).or_else(lowered)
    }

    /// In order of name.
    pub fn libraries(&self) -> impl ExactSizeIterator<Item = &Arc<Library>> {
        self.libraries.by_name.values()
    }

    pub fn function_count(&self) -> usize {
        self.libraries.functions.len()
    }

    /// Refuses a name that is taken, unless it is to be replaced.
    pub fn check_library_name(&self, name: &str, replace: bool) -> Result<(), LoadError> {
        if !replace && self.libraries.by_name.contains_key(name) {
            return Err(LoadError::naming("Library '", name.as_bytes(), "' already exists"));
        }
        Ok(())
    }

    pub fn add_library(&mut self, library: Library, replace: bool) -> Result<(), LoadError> {
        self.check_library_name(&library.name, replace)?;
        for function in &library.functions {
            let name = function.program.label.as_bytes();
            let owner = self.libraries.functions.get(&lower_case(name)[..]);
            if owner.is_some_and(|(owner, _)| owner.name != library.name) {
                return Err(LoadError::naming("Function ", name, " already exists"));
            }
        }
        let name = library.name.clone();
        let before = self.libraries.set(&name, Some(Arc::new(library)));
        self.journal.push(Undo::Library(name, before));
        Ok(())
    }

    /// Returns false if there is no such library.
    pub fn delete_library(&mut self, name: &[u8]) -> bool {
        let name = String::from_utf8_lossy(name);
        let Some(before) = self.libraries.set(&name, None) else { return false };
        self.journal.push(Undo::Library(name.into_owned(), Some(before)));
        true
    }

    pub fn flush_libraries(&mut self) {
        self.journal.push(Undo::Libraries(Box::new(std::mem::take(&mut self.libraries))));
    }
}

/// The journal.
impl Catalog {
    #[inline]
    pub fn mark(&self) -> CatalogMark {
        CatalogMark(self.journal.len())
    }

    pub fn roll_back(&mut self, mark: CatalogMark) {
        for undo in self.journal.split_off(mark.0.min(self.journal.len())).into_iter().rev() {
            match undo {
                Undo::Script(script, retention) => drop(self.scripts.set(&script, retention)),
                Undo::Scripts(scripts) => self.scripts = *scripts,
                Undo::Library(name, library) => drop(self.libraries.set(&name, library)),
                Undo::Libraries(libraries) => self.libraries = *libraries,
            }
        }
    }

    /// Makes the changes final.
    #[inline]
    pub fn commit(&mut self) {
        if !self.journal.is_empty() {
            self.changes += self.journal.len() as u64;
            let frees = |undo: &Undo| !matches!(undo, Undo::Script(..) | Undo::Library(_, None));
            self.has_garbage |= std::mem::take(&mut self.journal).iter().any(frees);
        }
    }
}

impl Libraries {
    /// Replaces or removes a library, and returns the old one.
    fn set(&mut self, name: &str, library: Option<Arc<Library>>) -> Option<Arc<Library>> {
        let key = |function: &Function| lower_case(function.program.label.as_bytes());
        let before = self.by_name.remove(name);
        for function in before.iter().flat_map(|old| &old.functions) {
            self.functions.remove(&key(function)[..]);
        }
        if let Some(library) = library {
            for (index, function) in library.functions.iter().enumerate() {
                self.functions.insert(key(function)[..].into(), (library.clone(), index));
            }
            self.by_name.insert(name.to_owned(), library);
        }
        before
    }
}

fn lower_case(name: &[u8]) -> SmallVec<[u8; 64]> {
    name.iter().map(u8::to_ascii_lowercase).collect()
}
