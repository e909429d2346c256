//! Measures one piece of logic as a script, under WATCH and unprotected.
