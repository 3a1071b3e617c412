//! The formats and the operators, on the in-memory registry.

mod avro_bounds;
mod avro_resolution;
mod avro_schemas;
mod avro_types;
mod avro_writing;
mod fuzz;
mod operators;
mod protobuf_generic;
mod support;
mod writers;
