import com.fasterxml.jackson.annotation.JsonProperty;

/** What the suite asks for. {@code login} is set for SASL over TLS, and times are in seconds. */
record Task(String work, boolean transactional, String brokers, Login login, String topic, long records, long ramp,
        int window, String group, String output, @JsonProperty("warm_up") double warmUp, double timed) {

    record Login(String ca, String user, String password) {}
}
