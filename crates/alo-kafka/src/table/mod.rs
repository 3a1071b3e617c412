//! A compacted topic held in memory.
//!
//! A reader's thread gives each record to the [`loader`], which decodes it and puts it in the
//! [`contents`]. Its [`freshness`] says whether a [`handle`] may answer from those.

mod builder;
mod contents;
mod freshness;
mod handle;
mod loader;
#[cfg(test)]
mod tests;

pub use self::builder::TableBuilder;
pub use self::handle::Table;
