use std::fmt;

/// An error from the client or a broker.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Failure {
    pub(crate) code: Code,
    pub(crate) text: String,
}

/// The errors that are told apart. All but two have librdkafka's names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Code {
    AllBrokersDown,
    AssignPartitions,
    AssignmentLost,
    Authentication,
    AutoOffsetReset,
    BadCompression,
    BadMessage,
    Fatal,
    /// A later producer has the transactional id, or the broker has timed a transaction out.
    Fenced,
    FencedInstanceId,
    GroupAuthorizationFailed,
    GroupMaxSizeReached,
    InconsistentGroupProtocol,
    InvalidDifferentRecord,
    InvalidGroupId,
    InvalidMessage,
    InvalidRecord,
    InvalidSessionTimeout,
    InvalidTimestamp,
    InvalidTopic,
    InvalidTransactionTimeout,
    LogTruncation,
    MessageBatchTooLarge,
    MessageSizeTooLarge,
    NotImplemented,
    OffsetMetadataTooLarge,
    PartitionEof,
    PurgeInflight,
    PurgeQueue,
    QueueFull,
    Ssl,
    /// The broker has not taken an OAuth token. Unlike a password, the next one may do.
    TokenRefused,
    TopicAuthorizationFailed,
    TransactionalIdAuthorizationFailed,
    /// The native fetcher cannot do it, and librdkafka's may.
    Uncovered,
    UnknownPartition,
    UnknownTopic,
    UnknownTopicOrPartition,
    UnreleasedInstanceId,
    UnsupportedCompressionType,
    Other,
}

impl Failure {
    pub(crate) fn new(code: Code, text: impl Into<String>) -> Self {
        let text = text.into();
        Self { code, text }
    }

    /// Whether it says that a topic is not there, or not for us.
    pub(crate) fn is_missing(&self) -> bool {
        matches!(
            self.code,
            Code::UnknownTopicOrPartition
                | Code::UnknownTopic
                | Code::InvalidTopic
                | Code::TopicAuthorizationFailed
        )
    }

    /// Whether one end of a connection has not accepted the other's certificate or password.
    pub(crate) fn is_refusal(&self) -> bool {
        matches!(self.code, Code::Authentication | Code::Ssl)
    }

    /// Whether the broker's access rules forbid it.
    pub(crate) fn is_denial(&self) -> bool {
        matches!(
            self.code,
            Code::GroupAuthorizationFailed
                | Code::TopicAuthorizationFailed
                | Code::TransactionalIdAuthorizationFailed
        )
    }

    /// Whether it says that a fetched batch cannot be read, however often it is tried.
    pub(crate) fn is_unreadable(&self) -> bool {
        matches!(
            self.code,
            Code::BadMessage
                | Code::BadCompression
                | Code::InvalidMessage
                | Code::NotImplemented
                | Code::UnsupportedCompressionType
                | Code::MessageSizeTooLarge
        )
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl std::error::Error for Failure {}
