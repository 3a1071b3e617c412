use std::ffi::{CStr, CString};

use anyhow::{Result, ensure};
use rdkafka::ClientConfig;
use rdkafka::bindings as rd;
use rdkafka::producer::{BaseProducer, Producer};

/// librdkafka's mock cluster, on loopback, for as long as this lives.
///
/// It is for demonstrations only: it keeps 5 MiB a partition and silently drops the oldest records.
#[derive(Debug)]
pub struct InProcessCluster {
    /// The client that owns the cluster.
    owner: BaseProducer,
}

impl InProcessCluster {
    /// Starts a cluster with these topics, each with its number of partitions.
    pub fn start(topics: &[(&str, i32)]) -> Result<Self> {
        let owner = ClientConfig::new()
            .set("test.mock.num.brokers", "1")
            .create()?;
        let this = Self { owner };
        // SAFETY: the cluster lives as long as its owner. Without this call a first join takes 3 s.
        unsafe { rd::rd_kafka_mock_group_initial_rebalance_delay_ms(this.cluster(), 0) };
        for (topic, partitions) in topics {
            let name = CString::new(*topic)?;
            // SAFETY: the cluster is live, and copies the name.
            let code = unsafe {
                rd::rd_kafka_mock_topic_create(this.cluster(), name.as_ptr(), *partitions, 1)
            };
            ensure!(
                code as i32 == 0,
                "cannot create the topic {topic}: {code:?}"
            );
        }
        Ok(this)
    }

    /// Its address, for `Kafka::new`.
    pub fn brokers(&self) -> String {
        // SAFETY: the cluster is live, and owns the string.
        let address =
            unsafe { CStr::from_ptr(rd::rd_kafka_mock_cluster_bootstraps(self.cluster())) };
        address.to_string_lossy().into()
    }

    fn cluster(&self) -> *mut rd::rd_kafka_mock_cluster_t {
        // SAFETY: the client is live, and was made with a mock cluster.
        unsafe { rd::rd_kafka_handle_mock_cluster(self.owner.client().native_ptr()) }
    }
}
