import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.core.StreamReadFeature;
import com.fasterxml.jackson.core.StreamWriteFeature;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.ObjectReader;
import com.fasterxml.jackson.databind.ObjectWriter;
import com.fasterxml.jackson.databind.json.JsonMapper;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.ArrayDeque;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.Callback;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.utils.Utils;

/**
 * The Kafka workloads as plain Java loops. The only argument is a {@link Task} as JSON. The suite
 * checks the counts that it prints against the broker.
 */
public class KafkaLoop {
    public static class Location {
        public String user;
        public long timestamp;
        public double latitude, longitude, accuracy;
    }

    /** The records of one poll. Their offsets may be committed once none is unconfirmed. */
    record Poll(Map<TopicPartition, OffsetAndMetadata> next, AtomicInteger unconfirmed) implements Callback {
        @Override
        public void onCompletion(RecordMetadata written, Exception failure) {
            if (failure != null) {
                failure.printStackTrace();
                Runtime.getRuntime().halt(1);
            }
            unconfirmed.decrementAndGet();
        }
    }

    static final ObjectMapper JSON = JsonMapper.builder()
            .enable(StreamReadFeature.USE_FAST_DOUBLE_PARSER)
            .enable(StreamWriteFeature.USE_FAST_DOUBLE_WRITER)
            .build();
    static final ObjectReader READER = JSON.readerFor(Location.class);
    static final ObjectWriter WRITER = JSON.writerFor(Location.class);

    /** Takes something of each record, so that the work on it cannot be optimised away. */
    static long seen;

    public static void main(String[] args) throws IOException {
        var task = JSON.readValue(args[0], Task.class);
        var meter = new Meter(task);
        while (meter.wantsAnotherPass()) {
            if (task.transactional()) {
                TransactionalLoop.pass(task, meter);
            } else {
                pass(task, meter);
            }
        }
        System.out.println(JSON.writeValueAsString(meter.sample()));
    }

    /** Reads the topic as a new group, and commits what is done once a second. */
    static void pass(Task task, Meter meter) throws IOException {
        try (var producer = task.work().startsWith("Relay") ? Clients.producer(task) : null;
                var consumer = Clients.consumer(task, task.group() + "-" + meter.passes())) {
            consumer.subscribe(List.of(task.topic()));
            Queue<Poll> polls = new ArrayDeque<>();
            long count = 0, committedAt = System.nanoTime();
            while (meter.wantsMore(count)) {
                var records = consumer.poll(Duration.ofMillis(100));
                var poll = new Poll(records.nextOffsets(), new AtomicInteger(producer == null ? 0 : records.count()));
                polls.add(poll);
                count += records.count();
                switch (task.work()) {
                    case "Read" -> read(records);
                    case "Decode" -> decode(records);
                    case "Relay" -> relay(records, producer, task.output(), poll);
                    case "RelayJson" -> relayJson(records, producer, task.output(), poll);
                    default -> throw new IllegalArgumentException(task.work() + " has no Java loop");
                }
                if (System.nanoTime() - committedAt >= 1_000_000_000L) {
                    consumer.commitAsync(takeConfirmed(polls), null);
                    committedAt = System.nanoTime();
                }
            }
            if (producer != null) {
                producer.flush();
            }
            consumer.commitSync(takeConfirmed(polls));
        }
    }

    static Map<TopicPartition, OffsetAndMetadata> takeConfirmed(Queue<Poll> polls) {
        var offsets = new HashMap<TopicPartition, OffsetAndMetadata>();
        while (!polls.isEmpty() && polls.peek().unconfirmed.get() == 0) {
            offsets.putAll(polls.remove().next);
        }
        return offsets;
    }

    static void read(ConsumerRecords<ByteBuffer, ByteBuffer> records) {
        for (var record : records) {
            int length = record.value().remaining();
            seen += length % 2 == 0 ? length : 0;
        }
    }

    static void decode(ConsumerRecords<ByteBuffer, ByteBuffer> records) throws IOException {
        for (var record : records) {
            seen += location(record.value()).timestamp;
        }
    }

    static void relay(ConsumerRecords<ByteBuffer, ByteBuffer> records, KafkaProducer<byte[], byte[]> producer,
            String output, Callback confirmed) {
        for (var record : records) {
            producer.send(new ProducerRecord<>(output, Utils.toArray(record.key()), Utils.toArray(record.value())), confirmed);
        }
    }

    static void relayJson(ConsumerRecords<ByteBuffer, ByteBuffer> records, KafkaProducer<byte[], byte[]> producer,
            String output, Poll poll) throws IOException {
        for (var record : records) {
            var location = location(record.value());
            var value = WRITER.writeValueAsBytes(location);
            producer.send(new ProducerRecord<>(output, location.user.getBytes(UTF_8), value), poll);
        }
    }

    static Location location(ByteBuffer json) throws IOException {
        return READER.readValue(json.array(), json.arrayOffset() + json.position(), json.remaining());
    }
}
