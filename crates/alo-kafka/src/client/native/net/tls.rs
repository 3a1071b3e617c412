//! TLS, with each setting as librdkafka understands it.

use std::error::Error;
use std::io::{Read, Write};
use std::net::IpAddr;
use std::path::Path;

use openssl::error::ErrorStack;
use openssl::pkcs12::Pkcs12;
use openssl::pkey::PKey;
use openssl::ssl::{
    ErrorCode, HandshakeError, Ssl, SslContext, SslContextBuilder, SslMethod, SslOptions,
    SslStream, SslVerifyMode,
};
use openssl::x509::verify::X509VerifyFlags;
use openssl::x509::{X509, X509VerifyResult};

use super::address::Address;
use crate::client::{Code, Failure};
use crate::config::ClientConfig;

/// OpenSSL 3 would report a connection that is cut as it does one that is refused. Every answer has
/// its length, so a cut cannot pass for its end. Earlier versions have no use for the bit.
const IGNORE_UNEXPECTED_EOF: SslOptions = SslOptions::from_bits_retain(1 << 7);

pub(crate) struct Tls {
    context: SslContext,
    checks_host: bool,
}

type Setup = Result<(), Box<dyn Error>>;

impl Tls {
    pub(crate) fn new(
        config: &ClientConfig,
        checks_certificate: bool,
        checks_host: bool,
    ) -> Result<Self, String> {
        let build = || -> Result<_, Box<dyn Error>> {
            let mut context = SslContext::builder(SslMethod::tls_client())?;
            context.set_options(SslOptions::NO_SSLV3 | IGNORE_UNEXPECTED_EOF);
            context.set_read_ahead(true);
            context.set_verify(if checks_certificate {
                SslVerifyMode::PEER
            } else {
                SslVerifyMode::NONE
            });
            algorithms(&mut context, config)?;
            authorities(&mut context, config)?;
            identity(&mut context, config)?;
            Ok(context.build())
        };
        let context = build().map_err(|cause| format!("these TLS settings ({cause})"))?;
        Ok(Self {
            context,
            checks_host,
        })
    }

    pub(super) fn handshake<S: Read + Write>(
        &self,
        address: &Address,
        stream: S,
    ) -> Result<Box<SslStream<S>>, Failure> {
        let failure = |code, cause: &dyn std::fmt::Display| {
            let text = format!("broker {address}: the TLS handshake failed: {cause}");
            Failure::new(code, text)
        };
        let session = self.session(&address.host);
        let session = session.map_err(|cause| failure(Code::Ssl, &cause))?;
        session
            .connect(stream)
            .map(Box::new)
            .map_err(|error| match error {
                HandshakeError::SetupFailure(cause) => failure(Code::Ssl, &cause),
                HandshakeError::WouldBlock(_) => failure(Code::Other, &"no answer came in time"),
                HandshakeError::Failure(half) if half.error().code() != ErrorCode::SSL => {
                    failure(Code::Other, half.error())
                }
                HandshakeError::Failure(half) => match half.ssl().verify_result() {
                    X509VerifyResult::OK => failure(Code::Ssl, half.error()),
                    cause => failure(Code::Ssl, &format!("its certificate is refused: {cause}")),
                },
            })
    }

    pub(super) fn has_caused(error: &std::io::Error) -> bool {
        error
            .get_ref()
            .is_some_and(|cause| cause.is::<openssl::ssl::Error>())
    }

    fn session(&self, host: &str) -> Result<Ssl, Box<dyn Error>> {
        // A certificate has neither the dot of an absolute name nor the zone of an address.
        let host = host.split('%').next().unwrap_or(host).trim_end_matches('.');
        // OpenSSL takes an empty name for none, and would then check none.
        if host.is_empty() || host.contains('\0') {
            return Err("it has no host name".into());
        }
        let (mut session, ip) = (Ssl::new(&self.context)?, host.parse::<IpAddr>());
        if ip.is_err() {
            session.set_hostname(host)?;
        }
        match ip {
            _ if !self.checks_host => {}
            Ok(ip) => session.param_mut().set_ip(ip)?,
            Err(_) => session.param_mut().set_host(host)?,
        }
        Ok(session)
    }
}

fn algorithms(context: &mut SslContextBuilder, config: &ClientConfig) -> Result<(), ErrorStack> {
    if let Some(list) = config.get("ssl.cipher.suites") {
        context.set_cipher_list(list)?;
    }
    if let Some(list) = config.get("ssl.curves.list") {
        context.set_groups_list(list)?;
    }
    if let Some(list) = config.get("ssl.sigalgs.list") {
        context.set_sigalgs_list(list)?;
    }
    Ok(())
}

/// The system's authorities are trusted only if none is given.
fn authorities(context: &mut SslContextBuilder, config: &ClientConfig) -> Setup {
    let (location, pem) = (config.get("ssl.ca.location"), config.get("ssl.ca.pem"));
    match location.map(Path::new) {
        Some(folder) if folder.is_dir() => context.load_verify_locations(None, Some(folder))?,
        Some(file) => context.load_verify_locations(Some(file), None)?,
        None if pem.is_none() => context.set_default_verify_paths()?,
        None => {}
    }
    if let Some(pem) = pem {
        for authority in X509::stack_from_pem(pem.as_bytes())? {
            context.cert_store_mut().add_cert(authority)?;
        }
    }
    if let Some(file) = config.get("ssl.crl.location") {
        context.load_verify_locations(Some(file.as_ref()), None)?;
        let store = context.cert_store_mut();
        store.set_flags(X509VerifyFlags::CRL_CHECK)?;
    }
    Ok(())
}

/// Of several ways to give it, a key store counts before PEM text, and that before a file.
fn identity(context: &mut SslContextBuilder, config: &ClientConfig) -> Setup {
    let pem = |text, file| match (config.get(text), config.get(file)) {
        (Some(text), _) => Ok(Some(text.as_bytes().to_vec())),
        (None, file) => file.map(std::fs::read).transpose(),
    };
    let (mut chain, mut key) = (Vec::new(), None);
    if let Some(file) = config.get("ssl.keystore.location") {
        let password = config.get("ssl.keystore.password").unwrap_or_default();
        let store = Pkcs12::from_der(&std::fs::read(file)?)?.parse2(password)?;
        chain.extend(store.cert.into_iter().chain(store.ca.into_iter().flatten()));
        key = store.pkey;
    } else {
        if let Some(pem) = pem("ssl.certificate.pem", "ssl.certificate.location")? {
            chain = X509::stack_from_pem(&pem)?;
        }
        if let Some(pem) = pem("ssl.key.pem", "ssl.key.location")? {
            // Given no password at all, OpenSSL would ask for one on the terminal.
            let password = config.get("ssl.key.password").unwrap_or_default();
            key = Some(PKey::private_key_from_pem_passphrase(
                &pem,
                password.as_bytes(),
            )?);
        }
    }
    let mut chain = chain.into_iter();
    if let Some(own) = chain.next() {
        context.set_certificate(&own)?;
    }
    for issuer in chain {
        context.add_extra_chain_cert(issuer)?;
    }
    if let Some(key) = key {
        context.set_private_key(&key)?;
        context.check_private_key()?;
    }
    Ok(())
}
