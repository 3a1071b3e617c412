//! Signs in with PLAIN, SCRAM or OAUTHBEARER.

use std::fmt::Display;
use std::time::Duration;

use bytes::BufMut;

use super::connection::Connection;
use super::wire::{Api, Encode};
use crate::client::{Code, Failure};
use crate::sign_in::{Lease, Token, Tokens};

const HANDSHAKE: Api = Api {
    name: "SaslHandshake",
    key: 17,
    version: 1,
    is_flexible: false,
};

const AUTHENTICATE: Api = Api {
    name: "SaslAuthenticate",
    key: 36,
    version: 1,
    is_flexible: false,
};

pub(crate) enum Sasl {
    Password(Password),
    Bearer(Lease),
}

pub(crate) struct Password {
    mechanism: String,
    user: String,
    password: String,
}

/// What the broker says to one message.
struct Challenge {
    bytes: Vec<u8>,
    lifetime: Option<Duration>,
}

impl Sasl {
    pub(crate) fn new(mechanism: &str, user: &str, password: &str) -> Result<Self, String> {
        // The SCRAM crate normalises other text as the standard asks, and Kafka does not.
        let is_simple = |text: &str| text.bytes().all(|byte| (b' '..=b'~').contains(&byte));
        match mechanism {
            "PLAIN" => {}
            "SCRAM-SHA-256" | "SCRAM-SHA-512" if cfg!(feature = "tls") => {
                if !is_simple(user) || !is_simple(password) {
                    return Err("SCRAM with a name or password that is not ASCII".to_owned());
                }
            }
            _ => return Err(format!("the SASL mechanism {mechanism}")),
        }
        Ok(Self::Password(Password {
            mechanism: mechanism.to_owned(),
            user: user.to_owned(),
            password: password.to_owned(),
        }))
    }

    pub(crate) fn bearer(tokens: &Tokens) -> Self {
        Self::Bearer(tokens.lease(|_| {}))
    }

    /// Fails if there is nothing to sign in with, so that no broker is troubled in vain.
    pub(super) fn check_ready(&self) -> Result<(), Failure> {
        match self {
            Self::Password(_) => Ok(()),
            Self::Bearer(lease) => lease.tokens().current().map(drop),
        }
    }

    /// Returns how long the broker lets the session last.
    pub(super) fn sign_in(&self, connection: &mut Connection) -> Result<Option<Duration>, Failure> {
        match self {
            Self::Password(password) => password.sign_in(connection),
            Self::Bearer(lease) => {
                let tokens = lease.tokens();
                present(&*tokens.current()?, connection).map_err(|failure| tokens.review(failure))
            }
        }
    }
}

fn choose(mechanism: &str, connection: &mut Connection) -> Result<(), Failure> {
    let mut body = Vec::new();
    body.put_short_text(mechanism);
    match connection.call(HANDSHAKE, &body, |answer| answer.i16())? {
        0 => Ok(()),
        _ => Err(refused(connection, format!("it has no {mechanism}"))),
    }
}

fn present(token: &Token, connection: &mut Connection) -> Result<Option<Duration>, Failure> {
    choose("OAUTHBEARER", connection)?;
    let answer = exchange(connection, token.first_message().as_bytes())?;
    // A refusal comes with no error code, as a challenge that gives the reason.
    if answer.bytes.first().is_some_and(|byte| *byte != 0) {
        let reason = String::from_utf8_lossy(&answer.bytes);
        return Err(refused(connection, reason.replace(char::is_control, " ")));
    }
    Ok(answer.lifetime)
}

impl Password {
    fn sign_in(&self, connection: &mut Connection) -> Result<Option<Duration>, Failure> {
        choose(&self.mechanism, connection)?;
        #[cfg(feature = "tls")]
        if self.mechanism != "PLAIN" {
            return self.scram(connection);
        }
        let message = format!("\0{}\0{}", self.user, self.password);
        Ok(exchange(connection, message.as_bytes())?.lifetime)
    }

    #[cfg(feature = "tls")]
    fn scram(&self, connection: &mut Connection) -> Result<Option<Duration>, Failure> {
        use rsasl::prelude::{Mechname, SASLClient, SASLConfig};

        let start = || -> Result<_, Box<dyn std::error::Error>> {
            let (user, password) = (self.user.clone(), self.password.clone());
            let client = SASLClient::new(SASLConfig::with_credentials(None, user, password)?);
            Ok(client.start_suggested(&[Mechname::parse(self.mechanism.as_bytes())?])?)
        };
        let mut session = start().map_err(|cause| refused(connection, cause))?;
        let mut last: Option<Challenge> = None;
        loop {
            let (input, mut message) = (last.as_ref().map(|it| &it.bytes[..]), Vec::new());
            if input.is_some_and(asks_too_much) {
                return Err(refused(connection, "it asks for too many iterations"));
            }
            let state = session.step(input, &mut message);
            // The last step checks that the broker knows the password too.
            if state
                .map_err(|cause| refused(connection, cause))?
                .is_finished()
            {
                return Ok(last.and_then(|challenge| challenge.lifetime));
            }
            last = Some(exchange(connection, &message)?);
        }
    }
}

/// Nothing could end the hashing. The limit is librdkafka's.
#[cfg(feature = "tls")]
fn asks_too_much(challenge: &[u8]) -> bool {
    let challenge = String::from_utf8_lossy(challenge);
    let mut counts = challenge.split(',').filter_map(|it| it.strip_prefix("i="));
    counts.any(|count| count.parse::<u32>().is_ok_and(|count| count > 1_000_000))
}

fn exchange(connection: &mut Connection, message: &[u8]) -> Result<Challenge, Failure> {
    let mut body = Vec::new();
    body.put_u32(message.len() as u32);
    body.put_slice(message);
    let answer = connection.call(AUTHENTICATE, &body, |answer| {
        let (error, reason) = (answer.i16()?, answer.short_text()?);
        if error != 0 {
            return Ok(Err(reason));
        }
        let len = answer.i32()?;
        let (bytes, millis) = (answer.bytes(answer.bounded(len)?)?, answer.i64()?);
        let lifetime = (millis > 0).then(|| Duration::from_millis(millis.unsigned_abs()));
        Ok(Ok(Challenge { bytes, lifetime }))
    })?;
    answer.map_err(|reason| refused(connection, reason.escape_debug()))
}

fn refused(connection: &Connection, cause: impl Display) -> Failure {
    let address = connection.address();
    let text = format!("broker {address}: SASL authentication failed: {cause}");
    Failure::new(Code::Authentication, text)
}
