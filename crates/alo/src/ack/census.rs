//! Answers [`holds`](crate::AloStream::holds) without a look at each ack.

use std::sync::OnceLock;

use foldhash::HashMap;

use super::Ack;
use crate::control::{Assignment, Lease};

/// How many of the acks in one place belong to each assignment.
///
/// Counting begins with the first question, so a pipeline without a window does none. From then on
/// its owner must report each ack that enters or leaves, or else [`forget`](Self::forget).
#[derive(Default)]
pub(crate) struct Census(OnceLock<Counts>);

/// By the address of a lease, which is not reused while an ack has it.
#[derive(Default)]
struct Counts {
    /// All but the two streaks. No count is 0.
    earlier: HashMap<usize, isize>,
    entered: Streak,
    left: Streak,
}

/// Acks mostly come and go in runs from one partition, which saves the hashing.
#[derive(Default)]
struct Streak {
    lease: usize,
    change: isize,
}

impl Census {
    /// `all` gives the acks that are there now. It is called only if they have not been counted.
    pub(crate) fn includes<'a, I>(&self, assignment: &Assignment, all: impl FnOnce() -> I) -> bool
    where
        I: Iterator<Item = &'a Ack>,
    {
        let counts = self.0.get_or_init(|| {
            let mut counts = Counts::default();
            counts.enter(all());
            counts
        });
        counts.of(assignment.lease().address()) > 0
    }

    #[inline]
    pub(crate) fn is_counting(&mut self) -> bool {
        self.0.get_mut().is_some()
    }

    #[inline]
    pub(crate) fn enter<'a>(&mut self, acks: impl IntoIterator<Item = &'a Ack>) {
        if let Some(counts) = self.0.get_mut() {
            counts.enter(acks);
        }
    }

    #[inline]
    pub(crate) fn leave<'a>(&mut self, acks: impl IntoIterator<Item = &'a Ack>) {
        if let Some(counts) = self.0.get_mut() {
            counts.leave(acks);
        }
    }

    /// For a change that has gone through all the acks anyway. The next question counts them anew.
    pub(crate) fn forget(&mut self) {
        self.0.take();
    }
}

impl Counts {
    #[inline(never)]
    fn enter<'a>(&mut self, acks: impl IntoIterator<Item = &'a Ack>) {
        for ack in acks {
            self.entered.add(ack, 1, &mut self.earlier);
        }
    }

    #[inline(never)]
    fn leave<'a>(&mut self, acks: impl IntoIterator<Item = &'a Ack>) {
        for ack in acks {
            self.left.add(ack, -1, &mut self.earlier);
        }
    }

    fn of(&self, lease: usize) -> isize {
        let streaks = [&self.entered, &self.left].into_iter();
        let lately = streaks.filter(|it| it.lease == lease).map(|it| it.change);
        lately.chain(self.earlier.get(&lease).copied()).sum()
    }
}

impl Streak {
    #[inline]
    fn add(&mut self, ack: &Ack, change: isize, earlier: &mut HashMap<usize, isize>) {
        for lease in ack.leases().iter().map(Lease::address) {
            if self.lease != lease {
                std::mem::replace(self, Self { lease, change: 0 }).end(earlier);
            }
            self.change += change;
        }
    }

    #[inline(never)]
    fn end(self, earlier: &mut HashMap<usize, isize>) {
        let count = earlier.entry(self.lease).or_default();
        *count += self.change;
        if *count == 0 {
            earlier.remove(&self.lease);
        }
    }
}
