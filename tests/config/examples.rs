use std::fs;
use std::path::Path;

use crate::Verdict;
use crate::folder::furnished_folder;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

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
    for page in ["docs/settings.md", "docs/twemproxy.md", "docs/replicas.md"] {
        let text = fs::read_to_string(Path::new(ROOT).join(page)).unwrap();
        let blocks = text.split("```yaml\n").skip(1);
        let files = blocks.map(|block| block.split("```").next().unwrap().to_owned());
        assert_each_loads_with_no_warning(&files.collect::<Vec<_>>());
    }
}
