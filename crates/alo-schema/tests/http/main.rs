//! The client and the operator, against a registry of the tests' own on loopback.

mod caching;
mod credentials;
mod failover;
mod headers;
mod lag;
mod limits;
mod mock;
mod outages;
mod properties;
mod refusals;
mod stopping;
mod subjects;
mod support;
mod tls;
