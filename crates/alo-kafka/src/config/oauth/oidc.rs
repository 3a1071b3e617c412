//! Reads a token endpoint and a client's credentials, in Java's dialects and librdkafka's.

use std::collections::BTreeMap;

use alo::Error;

use super::{ENDPOINT, JAAS, METHOD};
use crate::config::{Config, java, keys, read_capped};
use crate::sign_in::Endpoint;

const ENCODES: &str = "sasl.oauthbearer.header.urlencode";

/// Beside `extension_*`.
const JAAS_OPTIONS: &str = "
    clientId clientSecret scope ssl.protocol ssl.truststore.certificates ssl.truststore.location
    ssl.truststore.password ssl.truststore.type";

/// The settings that choose another grant, each with the values that do not.
const OTHER_GRANTS: &[(&str, &str)] = &[
    ("sasl.oauthbearer.assertion.file", ""),
    ("sasl.oauthbearer.assertion.private.key.file", ""),
    ("sasl.oauthbearer.assertion.private.key.pem", ""),
    ("sasl.oauthbearer.grant.type", "client_credentials"),
    (
        "sasl.oauthbearer.jwt.retriever.class",
        "org.apache.kafka.common.security.oauthbearer.ClientCredentialsJwtRetriever
         org.apache.kafka.common.security.oauthbearer.DefaultJwtRetriever",
    ),
    ("sasl.oauthbearer.metadata.authentication.type", "none"),
];

/// A setting comes before the JAAS option for the same thing, as in Kafka 4.
struct Given<'a> {
    config: &'a Config,
    options: BTreeMap<String, String>,
}

impl Given<'_> {
    /// With the setting that it is in.
    fn get(&self, key: &'static str, option: &str) -> Option<(&'static str, String)> {
        let in_jaas = self.options.get(option).filter(|value| !value.is_empty());
        let own = self.config.get(key).map(|value| (key, value.to_owned()));
        own.or_else(|| Some((JAAS, in_jaas?.clone())))
    }

    fn require(&self, key: &'static str, option: &str) -> Result<(&'static str, String), Error> {
        let missing = || Error::config(format!("OIDC needs `{key}`, or `{option}` in `{JAAS}`"));
        self.get(key, option).ok_or_else(missing)
    }
}

pub(super) fn endpoint(config: &Config) -> Result<Endpoint, Error> {
    let options = config.jaas_options()?;
    check_grant(config, &options)?;
    let given = Given { config, options };
    let url = config.get(ENDPOINT);
    let url = url.ok_or_else(|| Error::config(format!("OIDC needs `{ENDPOINT}`")))?;
    let url = Endpoint::parse_url(url).map_err(|cause| config.fault(ENDPOINT, cause))?;
    let encodes = config.get(ENCODES).unwrap_or("false").to_ascii_lowercase();
    let encodes_credentials: bool =
        (encodes.parse()).map_err(|_| config.fault(ENCODES, "expected `true` or `false`"))?;
    let (key, client_id) = given.require("sasl.oauthbearer.client.id", "clientId")?;
    if client_id.contains(':') && !encodes_credentials {
        let cause = format!("a client id with a colon needs `{ENCODES}=true`");
        return Err(config.fault(key, cause));
    }
    let (_, client_secret) = given.require("sasl.oauthbearer.client.secret", "clientSecret")?;

    let mut authorities = Vec::new();
    let mut trust = |key, pem: &[u8]| {
        let found = Endpoint::parse_authorities(pem).map_err(|cause| config.fault(key, cause));
        found.map(|found| authorities.extend(found))
    };
    let file = given.get("https.ca.location", "ssl.truststore.location");
    if let Some((key, path)) = file.filter(|(_, path)| path != "probe") {
        let unreadable = |cause| config.fault(key, format!("cannot read the CA file: {cause}"));
        trust(key, &read_capped(path.as_ref()).map_err(unreadable)?)?;
    }
    if let Some((key, pem)) = given.get("https.ca.pem", "ssl.truststore.certificates") {
        trust(key, java::rewrap(&pem).as_bytes())?;
    }
    let scope = given.get("sasl.oauthbearer.scope", "scope");
    Ok(Endpoint {
        url,
        client_id,
        client_secret,
        scope: scope.map(|(_, scope)| scope),
        encodes_credentials,
        authorities,
        connect_timeout: config.login_connect_timeout()?,
    })
}

fn check_grant(config: &Config, options: &BTreeMap<String, String>) -> Result<(), Error> {
    for (key, harmless) in OTHER_GRANTS {
        if config
            .get(key)
            .is_some_and(|it| !keys::listed(harmless, it))
        {
            let cause = "alo's OIDC has only the grant for a client's id and secret: for another, \
                         give `Kafka::oauth` a function";
            return Err(config.fault(key, cause));
        }
    }
    let method = config.get(METHOD).unwrap_or("oidc").to_ascii_lowercase();
    if !matches!(&*method, "oidc" | "default") {
        return Err(config.fault(METHOD, "expected `oidc`, with no quotes"));
    }
    let is_known = |name: &str| name.starts_with("extension_") || keys::listed(JAAS_OPTIONS, name);
    // With a quote out of place, a piece of the secret is read as an option's name.
    let is_name = |name: &str| name.starts_with("ssl.") || name.starts_with("oauth.");
    match options.keys().find(|name| !is_known(name)) {
        None => Ok(()),
        Some(name) => {
            let name = if is_name(name) { name } else { "another" };
            let known = "clientId, clientSecret, scope, extension_* and ssl.truststore.*";
            Err(config.fault(JAAS, format!("the options are {known}, but it has {name}")))
        }
    }
}
