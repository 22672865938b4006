use std::fs;
use std::path::Path;

use tempfile::TempDir;
use testbed::Certificates;

use crate::Verdict;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// A folder with the files that the examples refer to by relative paths.
fn furnished_folder() -> TempDir {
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

fn assert_each_loads_with_no_warning(files: &[String]) {
    assert!(!files.is_empty());
    let folder = furnished_folder();
    let path = folder.path().join("proxy.yml");
    for file in files {
        fs::write(&path, file).unwrap();
        let verdict = Verdict::of_path(&path);
        verdict.assert_accepted();
        assert!(!verdict.output.contains("line "), "{}", verdict.output);
    }
}

#[test]
fn every_example_file_loads() {
    let entries = fs::read_dir(Path::new(ROOT).join("config")).unwrap();
    let files = entries.map(|entry| fs::read_to_string(entry.unwrap().path()).unwrap());
    assert_each_loads_with_no_warning(&files.collect::<Vec<_>>());
}

#[test]
fn every_example_in_the_manual_loads() {
    for page in ["docs/settings.md", "docs/twemproxy.md"] {
        let text = fs::read_to_string(Path::new(ROOT).join(page)).unwrap();
        let blocks = text.split("```yaml\n").skip(1);
        let files = blocks.map(|block| block.split("```").next().unwrap().to_owned());
        assert_each_loads_with_no_warning(&files.collect::<Vec<_>>());
    }
}
