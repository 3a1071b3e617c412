//! Settings of Java's client, which most `client.properties` files were written for.

use super::{jaas, keys};

/// In three groups: these tune parts of Java's client that librdkafka lacks, say how a token is
/// checked, which is the broker's job, or belong to serializers.
const HARMLESS: &str = "
    auto.include.jmx.reporter bootstrap.resolve.timeout.ms buffer.memory.allocation.strategy
    default.api.timeout.ms exclude.internal.topics internal.leave.group.on.close
    internal.throw.on.fetch.stable.offset.unsupported max.block.ms max.poll.records
    metadata.cluster.check.enable metadata.max.idle.ms metric.reporters
    partitioner.adaptive.partitioning.enable partitioner.availability.timeout.ms
    partitioner.rack.aware share.acknowledgement.mode share.acquire.mode
    socket.connection.setup.timeout.max.ms ssl.keymanager.algorithm ssl.keystore.type ssl.protocol
    ssl.secure.random.implementation ssl.trustmanager.algorithm ssl.truststore.password
    ssl.truststore.type

    sasl.oauthbearer.clock.skew.seconds sasl.oauthbearer.jwt.validator.class
    sasl.oauthbearer.scope.claim.name

    auto.register.schemas context.name.strategy derive.type deserializer.encoding
    id.compatibility.strict key.deserializer key.serializer key.subject.name.strategy
    latest.compatibility.strict max.schemas.per.subject normalize.schemas
    reference.subject.name.strategy schema.format schema.reflection serializer.encoding
    skip.known.types use.latest.version use.latest.with.metadata use.schema.id value.deserializer
    value.serializer value.subject.name.strategy";

const HARMLESS_PREFIXES: &str = "
    metrics. sasl.kerberos.ticket. sasl.login.refresh.

    sasl.oauthbearer.allow.unverified. sasl.oauthbearer.expected. sasl.oauthbearer.jwks.

    apicurio.registry. avro. basic.auth. bearer.auth. json. key.deserializer. key.schema.id.
    key.serializer. latest.cache. rule. schema.registry. specific.avro. specific.protobuf.
    spring.deserializer. spring.json. value.deserializer. value.schema.id. value.serializer.";

/// Kafka's own, for OIDC: from 3.4 on, and before.
const OIDC_HANDLERS: &str = "
    org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginCallbackHandler
    org.apache.kafka.common.security.oauthbearer.secured.OAuthBearerLoginCallbackHandler";

