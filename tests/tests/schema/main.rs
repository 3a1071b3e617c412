//! alo-schema on a real registry and Apache Kafka, with Confluent's Python serializers as the other
//! party.

mod avro;
mod failures;
mod json;
mod peek;
mod protobuf;
mod support;
