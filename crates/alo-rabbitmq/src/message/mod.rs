//! What is read and what is published.

mod delivery;
mod outgoing;
mod properties;
mod value;
pub(crate) mod wire;

pub use self::delivery::{Delivery, DeliveryBuilder};
pub use self::outgoing::Outgoing;
pub use self::properties::Properties;
pub use self::value::{Table, Value};
