# shellcheck shell=bash disable=SC2154
# Apache Kafka for tests/brokers. Each node has three ports: plain, controller and SASL_SSL.
# A node that is alone has a fourth, where it takes unsigned OAuth tokens.

kafka_version=4.4.0
kafka_libs=$cache/kafka-$kafka_version

kafka_fetch() {
    need java "Java 17 or later"
    [[ ! -d $kafka_libs ]] || return 0
    need mvn Maven
    echo "Fetching Kafka $kafka_version into $kafka_libs" >&2
    mkdir -p "$cache"
    local partial
    partial=$(mktemp -d "$kafka_libs.XXXXXX")
    cp "$here/brokers.d/pom.xml" "$partial"
    mvn -q -B -f "$partial/pom.xml" "-Dkafka.version=$kafka_version" \
        dependency:copy-dependencies "-DoutputDirectory=$partial/libs" >&2 || fail "Maven could not fetch Kafka"
    [[ -d $kafka_libs ]] || mv "$partial/libs" "$kafka_libs"
    rm -rf "$partial"
}

kafka_up() {
    local nodes=${1:-1} node plain='' tls='' voters='' proxy_port='' front='' back='' oauth=''
    [[ $nodes == [1-3] ]] || fail "a cluster has 1 to 3 nodes, not '$nodes'"
    [[ ${2:-proxied} == proxied ]] || fail "after the number of nodes comes 'proxied' or nothing, not '$2'"
    kafka_fetch
    create
    [[ -z ${2:-} ]] || reserve_ports proxy_port
    ((nodes > 1)) || oauth=127.0.0.1:$((port + 3))
    make_certificates
    cat "$dir/server.key" "$dir/server.pem" >"$dir/keystore.pem"
    for ((node = 1; node <= nodes; node++)); do
        plain+=,127.0.0.1:$((port + node * 3 - 3))
        voters+=,$node@127.0.0.1:$((port + node * 3 - 2))
        tls+=,127.0.0.1:$((port + node * 3 - 1))
        front+=,127.0.0.1:$((proxy_port + node))
        back+=,127.0.0.1:$((proxy_port + node + 3))
    done
    for ((node = 1; node <= nodes; node++)); do
        kafka_settings $node "$nodes" "${voters#,}" >"$dir/node-$node.properties"
        echo "${ALO_KAFKA_SETTINGS:-}" >>"$dir/node-$node.properties"
        java -XX:TieredStopAtLevel=1 -XX:+UseSerialGC -cp "$kafka_libs/*" kafka.tools.StorageTool format \
            -t alo-test-cluster-00001 -c "$dir/node-$node.properties" \
            --add-scram 'SCRAM-SHA-256=[name=alo,password=test-only]' \
            --add-scram 'SCRAM-SHA-512=[name=alo,password=test-only]' >"$dir/format.log" 2>&1 ||
            fail "Kafka could not format its storage: $(<"$dir/format.log")"
    done
    # No node finishes starting without a quorum, so all are launched before any is awaited.
    for ((node = 1; node <= nodes; node++)); do kafka_launch $node; done
    for ((node = 1; node <= nodes; node++)); do kafka_await $node; done
    publish "ALO_KAFKA=${plain#,}" "ALO_KAFKA_TLS=${tls#,}" "ALO_KAFKA_CA=$dir/ca.pem" "ALO_KAFKA_LIBS=$kafka_libs" \
        ${oauth:+"ALO_KAFKA_OAUTH=$oauth"} \
        ${proxy_port:+"ALO_KAFKA_PROXY=${front#,}" "ALO_KAFKA_BEHIND_PROXY=${back#,}"}
}

# kafka_settings NODE NODES VOTERS
kafka_settings() {
    local first=$((port + $1 * 3 - 3)) quorum=$(($2 / 2 + 1)) security=org.apache.kafka.common.security
    local direct=PLAINTEXT://127.0.0.1:$first,SASL_SSL://127.0.0.1:$((first + 2))${oauth:+,OAUTH://$oauth} proxied=''
    # Clients go wherever a listener says that it is, so a proxy needs one that names the proxy's port.
    if [[ -n $proxy_port ]]; then
        proxied=,PROXIED://127.0.0.1:$((proxy_port + $1 + 3))
        echo "advertised.listeners=$direct,PROXIED://127.0.0.1:$((proxy_port + $1))"
    fi
    cat <<END
process.roles=broker,controller
node.id=$1
broker.rack=rack-$1
controller.quorum.voters=$3
controller.listener.names=CONTROLLER
listeners=$direct,CONTROLLER://127.0.0.1:$((first + 1))$proxied
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL,PROXIED:PLAINTEXT,OAUTH:SASL_PLAINTEXT
log.dirs=$dir/data-$1
auto.create.topics.enable=false
default.replication.factor=$2
min.insync.replicas=$quorum
offsets.topic.replication.factor=$2
offsets.topic.num.partitions=$2
transaction.state.log.replication.factor=$2
transaction.state.log.min.isr=$quorum
transaction.state.log.num.partitions=1
group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=1000
group.consumer.min.session.timeout.ms=3000
group.consumer.session.timeout.ms=6000
group.consumer.min.heartbeat.interval.ms=200
group.consumer.heartbeat.interval.ms=500
# Tests write records with old timestamps, which retention would delete at its next check.
log.retention.ms=-1
log.cleaner.backoff.ms=500
log.cleaner.dedupe.buffer.size=16777216
ssl.keystore.type=PEM
ssl.keystore.location=$dir/keystore.pem
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512
listener.name.sasl_ssl.plain.sasl.jaas.config=$security.plain.PlainLoginModule required user_alo="test-only";
listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config=$security.scram.ScramLoginModule required;
listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config=$security.scram.ScramLoginModule required;
listener.name.oauth.sasl.enabled.mechanisms=OAUTHBEARER
listener.name.oauth.oauthbearer.sasl.jaas.config=$security.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker";
# With any limit, a session also ends when its token does.
listener.name.oauth.oauthbearer.connections.max.reauth.ms=3600000
END
}

kafka_launch() {
    # The optimising compiler costs more CPU than it saves in a run as short as a test's.
    local flags=(-Xmx768m -XX:TieredStopAtLevel=1 -XX:+UseSerialGC)
    [[ ${ALO_FULL_SPEED:-} != 1 ]] || flags=(-Xms1g -Xmx1g)
    # Emptied here, not by the child, or `kafka_await` could read the last start's line.
    : >"$dir/node-$1.log"
    nohup java "${flags[@]}" -cp "$kafka_libs/*" kafka.Kafka "$dir/node-$1.properties" \
        </dev/null >>"$dir/node-$1.log" 2>&1 &
    echo $! >"$dir/node-$1.pid"
}

kafka_await() {
    await_line "$(<"$dir/node-$1.pid")" "$dir/node-$1.log" 'Kafka Server started'
}

kafka_node() {
    node=${1:-1}
    [[ -e $dir/node-$node.properties ]] || fail "the cluster in $dir has no node $node"
}

kafka_start() {
    kafka_node "$@"
    running "$dir/node-$node.pid" || kafka_launch "$node"
    kafka_await "$node"
}

kafka_stop() {
    kafka_node "$@"
    end_process TERM "$dir/node-$node.pid"
}

kafka_kill() {
    kafka_node "$@"
    end_process KILL "$dir/node-$node.pid"
}
