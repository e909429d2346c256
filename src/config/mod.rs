//! The settings behind flags, the configuration file and CONFIG.
