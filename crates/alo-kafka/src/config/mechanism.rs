//! Refuses a SASL mechanism that cannot work, before any broker is asked.

use alo::Error;

use super::{Config, HIDDEN, build::Build};

const KEY: &str = "sasl.mechanism";

const CHOICES: &str = "PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER";

pub(super) fn is_sasl(config: &Config) -> bool {
    let protocol = config.get("security.protocol").unwrap_or_default();
    matches!(
        &*protocol.to_ascii_lowercase(),
        "sasl_ssl" | "sasl_plaintext"
    )
}

pub(super) fn check_named(config: &Config, build: Build) -> Result<(), Error> {
    let Some(name) = config.get(KEY).filter(|_| is_sasl(config)) else {
        return Ok(());
    };
    let cause = match name {
        "PLAIN" => return Ok(()),
        "GSSAPI" if build.kerberos => return Ok(()),
        "SCRAM-SHA-256" | "SCRAM-SHA-512" | "OAUTHBEARER" if build.tls => return Ok(()),
        "SCRAM-SHA-256" | "SCRAM-SHA-512" | "OAUTHBEARER" => {
            format!("{name} needs alo-kafka's feature `tls`")
        }
        "GSSAPI" => format!("alo lacks GSSAPI (Kerberos): use {CHOICES}"),
        "AWS_MSK_IAM" => "AWS_MSK_IAM is for Java only: MSK takes the same identity by \
                          OAUTHBEARER, so give `Kafka::oauth` a function that signs a token"
            .to_owned(),
        _ if name.starts_with(['"', '\'']) => {
            "quotes count as part of the value: remove them".to_owned()
        }
        _ => {
            // Anything else may be a line that has strayed into this one.
            let is_name = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_');
            let is_name = name.len() <= 20 && name.chars().all(is_name);
            let name = if is_name { name } else { HIDDEN };
            format!("alo lacks the mechanism {name}: use {CHOICES}")
        }
    };
    Err(config.fault(KEY, cause))
}

pub(super) fn check_default(config: &Config, build: Build) -> Result<(), Error> {
    if !is_sasl(config) || config.get(KEY).is_some() || build.kerberos {
        return Ok(());
    }
    Err(Error::config(format!(
        "a `security.protocol` with SASL and no `{KEY}` means GSSAPI (Kerberos), which alo lacks: \
         set the mechanism to {CHOICES}"
    )))
}
