//! The real proxy binary.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fmt, fs};

use tempfile::TempDir;

use crate::http::exchange;
use crate::{Client, HttpResponse, Port, Process, Signal, Value, http_get, metric_in, pool};

/// In a config text, stands for the proxy's own address.
const LISTEN: &str = "{listen}";

/// Options for a [`Proxy`]. The [`proxy!`](crate::proxy!) macro makes one.
#[derive(Clone, Default)]
pub struct ProxyBuilder {
    program: PathBuf,
    config: String,
    args: Vec<String>,
    env: Vec<(String, String)>,
    port: Option<Port>,
    listen: Option<String>,
    admin_port: Option<Port>,
    max_descriptors: Option<u32>,
}

impl ProxyBuilder {
    /// Serves one pool, `main`. `body` is its keys, not indented, without `listen` and `redis`.
    pub fn pool(self, body: impl AsRef<str>) -> Self {
        self.config(pool("main", LISTEN, body.as_ref()))
    }

    /// The whole file. `{listen}` in it becomes the proxy's address.
    pub fn config(mut self, yaml: impl Into<String>) -> Self {
        self.config = yaml.into();
        self
    }

    /// More flags, such as `["--threads", "2"]`.
    pub fn args(mut self, args: impl IntoIterator<Item: fmt::Display>) -> Self {
        self.args.extend(args.into_iter().map(|a| a.to_string()));
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Listens on this port rather than on a fresh one.
    pub fn port(mut self, port: Port) -> Self {
        self.port = Some(port);
        self
    }

    /// Listens on this address, such as the path of a Unix socket.
    pub fn listen(mut self, addr: impl fmt::Display) -> Self {
        self.listen = Some(addr.to_string());
        self
    }

    /// Adds `--admin-addr`, for [`Proxy::http_get`] and [`Proxy::metric`].
    pub fn admin(mut self) -> Self {
        self.admin_port = Some(Port::reserve());
        self
    }

    /// Sets its soft and hard limits on open files.
    pub fn max_descriptors(mut self, limit: u32) -> Self {
        self.max_descriptors = Some(limit);
        self
    }

    /// Starts it, and waits until it accepts connections.
    #[track_caller]
    pub fn start(self) -> Proxy {
        let proxy = self.spawn();
        proxy.wait_until_listening();
        proxy
    }

    /// Starts it without waiting: for a proxy that should exit.
    pub fn spawn(self) -> Proxy {
        let port = self.port.clone().unwrap_or_else(Port::reserve);
        let setup = Setup {
            addr: self.listen.clone().unwrap_or_else(|| port.addr()),
            port,
            stats_port: Port::reserve(),
            folder: TempDir::new().expect("create a folder for the proxy"),
            options: self,
        };
        setup.write_config(&setup.options.config);
        Proxy {
            process: setup.spawn(),
            setup,
        }
    }
}

/// What outlives a restart.
struct Setup {
    options: ProxyBuilder,
    addr: String,
    port: Port,
    stats_port: Port,
    folder: TempDir,
}

impl Setup {
    fn config_path(&self) -> PathBuf {
        self.folder.path().join("proxy.yml")
    }

    fn write_config(&self, yaml: &str) {
        let draft = self.folder.path().join("draft.yml");
        fs::write(&draft, yaml.replace(LISTEN, &self.addr)).expect("write the config");
        fs::rename(draft, self.config_path()).expect("replace the config");
    }

    fn spawn(&self) -> Process {
        let options = &self.options;
        let mut command = match options.max_descriptors {
            None => Command::new(&options.program),
            Some(limit) => {
                let mut shell = Command::new("sh");
                let script = format!("ulimit -n {limit} && exec \"$0\" \"$@\"");
                shell.args(["-c", &script]).arg(&options.program);
                shell
            }
        };
        command.arg("-c").arg(self.config_path());
        command.args(["-s", &self.stats_port.number().to_string()]);
        if let Some(port) = &options.admin_port {
            command.args(["--admin-addr", &port.addr()]);
        }
        command.args(&options.args).envs(options.env.clone());
        Process::spawn(format!("proxy {}", self.addr), &mut command)
    }
}

/// A running proxy. It has the methods of [`Process`] too, and displays as its address.
pub struct Proxy {
    process: Process,
    setup: Setup,
}

impl Proxy {
    /// `program` is the proxy's binary, or another that takes `-c` and `-s`, such as `nutcracker`.
    pub fn builder(program: impl Into<PathBuf>) -> ProxyBuilder {
        ProxyBuilder {
            program: program.into(),
            ..ProxyBuilder::default()
        }
    }

    pub fn addr(&self) -> String {
        self.setup.addr.clone()
    }

    pub fn port(&self) -> u16 {
        self.setup.port.number()
    }

    pub fn stats_port(&self) -> u16 {
        self.setup.stats_port.number()
    }

    #[track_caller]
    pub fn admin_addr(&self) -> String {
        let port = self.setup.options.admin_port.as_ref();
        port.expect("start the proxy with .admin()").addr()
    }

    /// The temporary folder that holds its config file.
    pub fn folder(&self) -> &Path {
        self.setup.folder.path()
    }

    pub fn config_path(&self) -> PathBuf {
        self.setup.config_path()
    }

    #[track_caller]
    pub fn client(&self) -> Client {
        Client::connect(self)
    }

    /// Runs one command, split on spaces, on a connection of its own.
    #[track_caller]
    pub fn call(&self, command: impl AsRef<str>) -> Value {
        self.client().call(command)
    }

    /// Replaces the file, as [`ProxyBuilder::config`] writes it, without telling the proxy.
    pub fn write_config(&self, yaml: impl AsRef<str>) {
        self.setup.write_config(yaml.as_ref());
    }

    /// Replaces the file and sends SIGHUP. It does not wait for the effect.
    #[track_caller]
    pub fn reload_config(&self, yaml: impl AsRef<str>) {
        self.write_config(yaml);
        self.signal(Signal::SIGHUP);
    }

    /// As [`Proxy::reload_config`], from a body as for [`ProxyBuilder::pool`].
    #[track_caller]
    pub fn reload_pool(&self, body: impl AsRef<str>) {
        self.reload_config(pool("main", LISTEN, body.as_ref()));
    }

    /// Kills it if it runs, and starts it again at the same addresses, with a new log.
    #[track_caller]
    pub fn restart(&mut self) {
        self.process.kill();
        self.process = self.setup.spawn();
        self.wait_until_listening();
    }

    /// Starts another process with the same file and flags, and waits until it serves.
    #[track_caller]
    pub fn start_successor(&self) -> Process {
        let successor = self.setup.spawn();
        successor.wait_until_ready(|| successor.log().contains("started"));
        successor
    }

    /// What twemproxy's stats port says.
    #[track_caller]
    pub fn stats(&self) -> String {
        exchange(&self.setup.stats_port, "")
    }

    #[track_caller]
    pub fn http_get(&self, path: &str) -> HttpResponse {
        http_get(self.admin_addr(), path)
    }

    /// The sum of the samples of `name` that carry all of `labels`, or `None` if there is none.
    #[track_caller]
    pub fn metric(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        metric_in(&self.http_get("/metrics").body, name, labels)
    }

    #[track_caller]
    fn wait_until_listening(&self) {
        self.wait_until_ready(|| Client::try_connect(self).is_ok());
        if let Some(port) = &self.setup.options.admin_port {
            self.wait_until_ready(|| port.accepts());
        }
    }
}

impl Deref for Proxy {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl fmt::Display for Proxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.setup.addr)
    }
}
