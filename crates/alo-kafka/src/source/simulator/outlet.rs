//! The end of a transactional pipeline: each record becomes some outputs, which go to the sink in
//! any order, or fail on the way.

use std::pin::Pin;
use std::task::{Context, Waker};

use alo::Alo;
use futures::Sink;

use super::cluster::Cluster;
use super::coordinator::parts;
use super::producer::Writer;
use crate::sink::Port;
use crate::source::outbox::Outbox;
use crate::{Outgoing, Record};

pub(super) struct Outlet {
    /// For dead letters, and for the pipeline.
    ports: [Port<Writer>; 2],
    /// With the id of its record.
    outputs: Vec<(usize, Alo<Outgoing>)>,
    skips_nacks: bool,
}

impl Outlet {
    pub(super) fn new(ports: [Port<Writer>; 2], skips_nacks: bool) -> Self {
        let outputs = Vec::new();
        Self {
            ports,
            outputs,
            skips_nacks,
        }
    }

    pub(super) fn take(&mut self, id: usize, message: Alo<Record>) {
        let mut split = message.into_parts().1.split();
        for part in 0..parts(id) {
            let record = Outgoing::to(part.to_string()).key(id.to_le_bytes().to_vec());
            (self.outputs).push((id, Alo::from_parts(record, split.child())));
        }
        split.finish();
    }

    pub(super) fn send(&mut self, outbox: &Outbox, cluster: &mut Cluster) {
        let (cx, [own, port]) = (&mut Context::from_waker(Waker::noop()), &mut self.ports);
        outbox.pump(own, cx).unwrap();
        cluster.rng.shuffle(&mut self.outputs);
        while Pin::new(&mut *port).poll_ready(cx).is_ready()
            && !cluster.mishap()
            && let Some((id, output)) = self.outputs.pop()
        {
            if cluster.is_stormy && cluster.one_in(50) {
                cluster.note(format_args!("an output of record {id} fails"));
                cluster.fates[id].done |= self.skips_nacks;
                output.nack("no");
            } else {
                Pin::new(&mut *port).start_send(output).unwrap();
            }
        }
    }
}

impl Drop for Outlet {
    fn drop(&mut self) {
        self.outputs.drain(..).for_each(|(_, it)| it.release());
    }
}
