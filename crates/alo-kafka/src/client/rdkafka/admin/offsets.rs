//! The one request that tells a record's timestamp along with its offset.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use rdkafka::bindings::{self as rd, rd_kafka_admin_op_t as Api};

use super::Call;
use crate::client::rdkafka::client::Client;
use crate::client::rdkafka::list::{self, Element, List};
use crate::client::rdkafka::slice;
use crate::client::{Failure, PartitionId, Position};

/// For each partition whose leader has answered, the record that it has found and its timestamp.
type Finds = BTreeMap<PartitionId, Option<(Position, i64)>>;

impl Client {
    /// Each element's offset is a time. Records that are not committed count too.
    pub(in crate::client::rdkafka) fn search(
        self: &Arc<Self>,
        of: &[Element],
        timeout: Duration,
    ) -> Result<Finds, Failure> {
        let call = Call::new(self, Api::RD_KAFKA_ADMIN_OP_LISTOFFSETS, timeout)?;
        let (asked, mut finds) = (List::new(of)?, Finds::new());
        // SAFETY: all that is passed is live, and is copied. The event is the answer to this
        // request, and owns the `count` results, each of which has its element.
        unsafe {
            let (options, queue) = (call.options.as_ptr(), call.answers.ptr());
            rd::rd_kafka_ListOffsets(self.ptr(), asked.0, options, queue);

            let (event, mut count) = (call.answer()?, 0);
            let result = rd::rd_kafka_event_ListOffsets_result(event.ptr());
            let all = rd::rd_kafka_ListOffsets_result_infos(result, &mut count);
            for &info in slice(all, count).unwrap_or_default() {
                let found =
                    list::read_one(rd::rd_kafka_ListOffsetsResultInfo_topic_partition(info));
                if let Some(failure) = found.failure {
                    return Err(failure);
                }
                if found.offset != Element::NO_OFFSET {
                    let timestamp = rd::rd_kafka_ListOffsetsResultInfo_timestamp(info);
                    let record = (found.offset >= 0).then(|| (found.position(), timestamp));
                    finds.insert(found.id(), record);
                }
            }
        }
        Ok(finds)
    }
}
