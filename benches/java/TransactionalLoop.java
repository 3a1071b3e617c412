import java.io.IOException;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.common.TopicPartition;

/** The relays, with their outputs and offsets in transactions. */
final class TransactionalLoop {
    /** alo's default. */
    private static final long INTERVAL_NANOS = 500_000_000L;

    /** Reads the topic as a new group, which has no other member and so never rebalances. */
    static void pass(Task task, Meter meter) throws IOException {
        try (var producer = Clients.producer(task);
                var consumer = Clients.consumer(task, task.group() + "-" + meter.passes());
                var handlers = new WaitingHandlers(producer, task.output())) {
            producer.initTransactions();
            consumer.subscribe(List.of(task.topic()));
            long count = 0;
            for (boolean more = true; more; ) {
                var offsets = new HashMap<TopicPartition, OffsetAndMetadata>();
                producer.beginTransaction();
                long begunAt = System.nanoTime();
                do {
                    var records = consumer.poll(Duration.ofMillis(100));
                    offsets.putAll(records.nextOffsets());
                    count += records.count();
                    switch (task.work()) {
                        // It needs no callback, since a send that fails makes the commit fail.
                        case "Relay" -> KafkaLoop.relay(records, producer, task.output(), null);
                        case "WaitingRelay" -> handlers.start(records);
                        default -> throw new IllegalArgumentException(task.work() + " has no transactional loop");
                    }
                    more = meter.wantsMore(count);
                } while (more && System.nanoTime() - begunAt < INTERVAL_NANOS);
                // The handlers finish while the offsets travel.
                producer.sendOffsetsToTransaction(offsets, consumer.groupMetadata());
                handlers.awaitAll();
                producer.commitTransaction();
            }
        }
    }
}
