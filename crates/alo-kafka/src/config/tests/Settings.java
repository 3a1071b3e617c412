import java.util.*;
import org.apache.kafka.clients.admin.AdminClientConfig;
import org.apache.kafka.clients.consumer.ConsumerConfig;
import org.apache.kafka.clients.producer.ProducerConfig;
import org.apache.kafka.common.config.ConfigDef;

/**
 * Prints a line for each setting of Java's clients and each of some values that it takes: the
 * client, the key, "default" or "other", and the value, with tabs between them.
 */
public class Settings {
    public static void main(String[] args) {
        print("producer", ProducerConfig.configDef());
        print("consumer", ConsumerConfig.configDef());
        print("admin", AdminClientConfig.configDef());
    }

    static void print(String client, ConfigDef settings) {
        for (var key : settings.configKeys().values()) {
            if (key.hasDefault() && key.defaultValue != null) {
                var text = ConfigDef.convertToString(key.defaultValue, key.type).replace("class ", "");
                System.out.println(String.join("\t", client, key.name, "default", text));
            }
            for (var value : candidates(key)) {
                if (isValid(key, value)) {
                    System.out.println(String.join("\t", client, key.name, "other", value));
                }
            }
        }
    }

    static List<String> candidates(ConfigDef.ConfigKey key) {
        var words = new ArrayList<>(List.of("example", "by_duration:PT1H"));
        // A validator's description lists the words that it takes.
        words.addAll(List.of(String.valueOf(key.validator).split("[\\[\\], ]+")));
        return switch (key.type) {
            case BOOLEAN -> List.of("true", "false");
            case SHORT, INT, LONG ->
                List.of("-1", "0", "1", "5", "19", "60000", "2147483647", "9223372036854775807");
            case DOUBLE -> List.of("0.1", "0.9");
            case CLASS -> List.of("java.lang.Object");
            default -> isValid(key, "example") ? List.of("example") : words;
        };
    }

    static boolean isValid(ConfigDef.ConfigKey key, String value) {
        try {
            var parsed = ConfigDef.parseType(key.name, value, key.type);
            if (key.validator != null) {
                key.validator.ensureValid(key.name, parsed);
            }
            return !value.isEmpty();
        } catch (RuntimeException refused) {
            return false;
        }
    }
}
