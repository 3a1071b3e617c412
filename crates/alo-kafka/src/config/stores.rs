//! Java's trust stores and key stores. Files often omit or misstate `ssl.*store.type`, which Java
//! forgives, so a store's content decides what it is.

use super::{Config, read_capped};

/// The keys under which librdkafka takes this store's path, or `None` if `key` names no store.
pub(super) fn resolve(
    config: &Config,
    key: &str,
    path: &str,
) -> Result<Option<Vec<&'static str>>, String> {
    let has = |key| config.get(key).is_some();
    let keys = match key {
        // A file that serves both clients has librdkafka's own setting as well.
        "ssl.truststore.location" if has("ssl.ca.location") || has("ssl.ca.pem") => vec![],
        "ssl.keystore.location" if has("ssl.key.location") || has("ssl.key.pem") => vec![],
        "ssl.truststore.location" => match format(path)? {
            Format::Pem => vec!["ssl.ca.location"],
            Format::Jks | Format::Pkcs12 => {
                return Err(
                    "librdkafka cannot read a Java trust store: write its certificates \
                            out with `keytool -list -rfc -keystore STORE > ca.pem`, and set \
                            `ssl.ca.location` to that file"
                        .to_owned(),
                );
            }
        },
        "ssl.keystore.location" => match format(path)? {
            Format::Pem => vec!["ssl.key.location", "ssl.certificate.location"],
            Format::Pkcs12 => vec!["ssl.keystore.location"],
            Format::Jks => {
                return Err(
                    "librdkafka cannot read a JKS key store: convert it with `keytool \
                            -importkeystore -srckeystore STORE -destkeystore client.p12 \
                            -deststoretype PKCS12`"
                        .to_owned(),
                );
            }
        },
        _ => return Ok(None),
    };
    Ok(Some(keys))
}

enum Format {
    Pem,
    Jks,
    Pkcs12,
}

fn format(path: &str) -> Result<Format, String> {
    let bytes = read_capped(path.as_ref()).map_err(|cause| format!("cannot read it: {cause}"))?;
    Ok(if bytes.starts_with(&[0xFE, 0xED, 0xFE, 0xED]) {
        Format::Jks
    } else if String::from_utf8_lossy(&bytes).contains("-----BEGIN") {
        Format::Pem
    } else {
        Format::Pkcs12
    })
}
