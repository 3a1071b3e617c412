//! TLS, with certificates that each test makes.

use openssl::asn1::Asn1Time;
use openssl::ec::{EcGroup, EcKey};
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::{PKey, Private};
use openssl::x509::extension::{BasicConstraints, SubjectAlternativeName};
use openssl::x509::{X509, X509Name};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpListener;
use tokio_native_tls::native_tls::{Identity, TlsAcceptor};

use crate::refusals::fails_the_pipeline;
use crate::support::*;

pub(crate) struct Certified {
    certificate: X509,
    key: PKey<Private>,
}

impl Certified {
    pub(crate) fn authority(name: &str) -> Self {
        Self::new(name, None).unwrap()
    }

    /// A mock on loopback, with this authority's certificate for the address `ip`.
    pub(crate) fn mock(&self, ip: &str) -> Mock {
        let server = Self::new(ip, Some(self)).unwrap();
        let key = server.key.private_key_to_pem_pkcs8().unwrap();
        let identity = Identity::from_pkcs8(server.pem().as_bytes(), &key).unwrap();
        Mock::with_tls(TlsAcceptor::new(identity).unwrap().into())
    }

    pub(crate) fn pem(&self) -> String {
        String::from_utf8(self.certificate.to_pem().unwrap()).unwrap()
    }

    fn new(name: &str, issuer: Option<&Self>) -> anyhow::Result<Self> {
        let curve = EcGroup::from_curve_name(Nid::X9_62_PRIME256V1)?;
        let key = PKey::from_ec_key(EcKey::generate(&curve)?)?;
        let mut subject = X509Name::builder()?;
        subject.append_entry_by_nid(Nid::COMMONNAME, name)?;
        let subject = subject.build();
        let mut draft = X509::builder()?;
        draft.set_version(2)?;
        draft.set_subject_name(&subject)?;
        draft.set_issuer_name(issuer.map_or(&*subject, |it| it.certificate.subject_name()))?;
        draft.set_pubkey(&key)?;
        draft.set_not_before(&*Asn1Time::from_unix(0)?)?;
        draft.set_not_after(&*Asn1Time::days_from_now(2)?)?;
        let context = draft.x509v3_context(None, None);
        let extension = match issuer {
            Some(_) => SubjectAlternativeName::new().ip(name).build(&context)?,
            None => BasicConstraints::new().critical().ca().build()?,
        };
        draft.append_extension(extension)?;
        draft.sign(issuer.map_or(&key, |it| &it.key), MessageDigest::sha256())?;
        let certificate = draft.build();
        Ok(Self { certificate, key })
    }
}

#[tokio::test]
async fn a_custom_authority_is_trusted_also_in_a_bundle() {
    let (ours, other) = (Certified::authority("ours"), Certified::authority("other"));
    let mock = ours.mock("127.0.0.1");
    for pem in [
        ours.pem(),
        other.pem() + &ours.pem(),
        format!("\u{feff}{}", ours.pem().replace('\n', "\r\n")),
    ] {
        let registry = mock.builder().ca_pem(pem).build().unwrap();
        assert_eq!(read(&registry, 1).await.unwrap(), 7);
    }
}

#[tokio::test]
async fn an_untrusted_certificate_fails_the_pipeline() {
    let mock = Certified::authority("ours").mock("127.0.0.1");
    let other = Certified::authority("other").pem();
    for builder in [mock.builder(), mock.builder().ca_pem(other)] {
        let registry = builder.basic_auth("me", "s3cret").build().unwrap();
        let error = fails_the_pipeline(&registry, long(1, 7)).await;
        assert_says(&error, "unable to get local issuer certificate");
        assert_says(&error, "the CA in `ca_pem`");
    }
    assert!(mock.lines().is_empty());
}

#[tokio::test]
async fn a_certificate_for_another_name_fails_the_pipeline() {
    let authority = Certified::authority("ours");
    let mock = authority.mock("127.0.0.2");
    let registry = mock.builder().ca_pem(authority.pem()).build().unwrap();
    let error = fails_the_pipeline(&registry, long(1, 7)).await;
    assert_says(error, "IP address mismatch");
    assert!(mock.lines().is_empty());
}

#[tokio::test]
async fn https_to_a_plain_port_fails_the_pipeline() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let registry = Registry::new(format!("https://{}", listener.local_addr().unwrap())).unwrap();
    tokio::spawn(async move {
        // Closing one that has unread bytes would reset it.
        let mut open = Vec::new();
        loop {
            let (mut stream, _) = listener.accept().await.unwrap();
            let answer = b"HTTP/1.1 400 Bad Request\r\n\r\n";
            stream.write_all(answer).await.unwrap();
            open.push(stream);
        }
    });
    let error = fails_the_pipeline(&registry, long(1, 7)).await;
    assert_says(error, "does not answer with TLS; check the URL");
}
