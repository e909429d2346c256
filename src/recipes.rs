//! The scripts that are built into the binary.
