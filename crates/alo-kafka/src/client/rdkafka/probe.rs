//! Tries positions out, with a client that is in no group.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::chunks::Copier;
use super::session::{MemberConfig, Session};
use crate::client::{Failure, Fetched, PartitionId, Position};

/// The client refuses to seek until it has begun on a partition, and does not say when it has.
const SEEK_AGAIN_AFTER: Duration = Duration::from_millis(5);

/// Whether a seek to each position gives no record, and no end, below it.
pub(super) fn intact(
    member: &MemberConfig,
    of: &[(PartitionId, Position)],
    timeout: Duration,
) -> Result<Vec<(PartitionId, bool)>, Failure> {
    let mut client = member.client.clone();
    client.set("auto.offset.reset", "earliest");
    client.set("fetch.wait.max.ms", "100");
    client.remove("group.instance.id");
    let config = MemberConfig {
        client,
        peers: Vec::new(),
        from_earliest: Vec::new(),
        user: member.user.clone(),
    };
    let doorbell = Arc::default();
    let mut session = Session::new(&config, &doorbell)?;
    let paused = of.iter().map(|(partition, _)| (partition.clone(), None));
    session.assign(&Vec::from_iter(paused))?;

    let (mut unsought, mut open) = (of.to_vec(), BTreeMap::from_iter(of.to_vec()));
    let (mut copier, mut found, mut trouble) = (Copier::new(), Vec::new(), None);
    let deadline = Instant::now() + timeout;
    while !open.is_empty() && Instant::now() < deadline {
        unsought.retain(|(partition, to)| session.seek(partition, *to).is_err());
        doorbell.sleep(SEEK_AGAIN_AFTER);
        for (partition, fetched) in copier.read(&session.consumer) {
            let Some(position) = open.remove(&partition) else {
                continue;
            };
            let next = match fetched {
                Fetched::Records { records, .. } => records.first_offset(),
                Fetched::End { offset, .. } => Some(offset),
                Fetched::Trouble(failure) if failure.is_unreadable() => {
                    let text = format!("cannot read {partition}: {failure}");
                    return Err(Failure::new(failure.code, text));
                }
                // It may pass, and what comes after it may have left records out.
                Fetched::Trouble(failure) => {
                    trouble = Some(failure);
                    None
                }
            };
            session.pause(partition.clone())?;
            found.extend(next.map(|next| (partition, next >= position.offset)));
        }
    }
    trouble.filter(|_| found.is_empty()).map_or(Ok(found), Err)
}
