//! Which faults strike, and in what order.

use std::fmt;
use std::time::Duration;

use fastrand::Rng;

/// How many workers a lane starts with. It may have one more or one less.
pub(crate) const WORKERS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    Join,
    Leave,
    Terminate,
    Kill,
    Suspend,
    Cut,
    Freeze,
    BrokerRestart,
    BrokerCrash,
    /// A kill, a cut and a SIGTERM, with no time to recover between them.
    Storm,
}

impl Fault {
    pub(crate) const ALL: [Self; 10] = [
        Self::Join,
        Self::Leave,
        Self::Terminate,
        Self::Kill,
        Self::Suspend,
        Self::Cut,
        Self::Freeze,
        Self::BrokerRestart,
        Self::BrokerCrash,
        Self::Storm,
    ];

    /// Those that take a transaction from its worker, and one that makes it hand over.
    pub(crate) const ON_TRANSACTIONS: [Self; 6] = [
        Self::Terminate,
        Self::Kill,
        Self::Suspend,
        Self::Cut,
        Self::Freeze,
        Self::BrokerCrash,
    ];

    /// Whether every member that loses work gets to hand it over.
    pub(crate) fn is_graceful(self) -> bool {
        matches!(self, Self::Join | Self::Leave | Self::Terminate)
    }

    /// How long messages keep coming: about as long as the fault takes to play out.
    pub(crate) fn traffic(self) -> Duration {
        Duration::from_secs(match self {
            Self::Join | Self::Leave | Self::Terminate | Self::Cut => 3,
            Self::Kill | Self::Storm => 6,
            Self::Suspend | Self::Freeze | Self::BrokerRestart | Self::BrokerCrash => 8,
        })
    }

    /// A broker takes as long to start as several other faults do, so it is drawn less often.
    fn weight(self) -> usize {
        match self {
            Self::BrokerRestart | Self::BrokerCrash => 1,
            _ => 2,
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Join => "member joins",
            Self::Leave => "member leaves",
            Self::Terminate => "SIGTERM",
            Self::Kill => "kill -9",
            Self::Suspend => "SIGSTOP",
            Self::Cut => "connections cut",
            Self::Freeze => "connections frozen",
            Self::BrokerRestart => "broker restarts",
            Self::BrokerCrash => "broker is killed",
            Self::Storm => "three at once",
        })
    }
}

pub(crate) struct Plan {
    pub(crate) seed: u64,
    pub(crate) faults: Vec<Fault>,
    /// Over all faults and lanes.
    pub(crate) messages: usize,
}

impl Plan {
    /// Each of `kinds` once, in any order, and then draws from them until there are `count`.
    pub(crate) fn draw(seed: u64, kinds: &[Fault], count: usize, messages: usize) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut faults = kinds.to_vec();
        rng.shuffle(&mut faults);
        let weighted = |kind: &Fault| std::iter::repeat_n(*kind, kind.weight());
        let urn: Vec<_> = kinds.iter().flat_map(weighted).collect();
        let mut extra_workers = 0;
        while faults.len() < count {
            let fault = urn[rng.usize(..urn.len())];
            let change = i32::from(fault == Fault::Join) - i32::from(fault == Fault::Leave);
            if (extra_workers + change).abs() <= 1 {
                extra_workers += change;
                faults.push(fault);
            }
        }
        Self {
            seed,
            faults,
            messages,
        }
    }
}
