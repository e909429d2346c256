//! Loading the recipes and the files of `--scripts`, at start and for SCRIPT RELOAD.

use std::collections::HashSet;

use crate::recipes::{self, Recipe, RecipeError};
use crate::script::{Catalog, LoadError, Vm};

/// Replaces the preloaded scripts with `own` and the built-in ones. After an error nothing has changed.
pub fn preload(vm: &mut Vm, catalog: &mut Catalog, own: &[Recipe]) -> Result<(), RecipeError> {
    let (built_in, mut sources) = (Vec::from_iter(recipes::built_in()), HashSet::new());
    let mut scripts = Vec::new();
    // Files with the same bytes are one script, under the first of their names.
    for recipe in own.iter().chain(&built_in).filter(|recipe| sources.insert(&recipe.source[..])) {
        // An unchanged script keeps its statistics. One whose file has another name starts anew.
        let known = catalog.script_by_source(&recipe.source);
        let known = known.filter(|script| script.name.get().is_none_or(|old| *old == recipe.name));
        let script = known.cloned().map_or_else(|| vm.compile_stored(&recipe.source), Ok);
        let invalid = |error: LoadError| RecipeError::Invalid(error.in_file(recipe.path.display()));
        scripts.push((recipe.name.clone(), script.map_err(invalid)?));
    }
    catalog.set_preloaded(scripts);
    Ok(())
}
