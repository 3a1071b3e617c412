import java.nio.ByteBuffer;
import java.util.HashMap;
import java.util.Map;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.common.security.plain.PlainLoginModule;
import org.apache.kafka.common.serialization.ByteArraySerializer;
import org.apache.kafka.common.serialization.ByteBufferDeserializer;

/** Clients that are set up for throughput. */
final class Clients {
    /** Its keys and values are views of the fetched bytes. */
    static KafkaConsumer<ByteBuffer, ByteBuffer> consumer(Task task, String group) {
        var config = common(task);
        config.putAll(Map.of(
                "group.id", group,
                "auto.offset.reset", "earliest",
                "enable.auto.commit", false,
                "max.poll.records", 5000,
                // Closing waits for the fetch that is under way at the end of the topic.
                "fetch.max.wait.ms", 100,
                "check.crcs", false));
        if (task.transactional()) {
            config.put("isolation.level", "read_committed");
        }
        return new KafkaConsumer<>(config, new ByteBufferDeserializer(), new ByteBufferDeserializer());
    }

    static KafkaProducer<byte[], byte[]> producer(Task task) {
        var config = common(task);
        config.putAll(Map.of(
                "enable.idempotence", true,
                "acks", "all",
                "linger.ms", 10,
                "batch.size", 512 << 10,
                "max.request.size", 8 << 20,
                "buffer.memory", 64L << 20));
        if (task.transactional()) {
            config.put("transactional.id", task.group());
            // A transaction's first request is refused until the last one's markers are written.
            config.put("retry.backoff.ms", 5);
        }
        return new KafkaProducer<>(config, new ByteArraySerializer(), new ByteArraySerializer());
    }

    private static Map<String, Object> common(Task task) {
        var config = new HashMap<String, Object>(Map.of(
                "bootstrap.servers", task.brokers(),
                "enable.metrics.push", false,
                // The kernel sizes these better than the client's defaults do.
                "receive.buffer.bytes", -1,
                "send.buffer.bytes", -1));
        var login = task.login();
        if (login != null) {
            config.putAll(Map.of(
                    "security.protocol", "SASL_SSL",
                    "ssl.truststore.type", "PEM",
                    "ssl.truststore.location", login.ca(),
                    "sasl.mechanism", "PLAIN",
                    "sasl.jaas.config", "%s required username=\"%s\" password=\"%s\";"
                            .formatted(PlainLoginModule.class.getName(), login.user(), login.password())));
        }
        return config;
    }
}
