//! What stands in for TLS in a build without it.

use std::io::{Read, Write};

use super::address::Address;
use crate::client::Failure;

pub(crate) enum Tls {}

impl Tls {
    pub(crate) fn new(_: &crate::config::ClientConfig, _: bool, _: bool) -> Result<Self, String> {
        Err("TLS without alo-kafka's feature `tls`".to_owned())
    }

    pub(super) fn has_caused(_: &std::io::Error) -> bool {
        false
    }

    pub(super) fn handshake<S: Read + Write>(&self, _: &Address, _: S) -> Result<Box<S>, Failure> {
        match *self {}
    }
}
