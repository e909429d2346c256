//! The command table and the handlers of data commands.
