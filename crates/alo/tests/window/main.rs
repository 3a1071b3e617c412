//! Time windows, on a paused clock.

mod acks;
mod bounds;
mod clocks;
mod event_time;
mod model;
mod restarts;
mod support;
mod times;
