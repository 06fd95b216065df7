//! A private certificate authority.

use std::fs;

use distlock::{Client, ClientBuilder};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    directory: TempDir,
}

impl Authority {
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "test authority");
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        Self { issuer, directory: TempDir::new().unwrap() }
    }

    pub fn root(&self) -> String {
        self.issuer.pem()
    }

    /// A certificate for `host` and its key, in PEM.
    pub fn issue(&self, host: &str) -> (String, String) {
        let key = KeyPair::generate().unwrap();
        let params = CertificateParams::new([host.to_owned()]).unwrap();
        (params.signed_by(&key, &self.issuer).unwrap().pem(), key.serialize_pem())
    }

    /// Arguments for a server that is certified as `host`, and demands a client certificate.
    pub fn server_arguments(&self, host: &str) -> Vec<String> {
        let (certificate, key) = self.issue(host);
        let save = |(kind, pem): (&str, String)| {
            let path = self.directory.path().join(kind);
            fs::write(&path, pem).unwrap();
            [format!("--tls-{kind}-file"), path.display().to_string()]
        };
        [("ca-cert", self.root()), ("cert", certificate), ("key", key)].map(save).concat()
    }

    /// A builder that trusts this authority, and has a certificate from it.
    pub fn client(&self, url: &str) -> ClientBuilder {
        let (certificate, key) = self.issue("client");
        Client::builder(url).root_certificate(self.root()).client_certificate(certificate, key)
    }
}
