//! What is known of librdkafka's settings: their aliases, which client takes each, and which hold
//! secrets. Whether a key exists is the client's to say, so one that is missing here still works.

use super::HIDDEN;

/// The two kinds of client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Consumer,
    Producer,
}

const CONSUMER: &str = "
    alo.fetcher auto.commit.interval.ms auto.offset.reset check.crcs consume.callback.max.messages
    coordinator.query.interval.ms enable.auto.commit enable.auto.offset.store enable.partition.eof
    fetch.error.backoff.ms fetch.max.bytes fetch.min.bytes fetch.queue.backoff.ms fetch.wait.max.ms
    group.id group.instance.id group.protocol group.protocol.type group.remote.assignor
    heartbeat.interval.ms isolation.level max.partition.fetch.bytes max.poll.interval.ms
    offset.store.method offset.store.path offset.store.sync.interval.ms
    partition.assignment.strategy queued.max.messages.kbytes queued.min.messages session.timeout.ms";

const PRODUCER: &str = "
    acks batch.num.messages batch.size compression.level compression.type
    delivery.report.only.error delivery.timeout.ms enable.gapless.guarantee enable.idempotence
    linger.ms partitioner produce.offset.report queue.buffering.backpressure.threshold
    queue.buffering.max.kbytes queue.buffering.max.messages queuing.strategy request.timeout.ms
    retries sticky.partitioning.linger.ms transaction.timeout.ms transactional.id";

const BOTH: &str = "
    allow.auto.create.topics api.version.request api.version.request.timeout.ms bootstrap.servers
    broker.address.family broker.address.ttl client.dns.lookup client.id client.rack
    connections.max.idle.ms debug enable.metrics.push enable.ssl.certificate.verification
    log.connection.close log_level max.in.flight.requests.per.connection message.copy.max.bytes
    message.max.bytes metadata.max.age.ms metadata.recovery.rebootstrap.trigger.ms
    metadata.recovery.strategy receive.message.max.bytes
    reconnect.backoff.max.ms reconnect.backoff.ms retry.backoff.max.ms retry.backoff.ms
    sasl.kerberos.keytab sasl.kerberos.principal sasl.kerberos.service.name sasl.mechanism
    sasl.kerberos.kinit.cmd sasl.kerberos.min.time.before.relogin sasl.username security.protocol
    socket.connection.setup.timeout.ms socket.keepalive.enable socket.max.fails
    socket.nagle.disable socket.receive.buffer.bytes socket.send.buffer.bytes socket.timeout.ms
    ssl.ca.location ssl.ca.pem ssl.certificate.location ssl.certificate.pem ssl.cipher.suites
    ssl.crl.location ssl.endpoint.identification.algorithm ssl.key.location ssl.keystore.location
    ssl.truststore.location statistics.interval.ms topic.blacklist
    topic.metadata.propagation.max.ms topic.metadata.refresh.fast.interval.ms
    topic.metadata.refresh.interval.ms topic.metadata.refresh.sparse";

/// These say how alo gets a token, and never reach librdkafka.
pub(super) const OAUTH: &str = "
    https.ca.location https.ca.pem sasl.jaas.config sasl.login.callback.handler.class
    sasl.login.connect.timeout.ms sasl.login.read.timeout.ms sasl.login.retry.backoff.max.ms
    sasl.login.retry.backoff.ms sasl.oauthbearer.assertion.algorithm
    sasl.oauthbearer.assertion.claim.aud sasl.oauthbearer.assertion.claim.exp.seconds
    sasl.oauthbearer.assertion.claim.iss sasl.oauthbearer.assertion.claim.jti.include
    sasl.oauthbearer.assertion.claim.nbf.seconds sasl.oauthbearer.assertion.claim.sub
    sasl.oauthbearer.assertion.file sasl.oauthbearer.assertion.jwt.template.file
    sasl.oauthbearer.assertion.private.key.file sasl.oauthbearer.assertion.private.key.passphrase
    sasl.oauthbearer.assertion.private.key.pem sasl.oauthbearer.assertion.template.file
    sasl.oauthbearer.client.id sasl.oauthbearer.client.secret sasl.oauthbearer.extensions
    sasl.oauthbearer.grant.type sasl.oauthbearer.header.urlencode
    sasl.oauthbearer.jwt.retriever.class sasl.oauthbearer.metadata.authentication.type
    sasl.oauthbearer.method sasl.oauthbearer.scope sasl.oauthbearer.sub.claim.name
    sasl.oauthbearer.token.endpoint.url";

