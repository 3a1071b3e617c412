//! What a pipeline may use of memory, threads, descriptors and time, on real brokers.

#[cfg(target_os = "linux")]
mod leaks;
#[cfg(target_os = "linux")]
mod memory;
mod outage;
