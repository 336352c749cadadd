//! Chooses a certificate by the name that the client asks for.

use std::sync::Arc;

use anyhow::Context;
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use tokio::sync::watch;

use super::routes::Routes;

pub fn certified(chain: &[u8], key: &[u8]) -> anyhow::Result<Arc<CertifiedKey>> {
    let chain = CertificateDer::pem_slice_iter(chain).collect::<Result<Vec<_>, _>>().ok().filter(|all| !all.is_empty());
    let key = PrivateKeyDer::from_pem_slice(key).context("the key is not in PEM form")?;
    let key = CryptoProvider::get_default().context("TLS is not set up")?.key_provider.load_private_key(key)?;
    let pair = CertifiedKey::new(chain.context("the certificate is not in PEM form")?, key);
    // Any other error is one of reading the certificate, such as one of version 1, which clients may well accept.
    anyhow::ensure!(
        pair.keys_match() != Err(rustls::InconsistentKeys::KeyMismatch.into()),
        "the key is not the certificate's"
    );
    Ok(Arc::new(pair))
}

struct ByName {
    routes: watch::Receiver<Routes>,
    fallback: Arc<CertifiedKey>,
}

impl std::fmt::Debug for ByName {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("the ingress's certificates")
    }
}

impl ResolvesServerCert for ByName {
    fn resolve(&self, hello: ClientHello) -> Option<Arc<CertifiedKey>> {
        Some(self.routes.borrow().certificate(hello.server_name().unwrap_or_default()).unwrap_or(self.fallback.clone()))
    }
}

pub fn acceptor(
    routes: watch::Receiver<Routes>,
    fallback: Arc<CertifiedKey>,
) -> anyhow::Result<tokio_rustls::TlsAcceptor> {
    let provider = CryptoProvider::get_default().context("TLS is not set up")?.clone();
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_cert_resolver(Arc::new(ByName { routes, fallback }));
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Arc::new(config).into())
}
