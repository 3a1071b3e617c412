//! Runs several sources against a model of a group and its logs, from a seed.
//!
//! Each [`worker`] has the real driver, machine, stream and acks. Its [`client`] and [`fetcher`]
//! are models of librdkafka, over a [`cluster`] of a [`group`] and [`log`]s. A run is a storm of
//! [`faults`] and then a calm. After each step [`check`] makes sure that no commit passes unfinished
//! work, and in the calm that all gets done and committed.
//!
//! Every third seed has transactions. The pipeline then ends in an [`outlet`], and its [`producer`]
//! writes to a [`coordinator`], which checks that each record's outputs are committed whole and once.

mod check;
mod client;
mod cluster;
mod coordinator;
mod faults;
mod fetcher;
mod group;
mod hooks;
mod log;
mod native;
mod outlet;
mod producer;
mod tests;
mod worker;

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use alo::{Error, ErrorKind};
use fastrand::Rng;

use self::cluster::{Cluster, Safeguard};
use self::faults::{LogFault, WorkerFault};
use self::group::Protocol;
use self::worker::{Deployment, Worker};
use crate::client::{Commit, Position};
use crate::source::machine::{HookSet, Reset};

const ROUNDS_OF_STORM: usize = 70;

/// How long a calm may take to get anywhere.
const PATIENCE: Duration = Duration::from_secs(120);

/// The least `offsets.retention.minutes`.
const RETENTION: Duration = Duration::from_secs(60);

/// Gives the number of faults, or what went wrong.
fn simulate(seed: u64, without: Option<Safeguard>) -> Result<usize, String> {
    Simulation::new(seed, without, false).outcome()
}

/// The steps of a seed, up to its failure.
fn steps(seed: u64) -> Vec<String> {
    let simulation = Simulation::new(seed, None, true);
    let cluster = Rc::clone(&simulation.cluster);
    let _ = simulation.outcome();
    cluster.borrow_mut().steps.take().unwrap_or_default()
}

struct Simulation {
    cluster: Rc<RefCell<Cluster>>,
    rng: Rng,
    deployment: Deployment,
    workers: Vec<Option<Worker>>,
    began: Instant,
    faults: usize,
    /// Whether anything has happened that `auto.offset.reset=error` is right to fail on.
    has_cause_to_fail: bool,
    has_had_twin: bool,
}

impl Simulation {
    fn new(seed: u64, without: Option<Safeguard>, keeps_steps: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut cluster = Cluster::new(rng.fork(), without, keeps_steps);
        let protocol = cluster.group.protocol;
        cluster.note(format_args!("the protocol is {protocol:?}"));
        let resets = [Reset::Earliest, Reset::Latest, Reset::Error];
        let mut deployment = Deployment {
            topics: subscription(&mut rng),
            reset: rng.choice(resets).unwrap(),
            is_static: rng.u8(..3) == 0,
            remember_acks: rng.bool(),
            skip_nacks: rng.bool(),
            hooks: HookSet {
                assign: rng.u8(..3) == 0,
                revoke: rng.u8(..3) == 0,
            },
            until_caught_up: false,
            is_transactional: seed % 3 == 2,
            has_dead_letters: false,
        };
        if deployment.is_transactional {
            deployment.has_dead_letters = !deployment.skip_nacks && rng.u8(..4) > 0;
            deployment.remember_acks = false;
        }
        // A group that may not reset begins with offsets that were set by hand.
        if deployment.reset == Reset::Error {
            for partition in cluster.topics.0.iter().flat_map(|topic| topic.partitions()) {
                let commit = Commit {
                    partition: partition.clone(),
                    position: Position::new(0, Position::NO_EPOCH),
                    metadata: Vec::new(),
                };
                cluster
                    .group
                    .commits
                    .insert(partition, (commit, Duration::ZERO));
            }
        }
        Self {
            cluster: Rc::new(RefCell::new(cluster)),
            deployment,
            workers: (0..rng.usize(1..4)).map(|_| None).collect(),
            began: Instant::now(),
            faults: 0,
            has_cause_to_fail: false,
            has_had_twin: false,
            rng,
        }
    }

    fn outcome(mut self) -> Result<usize, String> {
        let run = catch_unwind(AssertUnwindSafe(|| self.run()));
        run.map(|()| self.faults).map_err(|panic| {
            let text = panic.downcast_ref::<&str>().map(|text| text.to_string());
            text.or(panic.downcast_ref().cloned()).unwrap_or_default()
        })
    }

