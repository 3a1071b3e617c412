//! A message, which is the text `QUEUE ID KEY MILLISECONDS FATE STAMP STEP`.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use alo::{BoxError, Message};
use anyhow::Context;

pub(crate) struct Job {
    pub(crate) id: u64,
    pub(crate) key: u32,
    pub(crate) work: Duration,
    pub(crate) fate: String,
    pub(crate) stamp: SystemTime,
    /// Where in the relay it meets its fate: `handler`, `output` or `sink`.
    pub(crate) step: String,
    pub(crate) attempt: u64,
}

impl Job {
    pub(crate) fn parse(message: impl Message) -> anyhow::Result<Self> {
        let text = str::from_utf8(message.payload().unwrap_or_default())?;
        let mut words = text.split(' ').skip(1);
        let mut word = || words.next().context("too few words");
        Ok(Self {
            id: word()?.parse()?,
            key: word()?.parse()?,
            work: Duration::from_millis(word()?.parse()?),
            fate: word()?.to_owned(),
            stamp: UNIX_EPOCH + Duration::from_millis(word()?.parse()?),
            step: word()?.to_owned(),
            attempt: message.failed_attempts().into(),
        })
    }

    pub(crate) fn meet_fate(&self) -> Result<(), BoxError> {
        match self.fate.as_str() {
            "flaky" if self.attempt == 0 => Err("try again".into()),
            "poison" => Err(alo::permanent("hopeless").into()),
            _ => Ok(()),
        }
    }
}
