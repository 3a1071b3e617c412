use std::ffi::CString;
use std::ptr;

use rdkafka::bindings as rd;

use super::{owned, slice};
use crate::client::{Code, Commit, Failure, PartitionId, Position};

/// A partition, and what a request or an answer says about it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Element {
    pub(crate) topic: String,
    pub(crate) partition: i32,
    /// Negative if there is none.
    pub(crate) offset: i64,
    /// The leader epoch, or -1.
    pub(crate) epoch: i32,
    pub(crate) metadata: Vec<u8>,
    pub(crate) failure: Option<Failure>,
}

impl Element {
    pub(crate) const NO_OFFSET: i64 = -1001;
    pub(crate) const END: i64 = -1;
    pub(crate) const START: i64 = -2;

    pub(crate) fn new(topic: &str, partition: i32, offset: i64) -> Self {
        Self {
            topic: topic.to_owned(),
            partition,
            offset,
            epoch: -1,
            metadata: Vec::new(),
            failure: None,
        }
    }

    pub(super) fn of(partition: &PartitionId) -> Self {
        Self::new(&partition.topic, partition.index, Self::NO_OFFSET)
    }

    pub(super) fn at(partition: &PartitionId, position: Position) -> Self {
        Self {
            offset: position.offset,
            epoch: position.epoch,
            ..Self::of(partition)
        }
    }

    pub(super) fn id(&self) -> PartitionId {
        PartitionId::new(&*self.topic, self.partition)
    }

    pub(super) fn position(&self) -> Position {
        Position::new(self.offset, self.epoch.max(Position::NO_EPOCH))
    }

    pub(super) fn into_commit(self) -> Option<Commit> {
        (self.offset >= 0).then(|| Commit {
            partition: self.id(),
            position: self.position(),
            metadata: self.metadata,
        })
    }
}

impl From<Commit> for Element {
    fn from(commit: Commit) -> Self {
        Self {
            metadata: commit.metadata,
            ..Self::at(&commit.partition, commit.position)
        }
    }
}

pub(super) fn c_name(name: &str) -> Result<CString, Failure> {
    let invalid = |_| {
        Failure::new(
            Code::InvalidTopic,
            format!("{name:?} is no name for a topic"),
        )
    };
    CString::new(name).map_err(invalid)
}

/// A list that we own, to pass to the client.
pub(super) struct List(pub(super) *mut rd::rd_kafka_topic_partition_list_t);

impl List {
    pub(super) fn new(positions: &[Element]) -> Result<Self, Failure> {
        // SAFETY: it has no preconditions, and never returns null.
        let list = Self(unsafe { rd::rd_kafka_topic_partition_list_new(0) });
        for position in positions {
            let topic = c_name(&position.topic)?;
            // SAFETY: the list is live, and copies the name. The element is valid until the next
            // one is added. The list frees the metadata, so that comes from the client's allocator.
            unsafe {
                let element = rd::rd_kafka_topic_partition_list_add(
                    list.0,
                    topic.as_ptr(),
                    position.partition,
                );
                (*element).offset = position.offset;
                rd::rd_kafka_topic_partition_set_leader_epoch(element, position.epoch);
                let metadata = &position.metadata;
                if !metadata.is_empty() {
                    let copy = rd::rd_kafka_mem_malloc(ptr::null_mut(), metadata.len());
                    ptr::copy_nonoverlapping(metadata.as_ptr(), copy.cast(), metadata.len());
                    ((*element).metadata, (*element).metadata_size) = (copy, metadata.len());
                }
            }
        }
        Ok(list)
    }

    /// The list's elements, or the first failure among them.
    pub(super) fn answers(&self) -> Result<Vec<Element>, Failure> {
        // SAFETY: the list is live.
        let positions = unsafe { read(self.0) };
        match positions.iter().find_map(|p| p.failure.clone()) {
            Some(failure) => Err(failure),
            None => Ok(positions),
        }
    }
}

impl Drop for List {
    fn drop(&mut self) {
        // SAFETY: we own the list, and the client copies whatever it keeps of one.
        unsafe { rd::rd_kafka_topic_partition_list_destroy(self.0) }
    }
}

/// # Safety
/// `list` must be null or a live list.
pub(super) unsafe fn read(list: *const rd::rd_kafka_topic_partition_list_t) -> Vec<Element> {
    // SAFETY: a live list has `cnt` elements.
    unsafe {
        let Some(list) = list.as_ref() else {
            return Vec::new();
        };
        let elements = (0..list.cnt as usize).map(|index| read_one(list.elems.add(index)));
        elements.collect()
    }
}

/// # Safety
/// `element` must be live.
pub(super) unsafe fn read_one(element: *const rd::rd_kafka_topic_partition_t) -> Element {
    // SAFETY: a live element has a name and `metadata_size` bytes of metadata.
    unsafe {
        Element {
            topic: owned((*element).topic),
            partition: (*element).partition,
            offset: (*element).offset,
            epoch: rd::rd_kafka_topic_partition_get_leader_epoch(element),
            metadata: slice((*element).metadata.cast::<u8>(), (*element).metadata_size)
                .unwrap_or_default()
                .to_vec(),
            failure: Failure::check_field(&raw const (*element).err).err(),
        }
    }
}