    fn run(&mut self) {
        // A transaction takes more steps to get anywhere.
        let factor = if self.deployment.is_transactional {
            2
        } else {
            1
        };
        for _ in 0..ROUNDS_OF_STORM * factor {
            if self.rng.u8(..3) == 0 {
                self.write();
            }
            if self.rng.u8(..6) == 0 {
                self.strike();
            }
            if self.rng.u8(..4) == 0 {
                self.start_the_missing();
            }
            let pause = self.rng.choice([1, 10, 60, 110, 110, 300, 1000]).unwrap();
            self.round(Duration::from_millis(pause));
        }
        self.calm_down();
        self.catch_up();
        if self.cluster.borrow().group.protocol == Protocol::Consumer && self.rng.u8(..8) == 0 {
            self.idle();
        }
        self.workers
            .iter()
            .flatten()
            .for_each(|it| it.control.stop());
        self.until_all_have_ended();
        if self.rng.u8(..4) == 0 {
            self.read_to_the_end();
        }
    }

    fn write(&mut self) {
        let cluster = &mut *self.cluster.borrow_mut();
        let topic = self.rng.usize(..cluster.topics.0.len());
        let partition = self.rng.usize(..cluster.topics.0[topic].logs.len());
        cluster.write(topic, partition, self.rng.usize(1..10));
    }

    fn strike(&mut self) {
        let number = self.rng.usize(..self.workers.len());
        match (self.rng.u8(..20), &mut self.workers[number]) {
            (0, _) => {
                self.deployment.topics = subscription(&mut self.rng);
                self.cluster
                    .borrow_mut()
                    .note(format_args!("FAULT all are deployed anew"));
                self.workers.fill_with(|| None);
            }
            (1..3, worker @ Some(_)) => {
                self.cluster
                    .borrow_mut()
                    .note(format_args!("FAULT worker {number} is killed"));
                *worker = None;
            }
            (which @ 3..6, Some(worker)) if self.deployment.is_transactional => {
                let cluster = &mut *self.cluster.borrow_mut();
                if which == 3 && self.rng.bool() {
                    cluster.note(format_args!("FAULT worker {number} gets a twin"));
                    self.has_had_twin |= worker.meet_twin(cluster);
                } else {
                    cluster.note(format_args!("FAULT worker {number} is expelled"));
                    worker.client().expel(cluster);
                }
            }
            (3..10, Some(worker)) => {
                let fault = self.rng.choice(WorkerFault::ALL).unwrap();
                fault.strike(number, worker, &mut self.cluster.borrow_mut());
            }
            _ => {
                let fault = self.rng.choice(LogFault::ALL).unwrap();
                self.has_cause_to_fail |= fault.strike(&mut self.cluster.borrow_mut());
            }
        }
        self.faults += 1;
    }

    fn start_the_missing(&mut self) {
        for (number, worker) in self.workers.iter_mut().enumerate() {
            let deployment = || self.deployment.clone();
            worker.get_or_insert_with(|| {
                Worker::start(number, deployment(), &self.cluster, self.began)
            });
        }
    }

    /// Time passes, and each worker's client, driver and pipeline take some steps, in any order.
    fn round(&mut self, pause: Duration) {
        let mut cluster = self.cluster.borrow_mut();
        cluster.now += pause;
        cluster.coordinate();
        let (now, is_stormy) = (cluster.now, cluster.is_stormy);
        let Cluster { group, topics, .. } = &mut *cluster;
        group.expel_the_silent(now, topics);
        drop(cluster);

        let mut steps: Vec<_> = (0..self.workers.len() * 6)
            .map(|n| (n / 6, n % 3))
            .collect();
        if is_stormy {
            self.rng.shuffle(&mut steps);
        }
        for (number, part) in steps {
            let worker = self.workers[number].as_mut();
            match (part, worker.filter(|worker| worker.frozen_until <= now)) {
                (_, None) => {}
                (0, Some(worker)) => worker.work(),
                (1, Some(worker)) => {
                    if let Some(result) = worker.drive() {
                        self.ended(number, result);
                    }
                }
                (_, Some(worker)) => worker.handle(),
            }
            let cluster = &mut *self.cluster.borrow_mut();
            if std::mem::take(&mut cluster.has_changed) {
                check::assert_safe(cluster);
            }
        }
    }

