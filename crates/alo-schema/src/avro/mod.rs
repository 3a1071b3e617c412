//! Avro's binary form, straight to and from serde's types.
//!
//! `apache-avro` parses and checks the schemas. Its own codecs cannot serve other teams' topics:
//! it resolves schemas only through a tree of values, where it ignores aliases and picks a union's
//! branch by a value's shape; its serde forms go by the names of structs and the order of variants;
//! and its bound on allocation is one for the whole process.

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

pub(crate) use self::de::decode;
pub(crate) use self::graph::Graph;
pub(crate) use self::resolve::ReaderSchema;
pub(crate) use self::ser::encode;
