//! Reads the webhook's certificate and key, and notices when their files change.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;
use tokio_rustls::rustls::{
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};

const CERTIFICATE_FILE: &str = "tls.crt";
const KEY_FILE: &str = "tls.key";

/// The reason why the files of a certificate cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("cannot use {}: {problem}", path.display())]
pub struct CertificateError {
    path: PathBuf,
    problem: String,
}

/// The files `tls.crt` and `tls.key` in one directory.
#[derive(Debug)]
pub struct Certificate {
    directory: PathBuf,
    last_usable: Mutex<Arc<CertifiedKey>>,
}

impl Certificate {
    pub fn open(directory: &Path) -> Result<Self, CertificateError> {
        Ok(Self { directory: directory.to_owned(), last_usable: Mutex::new(read(directory)?) })
    }
}

/// The API server keeps its connections open, so reading the files for each new one costs little.
impl ResolvesServerCert for Certificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let mut last_usable = self.last_usable.lock();
        match read(&self.directory) {
            Ok(current) => *last_usable = current,
            // Only one of the two files may have been replaced so far.
            Err(error) => tracing::warn!("{error}; the webhook keeps its last certificate"),
        }
        Some(last_usable.clone())
    }
}

fn read(directory: &Path) -> Result<Arc<CertifiedKey>, CertificateError> {
    let fault =
        |file: &str, problem: String| CertificateError { path: directory.join(file), problem };
    let bytes =
        |file| fs::read(directory.join(file)).map_err(|error| fault(file, error.to_string()));
    let chain = CertificateDer::pem_slice_iter(&bytes(CERTIFICATE_FILE)?)
        .collect::<Result<Vec<_>, _>>()
        .ok()
        .filter(|chain| !chain.is_empty())
        .ok_or_else(|| fault(CERTIFICATE_FILE, "it has no certificate in PEM form".into()))?;
    let key = PrivateKeyDer::from_pem_slice(&bytes(KEY_FILE)?)
        .map_err(|_| fault(KEY_FILE, "it has no unencrypted private key in PEM form".into()))?;
    CertifiedKey::from_der(chain, key, &aws_lc_rs::default_provider()).map(Arc::new).map_err(
        |error| fault(KEY_FILE, format!("it is not the key of {CERTIFICATE_FILE} ({error})")),
    )
}
