import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Future;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/** Carries out the script of differential.rs with Java's producer. Its fields are apart by tabs. */
public class Write {
    public static void main(String[] args) throws Exception {
        var producers = new HashMap<String, KafkaProducer<byte[], byte[]>>();
        List<Future<?>> sent = new ArrayList<>();
        var script = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = script.readLine()) != null; ) {
            String[] fields = line.split("\t", -1);
            var producer = producers.get(fields[1]);
            switch (fields[0]) {
                case "open" -> producers.put(fields[1], open(args[0], fields[2], fields[3]));
                case "send" -> sent.add(producer.send(record(fields)));
                case "flush" -> producer.flush();
                case "commit" -> producer.commitTransaction();
                case "abort" -> producer.abortTransaction();
                case "begin" -> producer.beginTransaction();
                default -> throw new IllegalArgumentException(line);
            }
        }
        for (var confirmation : sent) confirmation.get();
        // Closing the producers would end the transactions that are to stay open.
        Runtime.getRuntime().halt(0);
    }

    static KafkaProducer<byte[], byte[]> open(String brokers, String codec, String transactionalId) {
        var settings = new HashMap<String, Object>(Map.of(
            "bootstrap.servers", brokers, "compression.type", codec, "linger.ms", 50, "retry.backoff.ms", 10));
        if (!transactionalId.isEmpty()) {
            settings.putAll(Map.of("transactional.id", transactionalId, "transaction.timeout.ms", 900_000));
        }
        var producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer());
        if (!transactionalId.isEmpty()) {
            producer.initTransactions();
            producer.beginTransaction();
        }
        return producer;
    }

    static ProducerRecord<byte[], byte[]> record(String[] fields) {
        var record = new ProducerRecord<>(
            fields[2], Integer.valueOf(fields[3]), Long.valueOf(fields[4]), bytes(fields[5]), bytes(fields[6]));
        for (int at = 7; at < fields.length; at += 2) record.headers().add(fields[at], bytes(fields[at + 1]));
        return record;
    }

    static byte[] bytes(String field) {
        return field.equals("null") ? null : field.getBytes(StandardCharsets.UTF_8);
    }
}
