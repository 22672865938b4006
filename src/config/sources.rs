//! What a settings file can refer to outside itself.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use rustls::pki_types::CertificateDer;

const MAX_FILE_BYTES: usize = 1 << 20;

/// Tests and the fuzzer supply their own, so that they read nothing from the machine.
pub trait Sources {
    fn file(&self, path: &Path) -> io::Result<Vec<u8>>;
    fn variable(&self, name: &str) -> Option<String>;
    fn system_roots(&self) -> Vec<CertificateDer<'static>>;
}

/// By default, relative paths start from the working folder.
#[derive(Default)]
pub struct Machine {
    folder: PathBuf,
}

impl Machine {
    /// Relative paths start from the settings file's folder.
    pub fn beside(settings_file: &Path) -> Self {
        Self {
            folder: settings_file.parent().unwrap_or(settings_file).to_owned(),
        }
    }
}

impl Sources for Machine {
    fn file(&self, path: &Path) -> io::Result<Vec<u8>> {
        let path = self.folder.join(path);
        read_bounded(&path)
            .map_err(|error| io::Error::other(format!("{}: {error}", path.display())))
    }

    fn variable(&self, name: &str) -> Option<String> {
        std::env::var(name).ok()
    }

    fn system_roots(&self) -> Vec<CertificateDer<'static>> {
        rustls_native_certs::load_native_certs().certs
    }
}

pub fn read_bounded(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut file = File::open(path)?.take(MAX_FILE_BYTES as u64 + 1);
    if file.read_to_end(&mut bytes)? > MAX_FILE_BYTES {
        return Err(io::Error::other(
            "it is larger than the limit of 1 MiB; check that it is the right file",
        ));
    }
    Ok(bytes)
}
