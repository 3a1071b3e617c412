/// How many messages may pass in a given time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rate {
    per_second: f64,
    burst: Option<u32>,
}

impl Rate {
    /// This many messages a second. Fractions work, and zero lets nothing pass.
    pub const fn per_second(messages: f64) -> Self {
        Self {
            per_second: messages,
            burst: None,
        }
    }

    /// No limit.
    pub const fn unlimited() -> Self {
        Self::per_second(f64::INFINITY)
    }

    /// Lets this many messages pass at once after a quiet spell. The default is 10 ms worth, and
    /// at least one.
    #[must_use]
    pub const fn with_burst(mut self, messages: u32) -> Self {
        self.burst = Some(messages);
        self
    }

    /// The messages a second: infinite if there is no limit.
    pub const fn as_per_second(&self) -> f64 {
        self.per_second
    }

    /// How many messages may pass at once after a quiet spell.
    pub fn burst(&self) -> u32 {
        self.burst
            .unwrap_or_else(|| ((self.per_second / 100.0) as u32).max(1))
    }

    /// Whether there is no limit.
    pub fn is_unlimited(&self) -> bool {
        self.per_second == f64::INFINITY
    }

    /// Says what makes the rate impossible, in the form that [`Live::require`](crate::Live::require)
    /// takes.
    pub fn check(&self) -> Result<(), String> {
        if self.per_second.is_nan() || self.per_second < 0.0 {
            Err(format!("must be zero or more, not {}", self.per_second))
        } else if self.burst == Some(0) {
            Err("must have a burst of at least 1".to_owned())
        } else {
            Ok(())
        }
    }
}
