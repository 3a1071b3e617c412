//! An in-memory source, sink and producer, to test a pipeline with no broker.
//!
//! ```
//! use alo::{AloStream, testing::{Collector, Topic}};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() {
//! let topic = Topic::of([1, 2, 3]);
//! let sink = Collector::new();
//! sink.fail_if(|n| *n == 20);
//!
//! let result = topic.source().map(|n| n * 10).forward(sink.clone()).await;
//!
//! assert!(result.is_err());
//! assert_eq!(topic.acked(), [1]);
//! assert_eq!(topic.nacked(), [2]);
//! assert_eq!(topic.remaining(), [2, 3]);
//! # }
//! ```

pub mod conformance;

mod collector;
mod message;
mod producer;
mod retries;
mod source;
mod topic;

pub use self::collector::Collector;
pub use self::message::TestMessage;
pub use self::source::TopicSource;
pub use self::topic::Topic;
