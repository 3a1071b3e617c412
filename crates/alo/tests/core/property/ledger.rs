//! An account of what is owed for each delivery, kept from the values alone, so that it shares
//! nothing with the acks that it checks.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::sync::Arc;

use alo::Outcome;
use alo::adapter::{Acknowledger, Assignment};
use parking_lot::Mutex;

use crate::support::*;

#[derive(Clone, Copy, Debug)]
pub(super) struct Item {
    /// Its line in the ledger.
    line: usize,
    /// The same each time that its message is delivered. The stages draw their choices from it.
    pub(super) name: u64,
}

enum Line {
    Owed,
    Done,
    Became(Vec<usize>),
}

#[derive(Clone, Default)]
pub(super) struct Ledger(Arc<Mutex<Book>>);

#[derive(Default)]
struct Book {
    lines: Vec<Line>,
    /// How often each delivery was settled.
    settled: Vec<u32>,
    /// A panic would only nack a message, so faults are collected.
    faults: Vec<String>,
}

impl Book {
    fn open(&mut self, name: impl Hash) -> Item {
        self.lines.push(Line::Owed);
        Item {
            line: self.lines.len() - 1,
            name: BuildHasherDefault::<DefaultHasher>::new().hash_one(name),
        }
    }

    fn is_done(&self, line: usize) -> bool {
        match &self.lines[line] {
            Line::Owed => false,
            Line::Done => true,
            Line::Became(lines) => lines.iter().all(|line| self.is_done(*line)),
        }
    }
}

impl Ledger {
    pub(super) fn deliver(&self, message: Alo<u32>) -> Alo<Item> {
        let (number, ack) = message.into_parts();
        let mut book = self.0.lock();
        let item = book.open(number);
        book.settled.push(0);
        let auditor = Auditor {
            ledger: self.clone(),
            line: item.line,
            assignment: ack.assignment().cloned(),
            ack: Mutex::new(Some(ack)),
        };
        let token = book.settled.len() as u64 - 1;
        Alo::from_parts(item, Ack::new(Arc::new(auditor), token))
    }

    /// Nothing more is owed for `item`: it was written, left out, superseded or forgiven.
    pub(super) fn finish(&self, item: &Item) {
        self.0.lock().lines[item.line] = Line::Done;
    }

    /// What was owed for `old` is now owed for this many new items.
    pub(super) fn replace(&self, old: &[Item], new: u64) -> Vec<Item> {
        let mut book = self.0.lock();
        let names: Vec<_> = old.iter().map(|item| item.name).collect();
        let new: Vec<_> = (0..new).map(|n| book.open((&names, n))).collect();
        for item in old {
            if matches!(book.lines[item.line], Line::Owed) {
                book.lines[item.line] = Line::Became(new.iter().map(|item| item.line).collect());
            }
        }
        new
    }

    pub(super) fn check(&self, holds: bool, fault: &str) {
        self.0
            .lock()
            .faults
            .extend((!holds).then(|| fault.to_owned()));
    }

    pub(super) fn assert_balanced(&self) {
        let book = self.0.lock();
        assert!(book.faults.is_empty(), "{:?}", book.faults);
        let settled = &book.settled;
        assert!(settled.iter().all(|times| *times == 1), "{settled:?}");
    }
}

/// Stands between one delivery and the topic.
struct Auditor {
    ledger: Ledger,
    line: usize,
    assignment: Option<Assignment>,
    ack: Mutex<Option<Ack>>,
}

impl Acknowledger for Auditor {
    fn settle(&self, token: u64, outcome: Outcome) {
        let is_done = {
            let mut book = self.ledger.0.lock();
            book.settled[token as usize] += 1;
            book.is_done(self.line)
        };
        let is_early = matches!(outcome, Outcome::Acked) && !is_done;
        self.ledger.check(!is_early, "acked before its descendants");
        let ack = self.ack.lock().take();
        ack.into_iter().for_each(|ack| ack.settle(outcome.clone()));
    }

    fn assignment(&self, _: u64) -> Option<&Assignment> {
        self.assignment.as_ref()
    }
}