    fn ended(&mut self, number: usize, result: Result<(), Error>) {
        let worker = self.workers[number].take().unwrap();
        let is_strict = worker.deployment.reset == Reset::Error;
        drop(worker);
        self.cluster
            .borrow_mut()
            .note(format_args!("worker {number} ends: {result:?}"));
        match result {
            Ok(()) => {}
            Err(error) if matches!(error.kind(), ErrorKind::Handler | ErrorKind::Commit) => {}
            Err(error) if self.has_had_twin && error.to_string().contains("has fenced") => {}
            Err(error) => {
                let is_reset = error.to_string().contains("auto.offset.reset");
                let is_right = is_strict && is_reset && self.has_cause_to_fail;
                assert!(is_right, "worker {number} failed with no cause: {error}");
                // As its operator would.
                self.deployment.reset = Reset::Earliest;
            }
        }
    }

    fn calm_down(&mut self) {
        let cluster = &mut *self.cluster.borrow_mut();
        cluster.note(format_args!("the faults stop"));
        cluster.is_stormy = false;
        let logs = cluster
            .topics
            .0
            .iter_mut()
            .flat_map(|topic| &mut topic.logs);
        logs.for_each(|log| log.offline = false);
        for worker in self.workers.iter_mut().flatten() {
            worker.holds.clear();
            (worker.frozen_until, worker.stalled_until) = Default::default();
            worker.client().offline_until = Duration::ZERO;
            worker.client().deaf_until = Duration::ZERO;
        }
    }

    /// Goes on for as long as `left` names something that is left to do.
    fn until(&mut self, left: impl Fn(&mut Self) -> Option<String>) {
        let began = self.cluster.borrow().now;
        while let Some(left) = left(self) {
            assert!(
                self.cluster.borrow().now < began + PATIENCE,
                "it stalled: {left}"
            );
            self.round(Duration::from_millis(500));
        }
    }

    fn catch_up(&mut self) {
        self.until(|this| {
            this.start_the_missing();
            let is_running =
                |worker: &Option<Worker>| worker.as_ref().is_some_and(Worker::is_running);
            let backlog = check::backlog(&this.cluster.borrow(), &this.deployment.topics);
            let idler = this.workers.iter().position(|worker| !is_running(worker));
            backlog.or(idler.map(|number| format!("worker {number} is not running")))
        });
    }

    fn until_all_have_ended(&mut self) {
        self.until(|this| {
            let number = this.workers.iter().position(Option::is_some)?;
            Some(format!("worker {number} does not end"))
        });
    }

    /// If the group became empty now, the broker would delete any commit that is too old.
    fn idle(&mut self) {
        for _ in 0..=RETENTION.as_secs() / 2 {
            self.start_the_missing();
            self.round(Duration::from_secs(2));
        }
        let cluster = self.cluster.borrow();
        for (id, (_, made_at)) in &cluster.group.commits {
            let is_read = self.deployment.topics.contains(&id.topic);
            assert!(
                !is_read || cluster.now < *made_at + RETENTION,
                "the commit of {id} expires"
            );
        }
    }

    /// After one more change to a log, a lone worker that reads until it is caught up leaves nothing.
    fn read_to_the_end(&mut self) {
        let faults = [LogFault::Election, LogFault::Truncation, LogFault::Growth];
        self.rng
            .choice(faults)
            .unwrap()
            .strike(&mut self.cluster.borrow_mut());
        self.faults += 1;
        // Static members keep their partitions for a while.
        self.round(group::SESSION_TIMEOUT);
        (self.deployment.reset, self.deployment.until_caught_up) = (Reset::Earliest, true);
        self.workers.truncate(1);
        self.start_the_missing();
        self.until_all_have_ended();
        let cluster = self.cluster.borrow();
        for topic in self
            .deployment
            .topics
            .iter()
            .map(|name| cluster.topics.get(name))
        {
            for entry in topic.logs.iter().flat_map(|log| &log.entries) {
                let fate = entry.id.map(|id| cluster.fates[id]);
                let is_left = fate.is_some_and(|fate| !fate.done && !fate.excused);
                assert!(!is_left, "it ended before {entry:?} of {}", topic.name);
            }
        }
    }
}

fn subscription(rng: &mut Rng) -> Vec<Arc<str>> {
    let names = ["a", "b"].into_iter().take(rng.usize(1..3));
    names.map(Arc::from).collect()
}
