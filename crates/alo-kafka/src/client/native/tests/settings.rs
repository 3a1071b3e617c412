use crate::client::native::net::Address;
use crate::client::native::settings::Settings;
use crate::config::ClientConfig;

fn refusal(settings: &[(&str, &str)]) -> Option<String> {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", "a:1, b");
    config.extend(settings.iter().map(|&(key, it)| (key.into(), it.into())));
    Settings::new(&config, &[]).err()
}

#[test]
fn a_setting_that_is_not_obeyed_is_named() {
    let others = [
        ("topic.blacklist", "x"),
        ("api.version.request", "false"),
        ("socket.max.fails", "5"),
        (
            "client.dns.lookup",
            "resolve_canonical_bootstrap_servers_only",
        ),
    ];
    for (key, value) in others {
        assert_eq!(
            refusal(&[(key, value)]),
            Some(format!("the setting `{key}`"))
        );
    }
    let kerberos = refusal(&[("security.protocol", "SASL_PLAINTEXT")]);
    assert_eq!(kerberos.unwrap(), "the SASL mechanism GSSAPI");
}

#[test]
fn the_settings_that_hosted_clusters_suggest_are_covered() {
    let usual = [
        ("client.dns.lookup", "use_all_dns_ips"),
        ("session.timeout.ms", "45000"),
        ("socket.keepalive.enable", "TRUE"),
        ("metadata.max.age.ms", "180000"),
        ("connections.max.idle.ms", "180000"),
        ("topic.metadata.refresh.interval.ms", "-1"),
        ("security.protocol", "sasl_plaintext"),
        ("sasl.mechanism", "PLAIN"),
    ];
    assert_eq!(refusal(&usual), None);
}

#[test]
fn addresses_are_read_as_librdkafka_reads_them() {
    let forms = [
        ("kafka", "kafka:9092"),
        ("SSL://kafka.:1/", "kafka.:1"),
        (":7", "localhost:7"),
        ("[::1]:7", "[::1]:7"),
        ("[::1]", "[::1]:9092"),
        ("::1", "[::1]:9092"),
    ];
    for (given, meant) in forms {
        assert_eq!(Address::parse(given).unwrap().to_string(), meant);
    }
    assert_eq!(Address::parse("kafka:port"), None);
}
