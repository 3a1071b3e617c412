/// The name under which a registry keeps the versions of a schema, by one of Confluent's
/// strategies.
///
/// A record's name is an Avro type's or a Protobuf message's full name, or a JSON Schema's `title`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subject {
    prefix: String,
    ends_in_record: bool,
}

impl Subject {
    /// `TOPIC-value`, which is Confluent's default for values.
    pub fn topic(topic: impl AsRef<str>) -> Self {
        Self::named(format!("{}-value", topic.as_ref()))
    }

    /// `TOPIC-key`, which is Confluent's default for keys.
    pub fn topic_key(topic: impl AsRef<str>) -> Self {
        Self::named(format!("{}-key", topic.as_ref()))
    }

    /// The record's name, whatever the topic.
    pub fn record() -> Self {
        Self {
            prefix: String::new(),
            ends_in_record: true,
        }
    }

    /// `TOPIC-RECORD`, for a topic with several types of record.
    pub fn topic_record(topic: impl AsRef<str>) -> Self {
        Self {
            prefix: format!("{}-", topic.as_ref()),
            ends_in_record: true,
        }
    }

    /// Exactly `name`.
    pub fn named(name: impl Into<String>) -> Self {
        Self {
            prefix: name.into(),
            ends_in_record: false,
        }
    }

    /// `None` if it needs the name of a record, and there is none.
    pub(crate) fn name(&self, record: Option<&str>) -> Option<String> {
        let suffix = if self.ends_in_record { record? } else { "" };
        Some(format!("{}{suffix}", self.prefix))
    }
}
