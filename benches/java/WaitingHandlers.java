import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.concurrent.Executors;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;

/** Handlers that each wait 20 ms and then write. They take no thread while they wait, and keep no key order. */
final class WaitingHandlers implements AutoCloseable {
    private static final int LIMIT = 1000;

    private final Semaphore places = new Semaphore(LIMIT);
    private final ScheduledExecutorService timer = Executors.newSingleThreadScheduledExecutor();
    private final KafkaProducer<byte[], byte[]> producer;
    private final String output;

    WaitingHandlers(KafkaProducer<byte[], byte[]> producer, String output) {
        this.producer = producer;
        this.output = output;
    }

    /** Returns once each record has a place. */
    void start(ConsumerRecords<ByteBuffer, ByteBuffer> records) throws IOException {
        for (var record : records) {
            var location = KafkaLoop.location(record.value());
            places.acquireUninterruptibly();
            timer.schedule(() -> finish(location), 20, TimeUnit.MILLISECONDS);
        }
    }

    private void finish(KafkaLoop.Location location) {
        try {
            var key = Long.toString(location.timestamp).getBytes(UTF_8);
            producer.send(new ProducerRecord<>(output, key, KafkaLoop.WRITER.writeValueAsBytes(location)));
            places.release();
        } catch (IOException | RuntimeException failure) {
            failure.printStackTrace();
            Runtime.getRuntime().halt(1);
        }
    }

    void awaitAll() {
        places.acquireUninterruptibly(LIMIT);
        places.release(LIMIT);
    }

    @Override
    public void close() {
        timer.shutdownNow();
    }
}
