//! A service that has TLS of its own, by rustls with its default provider. Nothing else in this
//! suite uses TLS, so no provider is installed when it starts.

use rustls::crypto::CryptoProvider;
use rustls::{ClientConfig, RootCertStore};

#[test]
#[allow(deprecated, reason = "services and their libraries still call it")]
fn the_features_tls_and_postgres_leave_rustls_its_default_provider() {
    assert!(CryptoProvider::get_default().is_none());
    // With two providers built, this panics.
    ClientConfig::builder().with_root_certificates(RootCertStore::empty()).with_no_client_auth();
}
