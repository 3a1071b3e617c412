import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Objects;
import java.util.UUID;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** The read workload as a plain Java loop. Arguments: brokers, topic, its records, seconds to time. */
public class ReadLoop {
    static long records, nanos, cpuNanos, evenBytes;

    public static void main(String[] args) throws Exception {
        long total = Long.parseLong(args[2]), wanted = Long.parseLong(args[3]) * 1_000_000_000L;
        // The first pass only warms the compiler up.
        pass(args[0], args[1], total, wanted);
        records = nanos = cpuNanos = 0;
        while (nanos < wanted) {
            pass(args[0], args[1], total, wanted - nanos);
        }
        String peak = Files.readAllLines(Path.of("/proc/self/status")).stream()
                .filter(line -> line.startsWith("VmHWM:")).findFirst().orElseThrow();
        System.out.printf(Locale.ROOT, "{\"records\":%d,\"seconds\":%f,\"cpu_seconds\":%f,\"peak_bytes\":%d}%n",
                records, nanos / 1e9, cpuNanos / 1e9, Long.parseLong(peak.replaceAll("\\D", "")) * 1024);
    }

    static void pass(String brokers, String topic, long total, long limit) {
        Map<String, Object> config = Map.of(
                "bootstrap.servers", brokers,
                "group.id", "bench-java-" + UUID.randomUUID(),
                "auto.offset.reset", "earliest",
                "auto.commit.interval.ms", 1000,
                "max.poll.records", 5000,
                "receive.buffer.bytes", -1,
                "check.crcs", false);
        try (var consumer = new KafkaConsumer<>(config, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
            consumer.subscribe(List.of(topic));
            long count = 0;
            while (count == 0) {
                count = consumer.poll(Duration.ofMillis(100)).count();
            }
            long first = count, since = System.nanoTime(), cpu = cpu();
            while (count < total && System.nanoTime() - since < limit) {
                for (var record : consumer.poll(Duration.ofMillis(100))) {
                    count++;
                    evenBytes += record.value().length % 2 == 0 ? record.value().length : 0;
                }
            }
            records += count - first;
            nanos += System.nanoTime() - since;
            cpuNanos += cpu() - cpu;

            consumer.commitSync();
            long committed = consumer.committed(consumer.assignment()).values().stream()
                    .filter(Objects::nonNull).mapToLong(commit -> commit.offset()).sum();
            if (committed != count) {
                throw new IllegalStateException(count + " records were counted and " + committed + " committed");
            }
        }
    }

    static long cpu() {
        return ProcessHandle.current().info().totalCpuDuration().orElseThrow().toNanos();
    }
}
