//! Which ways to sign in were built in.

use std::sync::LazyLock;

use super::ClientConfig;

#[derive(Clone, Copy, Debug)]
pub(super) struct Build {
    /// SCRAM and OAUTHBEARER come with it.
    pub(super) tls: bool,
    pub(super) oidc: bool,
    /// No feature of alo's gives these two, but a program can turn on the `rdkafka` crate's.
    pub(super) kerberos: bool,
    pub(super) librdkafkas_oidc: bool,
}

impl Build {
    pub(super) fn this() -> Self {
        static THIS: LazyLock<Build> = LazyLock::new(|| {
            // The client refuses this setting unless it has the feature.
            let has = |feature| {
                let mut config = ClientConfig::new();
                let asking = config.set("builtin.features", feature);
                asking.create_native_config().is_ok()
            };
            Build {
                tls: has("ssl"),
                oidc: cfg!(feature = "oidc"),
                kerberos: has("sasl_gssapi"),
                librdkafkas_oidc: has("oidc"),
            }
        });
        *THIS
    }
}
