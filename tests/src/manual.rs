//! The README and each page under docs/, as doctests. The build script lists them.

include!(concat!(env!("OUT_DIR"), "/pages.rs"));
