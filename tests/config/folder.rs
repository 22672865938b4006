use std::fs;

use tempfile::TempDir;
use testbed::Certificates;

/// A folder with the files that the examples refer to by relative paths.
pub fn furnished_folder() -> TempDir {
    let (folder, certificates) = (TempDir::new().unwrap(), Certificates::generate());
    let at = |path: &str| folder.path().join(path);
    fs::create_dir(at("tls")).unwrap();
    fs::copy(&certificates.ca, at("tls/ca.crt")).unwrap();
    fs::copy(&certificates.server_cert, at("tls/proxy.crt")).unwrap();
    fs::copy(&certificates.server_key, at("tls/proxy.key")).unwrap();
    fs::create_dir(at("secrets")).unwrap();
    fs::write(at("secrets/shards"), "one\n").unwrap();
    fs::write(at("secrets/masters"), "two\n").unwrap();
    folder
}
