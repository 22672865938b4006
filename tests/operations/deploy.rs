//! The files in `deploy/`: each is put to its own tool, and held against the real proxy.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde::Deserialize;
use serde_yaml::Value;

use crate::metrics::full_page;

const PROGRAM: &str = env!("CARGO_BIN_EXE_redlock-proxy");

fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("deploy")
        .join(name)
}

fn read(name: &str) -> String {
    fs::read_to_string(path(name)).unwrap()
}

/// Runs a tool that must succeed, and returns all that it said.
#[track_caller]
pub fn validate(command: &mut Command) -> String {
    let output = match command.output() {
        Ok(output) => output,
        Err(error) => panic!("cannot run {command:?}, which tests/run installs: {error}"),
    };
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{command:?}:\n{said}");
    said
}

/// Has the proxy read these flags, and these settings in place of the file that they name.
#[track_caller]
fn assert_proxy_accepts(flags: &[&str], settings: &str) {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, settings).unwrap();
    let mut test = Command::new(PROGRAM);
    test.args(flags).args(["-t", "-c"]).arg(file.path());
    test.envs([("CLIENT_PASSWORD", "a"), ("MASTER_PASSWORD", "b")]);
    let said = validate(&mut test);
    assert!(!said.contains("warning"), "{said}");
}

fn texts(list: &Value) -> Vec<&str> {
    let items = list.as_sequence().unwrap().iter();
    items.map(|item| item.as_str().unwrap()).collect()
}

fn dashboard_queries() -> Vec<String> {
    let dashboard: serde_json::Value =
        serde_json::from_str(&read("grafana/dashboard.json")).unwrap();
    let panels = dashboard["panels"].as_array().unwrap().iter();
    let targets = panels.flat_map(|panel| panel["targets"].as_array().unwrap());
    let query = |target: &serde_json::Value| target["expr"].as_str().unwrap().to_owned();
    targets.map(query).collect()
}

#[test]
fn the_alerts_are_valid_and_fire_when_they_should() {
    let promtool = |args: [&str; 3]| {
        validate(
            Command::new("promtool")
                .args(args)
                .current_dir(path("prometheus")),
        )
    };
    promtool(["check", "rules", "alerts.yml"]);
    promtool(["test", "rules", "alerts.test.yml"]);
}

#[test]
fn the_manual_says_what_to_do_about_each_alert() {
    let alerts = read("prometheus/alerts.yml");
    let names = alerts
        .lines()
        .filter_map(|line| line.split_once("- alert: "));
    let manual = include_str!("../../docs/operations.md");
    let missing: Vec<_> = names.filter(|(_, name)| !manual.contains(name)).collect();
    assert!(missing.is_empty(), "{missing:?}");
}

#[test]
fn the_dashboards_queries_are_valid() {
    let rule = |query: String| serde_json::json!({"record": "panel", "expr": query.replace("$__rate_interval", "1m")});
    let rules: Vec<_> = dashboard_queries().into_iter().map(rule).collect();
    let file = tempfile::NamedTempFile::new().unwrap();
    let groups = serde_json::json!({"groups": [{"name": "dashboard", "rules": rules}]});
    fs::write(&file, groups.to_string()).unwrap();
    validate(
        Command::new("promtool")
            .args(["check", "rules", "--lint=none"])
            .arg(file.path()),
    );
}

#[test]
fn every_metric_that_they_name_is_served() {
    let names = |text: &str| -> BTreeSet<String> {
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        let is_metric = |word: &&str| word.starts_with("redlock_") || word.starts_with("process_");
        words.filter(is_metric).map(str::to_owned).collect()
    };
    let page = full_page();
    let samples: Vec<&str> = page.lines().filter(|line| !line.starts_with('#')).collect();
    let served = names(&samples.join("\n"));
    for file in [
        "prometheus/alerts.yml",
        "grafana/dashboard.json",
        "../docs/operations.md",
    ] {
        let used = names(&read(file));
        let unknown: Vec<_> = used.difference(&served).collect();
        assert!(
            !used.is_empty() && unknown.is_empty(),
            "{file}: {unknown:?}"
        );
    }
}

#[test]
fn the_systemd_unit_is_valid_and_hardened() {
    let folder = tempfile::tempdir().unwrap();
    let unit = read("systemd/redlock-proxy.service");
    let copy = folder.path().join("redlock-proxy.service");
    fs::write(&copy, unit.replace("/usr/local/bin/redlock-proxy", PROGRAM)).unwrap();
    let said = validate(Command::new("systemd-analyze").arg("verify").arg(&copy));
    assert!(!said.contains("redlock-proxy"), "{said}");
    // Its scale of exposure runs from 0 to 100.
    let security = ["security", "--offline=true", "--threshold=20"];
    validate(Command::new("systemd-analyze").args(security).arg(&copy));

    let start = unit
        .lines()
        .find(|line| line.starts_with("ExecStart="))
        .unwrap();
    let flags: Vec<&str> = start.split(' ').skip(1).collect();
    assert_proxy_accepts(&flags, &read("../config/locks.yml"));
}

