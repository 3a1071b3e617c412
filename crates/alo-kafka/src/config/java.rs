//! Settings of Java's client, which most `client.properties` files were written for.

use super::{jaas, keys};

/// These tune parts of Java's client that librdkafka lacks, or belong to serializers.
const HARMLESS: &str = "
    auto.include.jmx.reporter auto.register.schemas default.api.timeout.ms exclude.internal.topics
    internal.leave.group.on.close key.deserializer key.serializer max.block.ms max.poll.records
    metadata.max.idle.ms metric.reporters partitioner.adaptive.partitioning.enable
    partitioner.availability.timeout.ms socket.connection.setup.timeout.max.ms specific.avro.reader
    ssl.keymanager.algorithm ssl.keystore.type ssl.protocol ssl.secure.random.implementation
    ssl.trustmanager.algorithm ssl.truststore.password ssl.truststore.type use.latest.version
    value.deserializer value.serializer";

const HARMLESS_PREFIXES: &[&str] = &[
    "basic.auth.",
    "bearer.auth.",
    "metrics.",
    "sasl.login.refresh.",
    "schema.registry.",
];

/// librdkafka's settings for the same effect, or why there are none.
pub(super) type Translation = Result<Vec<(&'static str, String)>, &'static str>;

/// `None` if the setting needs no translation.
pub(super) fn translate(key: &str, value: &str) -> Option<Translation> {
    let one = |key, value: &str| Ok(vec![(key, value.to_owned())]);
    Some(match (key, value) {
        ("sasl.jaas.config", _) => jaas::credentials(value),
        ("sasl.mechanism", _) => one("sasl.mechanism", &value.to_ascii_uppercase()),
        ("auto.offset.reset", "none") => one("auto.offset.reset", "error"),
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
        ("partitioner.ignore.keys", "false") => Ok(Vec::new()),
        ("partitioner.class" | "partitioner.ignore.keys", _) => {
            Err("this is for Java only: set `partitioner`, or give each record its partition")
        }
        ("interceptor.classes", _) => Err("Java classes cannot be loaded: remove it"),
        ("sasl.client.callback.handler.class" | "sasl.login.callback.handler.class", _)
        | ("sasl.login.class", _) => {
            Err("Java classes cannot be loaded: use PLAIN, SCRAM or a client certificate")
        }
        _ if key.starts_with("config.providers") => {
            Err("Java's config providers cannot be loaded: give the values themselves")
        }
        _ if keys::listed(HARMLESS, key) => Ok(Vec::new()),
        _ if HARMLESS_PREFIXES.iter().any(|p| key.starts_with(p)) => Ok(Vec::new()),
        _ => return None,
    })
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
fn rewrap(pem: &str) -> String {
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
