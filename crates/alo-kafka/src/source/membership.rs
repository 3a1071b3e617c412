//! How a consumer stands with the cluster: which errors end it, whether its topics are still
//! there, and what `health` shows.

use std::sync::Arc;
use std::time::{Duration, Instant};

use alo::adapter::Status;
use alo::{Error, ErrorKind};

use super::subscription::Subscription;
use crate::SYSTEM;
use crate::background::{Doorbell, Lookup};
use crate::cluster::is_missing;
use crate::ffi::{Code, Consumer, Failure, TopicInfo};

/// How often the cluster is asked while it is down or a topic is missing.
const RECHECK: Duration = Duration::from_secs(1);

/// A broker that is starting may deny a topic or a password for a moment.
const MISSING_FOR: Duration = Duration::from_secs(5);
const REFUSED_FOR: Duration = Duration::from_secs(30);

pub(super) struct Membership {
    subscription: Arc<Subscription>,
    /// The topics to read, and whether the client has been told.
    topics: Vec<String>,
    subscribed: bool,
    group: Status,
    down_since: Option<Instant>,
    missing_since: Option<Instant>,
    /// How many partitions the bucket's topic had when this member last chose its own.
    bucket_count: Option<i32>,
    survey: Option<Lookup<Vec<TopicInfo>>>,
    survey_at: Instant,
}

impl Membership {
    pub(super) fn new(subscription: Arc<Subscription>, topics: Vec<String>) -> Self {
        Self {
            survey_at: Instant::now() + subscription.kafka.refresh_interval(),
            subscription,
            topics,
            subscribed: false,
            group: Status::Connecting,
            down_since: None,
            missing_since: None,
            bucket_count: None,
            survey: None,
        }
    }

    /// Sorted by name.
    pub(super) fn topics(&self) -> &[String] {
        &self.topics
    }

    pub(super) fn status(&self) -> Status {
        match self.down_since {
            Some(_) => Status::Connecting,
            None if self.topics.is_empty() => Status::Running,
            None => self.group,
        }
    }

    pub(super) fn rebalancing(&mut self) {
        if self.group == Status::Running {
            self.group = Status::Rebalancing;
        }
    }

    pub(super) fn assigned(&mut self, bucket_count: Option<i32>) {
        (self.group, self.bucket_count) = (Status::Running, bucket_count);
    }

    /// Under the consumer protocol, a member that is given no partitions hears nothing at all.
    pub(super) fn notice_join(&mut self, consumer: &Consumer) {
        let protocol = self.subscription.kafka.config.get("group.protocol");
        if self.group != Status::Running
            && protocol.is_some_and(|protocol| protocol.eq_ignore_ascii_case("consumer"))
            && consumer.has_joined()
        {
            self.group = Status::Running;
        }
    }

    /// Whether the source can go on after this error. The client retries most of them itself.
    pub(super) fn survives(&mut self, failure: &Failure) -> bool {
        match failure.code {
            Code::AllBrokersDown => {
                if self.down_since.is_none() {
                    (self.down_since, self.survey_at) = (Some(Instant::now()), Instant::now());
                }
                true
            }
            Code::Authentication => self
                .down_since
                .is_none_or(|since| since.elapsed() < REFUSED_FOR),
            Code::Fatal
            | Code::TopicAuthorizationFailed
            | Code::GroupAuthorizationFailed
            | Code::InvalidGroupId
            | Code::InconsistentGroupProtocol
            | Code::InvalidSessionTimeout
            | Code::GroupMaxSizeReached
            | Code::FencedInstanceId
            | Code::AutoOffsetReset
            | Code::LogTruncation
            | Code::BadMessage
            | Code::BadCompression
            | Code::InvalidMessage
            | Code::NotImplemented
            | Code::UnsupportedCompressionType
            | Code::MessageSizeTooLarge => false,
            // The client says this once and then nothing, so it is looked into.
            _ if is_missing(failure) || failure.code == Code::UnknownPartition => {
                self.survey_at = self.survey_at.min(Instant::now() + RECHECK);
                true
            }
            _ => true,
        }
    }

    /// Subscribes, and keeps the subscription in step with the cluster.
    pub(super) fn tick(
        &mut self,
        consumer: &Consumer,
        doorbell: &Arc<Doorbell>,
    ) -> Result<(), Error> {
        if let Some(answer) = self.survey.as_ref().and_then(Lookup::answer) {
            self.survey = None;
            self.survey_at = Instant::now() + RECHECK;
            if let Ok(topics) = answer {
                self.surveyed(topics, consumer)?;
            }
        }
        if self.survey.is_none() && self.survey_at <= Instant::now() {
            let (subscription, client) = (
                Arc::clone(&self.subscription),
                Arc::clone(consumer.client()),
            );
            self.survey = Some(Lookup::start(doorbell, move || {
                (subscription.survey(&client))
                    .map_err(|failure| Error::wrap(ErrorKind::Source, failure))
            }));
        }
        if !std::mem::replace(&mut self.subscribed, true) {
            self.subscribe(consumer, &self.topics)?;
        }
        Ok(())
    }

    fn subscribe(&self, consumer: &Consumer, topics: &[String]) -> Result<(), Error> {
        let failed = |f| {
            self.subscription
                .kafka
                .error(ErrorKind::Source, "cannot subscribe", &f)
        };
        consumer.subscribe(topics).map_err(failed)
    }

    fn surveyed(&mut self, topics: Vec<TopicInfo>, consumer: &Consumer) -> Result<(), Error> {
        if self.down_since.take().is_some() {
            metrics::counter!("alo_reconnects_total", "system" => SYSTEM).increment(1);
            tracing::info!("the Kafka cluster answers again");
        }
        if let Some(TopicInfo {
            name,
            partitions: Err(failure),
        }) = topics.iter().find(|t| t.is_missing())
        {
            if self
                .missing_since
                .get_or_insert_with(Instant::now)
                .elapsed()
                < MISSING_FOR
            {
                return Ok(());
            }
            let what = format!("the topic `{name}` was deleted or can no longer be read");
            return Err(self
                .subscription
                .kafka
                .error(ErrorKind::Source, &what, failure));
        }
        self.missing_since = None;
        self.survey_at = Instant::now() + self.subscription.kafka.refresh_interval();

        // The group rebalances when its leader sees the topic grow, but this member may have chosen
        // its range by an older count even then. Joining again makes it choose anew.
        let count = topics
            .first()
            .and_then(|topic| topic.partitions.clone().ok());
        if self.group == Status::Running
            && self
                .bucket_count
                .take_if(|used| count > Some(*used))
                .is_some()
        {
            self.subscribe(consumer, &[])?;
            self.subscribed = false;
        }
        let names: Vec<_> = topics.into_iter().map(|topic| topic.name).collect();
        if names != self.topics {
            (self.topics, self.subscribed) = (names, false);
        }
        Ok(())
    }
}
