/// How a source stands with its broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Status {
    /// Reaching the broker or joining the group, for the first time or again.
    Connecting,
    /// Connected.
    Running,
    /// Partitions are changing hands.
    Rebalancing,
}