#[test]
fn the_compose_file_is_valid_and_its_settings_name_its_services() {
    let plugin = Command::new("docker").args(["compose", "version"]).output();
    let mut compose = Command::new("docker-compose");
    if plugin.is_ok_and(|output| output.status.success()) {
        compose = Command::new("docker");
        compose.arg("compose");
    }
    validate(
        compose
            .arg("-f")
            .arg(path("container/compose.yml"))
            .args(["config", "-q"]),
    );

    let file: Value = serde_yaml::from_str(&read("container/compose.yml")).unwrap();
    let settings = read("container/redlock-proxy.yml");
    let servers = texts(&file["services"]["proxy"]["depends_on"]);
    assert_eq!(settings.matches(":6379").count(), servers.len());
    assert!(
        servers
            .iter()
            .all(|name| settings.contains(&format!("- {name}:6379")))
    );
}

#[test]
fn the_image_is_built_from_what_exists_and_starts_with_real_flags() {
    let recipe = read("container/Dockerfile");
    let instruction = |name| {
        recipe
            .lines()
            .find_map(|line| line.strip_prefix(name))
            .unwrap()
    };
    assert!(instruction("FROM rust:").starts_with(env!("CARGO_PKG_RUST_VERSION")));
    assert!(instruction("USER ").starts_with("65532"));
    let copies = recipe.lines().filter_map(|line| line.strip_prefix("COPY "));
    for copy in copies.filter(|copy| !copy.starts_with("--from")) {
        let mut sources = copy.split(' ').rev().skip(1);
        assert!(
            sources.all(|source| path("..").join(source).exists()),
            "{copy}"
        );
    }
    let manifest = read("../Cargo.toml");
    let members = manifest
        .lines()
        .find_map(|line| line.strip_prefix("members = "));
    let members: Value = serde_yaml::from_str(members.unwrap()).unwrap();
    for member in texts(&members) {
        assert!(recipe.contains(&format!("COPY {member} ")), "{member}");
        assert!(read("container/Dockerfile.dockerignore").contains(member));
    }
    let flags: Value = serde_yaml::from_str(instruction("CMD ")).unwrap();
    assert_proxy_accepts(&texts(&flags), &read("container/redlock-proxy.yml"));
}

const MANIFESTS: [&str; 2] = ["kubernetes/masters.yml", "kubernetes/proxy.yml"];

fn object(kind: &str, name: &str) -> Value {
    let text = MANIFESTS.map(read).join("\n---\n");
    let documents = serde_yaml::Deserializer::from_str(&text);
    let objects: Vec<Value> = documents.map(|d| Value::deserialize(d).unwrap()).collect();
    let is_it = |object: &Value| object["kind"] == kind && object["metadata"]["name"] == name;
    objects.into_iter().find(is_it).unwrap()
}

#[test]
fn the_manifests_match_the_kubernetes_schemas() {
    let mut check = Command::new("kubernetes-validate");
    let said = validate(check.arg("--strict").args(MANIFESTS.map(path)));
    assert!(!said.contains("WARN") && !said.contains("ERROR"), "{said}");
}

#[test]
fn the_manifests_respect_the_restart_guard() {
    let map = object("ConfigMap", "redlock-proxy");
    let settings = map["data"]["redlock-proxy.yml"].as_str().unwrap();
    let proxy = object("Deployment", "redlock-proxy");
    let flags = &proxy["spec"]["template"]["spec"]["containers"][0]["args"];
    assert_proxy_accepts(&texts(flags), settings);

    let locks = &serde_yaml::from_str::<Value>(settings).unwrap()["main"]["locks"];
    let masters = &object("StatefulSet", "redlock-master")["spec"];
    assert_eq!(masters["replicas"], texts(&locks["masters"]).len());
    let budget = object("PodDisruptionBudget", "redlock-master");
    assert_eq!(budget["spec"]["maxUnavailable"], 1);
    // Evictions wait for readiness, and roll-outs are left to `roll-masters`.
    assert_eq!(masters["updateStrategy"]["type"], "OnDelete");
    let gate = &masters["template"]["spec"]["containers"][1];
    let proxy = &proxy["spec"]["template"]["spec"]["containers"][0];
    for key in ["image", "env", "volumeMounts"] {
        assert_eq!(gate[key], proxy[key]);
    }
    let probe = texts(&gate["readinessProbe"]["exec"]["command"]);
    assert_eq!(
        probe,
        ["redlock-proxy", "check", "--settled", texts(flags)[0]]
    );
}
