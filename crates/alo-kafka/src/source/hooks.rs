/// Why.
#[derive(Debug)]
pub struct Revoked;