/// librdkafka's settings for the same effect, or why there are none.
pub(super) type Translation = Result<Vec<(&'static str, String)>, &'static str>;

/// `None` if the setting needs no translation.
pub(super) fn translate(key: &str, value: &str) -> Option<Translation> {
    let one = |key, value: &str| Ok(vec![(key, value.to_owned())]);
    Some(match (key, value) {
        // Other settings come before its options, whatever the order of the lines.
        ("sasl.jaas.config", _) if jaas::is_for_oauth(value) => return None,
        ("sasl.jaas.config", _) => jaas::credentials(value),
        ("sasl.mechanism", _) => one("sasl.mechanism", &value.to_ascii_uppercase()),
        ("auto.offset.reset", "none") => one("auto.offset.reset", "error"),
        ("auto.offset.reset", _) if value.starts_with("by_duration") => {
            Err("a reset by duration is for Java only: set `earliest`, `latest` or `error`")
        }
        ("connections.max.idle.ms", _) if means_never(value) => one("connections.max.idle.ms", "0"),
        ("transaction.two.phase.commit.enable", _) if value.eq_ignore_ascii_case("false") => {
            Ok(Vec::new())
        }
        ("socket.send.buffer.bytes", "-1") => one("socket.send.buffer.bytes", "0"),
        ("socket.receive.buffer.bytes", "-1") => one("socket.receive.buffer.bytes", "0"),
        ("buffer.memory", _) => match value.parse::<u64>() {
            Ok(bytes) => one(
                "queue.buffering.max.kbytes",
                &bytes.div_ceil(1024).to_string(),
            ),
            Err(_) => Err("expected a number of bytes"),
        },
        ("partition.assignment.strategy", _) if value.contains('.') => assignors(value),
        ("https.ca.pem", _) => one("https.ca.pem", &rewrap(value)),
        ("ssl.ca.pem", _) => one("ssl.ca.pem", &rewrap(value)),
        ("ssl.certificate.pem", _) => one("ssl.certificate.pem", &rewrap(value)),
        ("ssl.key.pem", _) => one("ssl.key.pem", &rewrap(value)),
        ("ssl.enabled.protocols", _) if value.contains("TLSv1.2") => Ok(Vec::new()),
        ("ssl.enabled.protocols", _) => {
            Err("librdkafka cannot limit TLS versions: limit them on the broker or in openssl.cnf")
        }
        ("partitioner.class", _) if value.ends_with(".internals.DefaultPartitioner") => {
            Ok(Vec::new())
        }
        ("partitioner.ignore.keys", _) if value.eq_ignore_ascii_case("false") => Ok(Vec::new()),
        ("partitioner.class" | "partitioner.ignore.keys", _) => {
            Err("this is for Java only: set `partitioner`, or give each record its partition")
        }
        ("interceptor.classes", _) => Err("Java classes cannot be loaded: remove it"),
        ("sasl.login.callback.handler.class", _) if keys::listed(OIDC_HANDLERS, value) => {
            return None;
        }
        ("sasl.client.callback.handler.class" | "sasl.login.callback.handler.class", _)
        | ("sasl.login.class", _) => Err(
            "Java classes cannot be loaded: get the token in a function for `Kafka::oauth`, or \
             use OIDC, PLAIN, SCRAM or a client certificate",
        ),
        _ if key.starts_with("config.providers") => {
            Err("Java's config providers cannot be loaded: give the values themselves")
        }
        _ if keys::listed(HARMLESS, key) => Ok(Vec::new()),
        _ if (HARMLESS_PREFIXES.split_ascii_whitespace()).any(|p| key.starts_with(p)) => {
            Ok(Vec::new())
        }
        _ => return None,
    })
}

/// Why a setting of Java's client can neither be translated nor ignored.
pub(super) fn lacking(key: &str) -> Option<&'static str> {
    Some(match key {
        "bootstrap.controllers" => "alo talks only to brokers: set `bootstrap.servers`",
        "security.providers" | "ssl.engine.factory.class" | "ssl.provider" => {
            "Java's security providers cannot be loaded, and TLS is OpenSSL's: remove it"
        }
        "transaction.two.phase.commit.enable" => "librdkafka has no two-phase commit: remove it",
        _ => return None,
    })
}

fn means_never(millis: &str) -> bool {
    (millis.parse::<i64>()).is_ok_and(|millis| millis < 0 || millis >= i32::MAX.into())
}

fn assignors(classes: &str) -> Translation {
    let mut names = Vec::new();
    for class in classes.split(',').map(str::trim) {
        names.push(
            match class.strip_prefix("org.apache.kafka.clients.consumer.") {
                Some("RangeAssignor") => "range",
                Some("RoundRobinAssignor") => "roundrobin",
                Some("CooperativeStickyAssignor") => "cooperative-sticky",
                _ => {
                    return Err("the assignors are `range`, `roundrobin` and `cooperative-sticky`");
                }
            },
        );
    }
    // Java rebalances eagerly if any assignor is eager, whereas librdkafka refuses a mixture.
    if names.iter().any(|name| *name != "cooperative-sticky") {
        names.retain(|name| *name != "cooperative-sticky");
    }
    Ok(vec![("partition.assignment.strategy", names.join(","))])
}

/// Continued lines lose their line breaks. Java does without them, but OpenSSL does not.
pub(super) fn rewrap(pem: &str) -> String {
    if pem.contains('\n') || !pem.contains("-----BEGIN") {
        return pem.to_owned();
    }
    let mut lines = Vec::new();
    for part in pem.split("-----") {
        if part.starts_with("BEGIN ") || part.starts_with("END ") {
            lines.push(format!("-----{part}-----"));
        } else {
            let body = part.replace("\\n", "");
            let body: Vec<char> = body.chars().filter(|c| !c.is_whitespace()).collect();
            lines.extend(body.chunks(64).map(String::from_iter));
        }
    }
    lines.join("\n")
}
