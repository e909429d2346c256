//! The keyspace and the changes that can be made to it.
