//! Avro's binary form, straight to and from serde's types.
//!
//! `apache-avro` checks the schemas that are registered from here, and is the tests' second opinion.
//! It cannot read other teams' topics. Its parser refuses names that Java and Python write, such as
//! Debezium's `my-server.public.orders`, and takes a sloppy decimal for plain bytes. It resolves
//! schemas only through a tree of values, where it ignores aliases and picks a union's branch by a
//! value's shape. And its bound on allocation is one for the whole process.

mod access;
mod compound;
mod de;
mod fault;
mod graph;
mod input;
mod logical;
mod parse;
mod resolve;
mod ser;
mod slot;
mod strict;

pub(crate) use self::de::decode;
pub(crate) use self::graph::Graph;
pub(crate) use self::resolve::ReaderSchema;
pub(crate) use self::ser::encode;
pub(crate) use self::strict::check_strictly;
