//! The operators that run async handlers, and the pool of workers behind them.

mod batches;
mod lines;
mod messages;
mod pool;
mod queue;
mod runner;
mod running;
mod shared;
mod work;
mod worker;

pub use self::batches::{ProcessBatch, ProcessBatchByKey};
pub use self::messages::{Process, ProcessByKey, ProcessByKeyRef};
pub use self::work::BatchOutput;