/// Java has a level for each codec, and librdkafka one for all.
pub(super) const LEVELS: &str =
    "compression.gzip.level compression.lz4.level compression.zstd.level";

const SECRET: &str = "
    sasl.jaas.config sasl.oauthbearer.assertion.private.key.passphrase
    sasl.oauthbearer.assertion.private.key.pem sasl.oauthbearer.client.secret
    sasl.oauthbearer.config sasl.password
    ssl.key.password ssl.key.pem ssl.keystore.password";

/// The client applies settings in no fixed order, so each must reach it under one name only.
pub(super) fn canonical(key: &str) -> &str {
    // The client takes `topic.acks` for `acks`, and likewise its other per-topic settings.
    if let Some(bare) = key.strip_prefix("topic.").map(unalias)
        && only_for(bare).is_some()
    {
        return bare;
    }
    unalias(key)
}

fn unalias(key: &str) -> &str {
    match key {
        "auto.commit.enable" => "enable.auto.commit",
        "compression.codec" => "compression.type",
        "fetch.message.max.bytes" => "max.partition.fetch.bytes",
        "max.in.flight" => "max.in.flight.requests.per.connection",
        "message.send.max.retries" => "retries",
        "message.timeout.ms" => "delivery.timeout.ms",
        "metadata.broker.list" => "bootstrap.servers",
        "queue.buffering.max.ms" => "linger.ms",
        "request.required.acks" => "acks",
        "sasl.mechanisms" => "sasl.mechanism",
        "sasl.oauthbearer.client.credentials.client.id" => "sasl.oauthbearer.client.id",
        "sasl.oauthbearer.client.credentials.client.secret" => "sasl.oauthbearer.client.secret",
        // Java's names for the same things.
        "fetch.max.wait.ms" => "fetch.wait.max.ms",
        "max.request.size" => "message.max.bytes",
        "receive.buffer.bytes" => "socket.receive.buffer.bytes",
        "send.buffer.bytes" => "socket.send.buffer.bytes",
        "ssl.keystore.certificate.chain" => "ssl.certificate.pem",
        "ssl.keystore.key" => "ssl.key.pem",
        "ssl.truststore.certificates" => "ssl.ca.pem",
        other => other,
    }
}

pub(super) fn listed(list: &str, key: &str) -> bool {
    list.split_ascii_whitespace().any(|listed| listed == key)
}

pub(super) fn all() -> impl Iterator<Item = &'static str> {
    [CONSUMER, PRODUCER, BOTH, OAUTH, LEVELS, SECRET]
        .into_iter()
        .flat_map(str::split_ascii_whitespace)
}

/// The client that takes this key, if the other would warn of it.
pub(super) fn only_for(key: &str) -> Option<Role> {
    let consumer = listed(CONSUMER, key).then_some(Role::Consumer);
    consumer.or_else(|| listed(PRODUCER, key).then_some(Role::Producer))
}

/// A value is secret unless it is known not to be: `sasl.pasword` holds a password too.
pub(super) fn is_secret(key: &str, value: &str) -> bool {
    match key {
        "bootstrap.servers" | "sasl.oauthbearer.token.endpoint.url" if value.contains('@') => true,
        "https.ca.pem" | "ssl.ca.pem" | "ssl.certificate.pem" => value.contains("PRIVATE KEY"),
        // A stray backslash joins the next line, which may be the password's, to this value.
        _ if ["=", ".password", ".secret"]
            .iter()
            .any(|sign| value.contains(sign)) =>
        {
            true
        }
        _ => listed(SECRET, key) || all().all(|known| known != key),
    }
}

/// A line of a private key that lost its continuation mark is read as a key.
pub(super) fn printable(key: &str) -> &str {
    let plain = key.bytes().all(|b| b.is_ascii_lowercase());
    let dotted = key.len() < 80 && key.contains(['.', '_', '-']);
    let named = plain || dotted || nearest(key).is_some();
    if named { key } else { HIDDEN }
}

/// The setting of which `key` looks like a misspelling.
pub(super) fn nearest(key: &str) -> Option<&'static str> {
    let key = key.to_lowercase().replace(['_', '-'], ".");
    let slack = if key.len() < 8 { 1 } else { 2 };
    all()
        .filter(|known| known.len().abs_diff(key.len()) <= slack)
        .map(|known| (strsim::osa_distance(&key, known), known))
        .filter(|&(distance, _)| distance <= slack)
        .min()
        .map(|(_, known)| known)
}
