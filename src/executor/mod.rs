//! Runs units, one at a time.
