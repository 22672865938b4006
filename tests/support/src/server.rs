//! A real Redis server.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{LazyLock, Mutex};
use std::{env, fmt, fs};

use tempfile::TempDir;

use crate::process::locked;
use crate::{Certificates, Client, Port, Process, Value, wait_until};

const DUMP_FILE: &str = "dump.rdb";

/// It has no setting for DEBUG, which is always on.
static IS_REDIS_6: LazyLock<bool> = LazyLock::new(|| {
    let version = Command::new(redis_program()).arg("--version").output();
    String::from_utf8_lossy(&version.expect("ask the server's version").stdout).contains(" v=6.")
});

/// The server under test: `$TEST_REDIS_SERVER`, else `redis-server`, else `valkey-server`.
pub fn redis_program() -> PathBuf {
    if let Some(program) = env::var_os("TEST_REDIS_SERVER") {
        return program.into();
    }
    let path = env::var_os("PATH").unwrap_or_default();
    ["redis-server", "valkey-server"]
        .iter()
        .flat_map(|name| env::split_paths(&path).map(move |folder| folder.join(name)))
        .find(|program| program.is_file())
        .expect("no redis-server or valkey-server on the PATH; tests/run installs one")
}

/// Options for a [`Redis`].
#[derive(Clone, Default)]
pub struct RedisBuilder {
    args: Vec<String>,
    port: Option<Port>,
    password: Option<String>,
    tls: bool,
    sentinel_config: Option<String>,
}

impl RedisBuilder {
    /// More command-line arguments, such as `["--maxmemory", "10mb"]`.
    pub fn args(mut self, args: impl IntoIterator<Item: fmt::Display>) -> Self {
        self.args.extend(args.into_iter().map(|a| a.to_string()));
        self
    }

    pub fn port(mut self, port: Port) -> Self {
        self.port = Some(port);
        self
    }

    /// The default user's password. [`Redis::client`] and [`Redis::call`] log in with it.
    pub fn password(mut self, password: &str) -> Self {
        self.password = Some(password.to_owned());
        self.args(["--requirepass", password])
    }

    /// An ACL user, with rules such as `"~* &* +@all"`.
    pub fn user(self, name: &str, password: &str, rules: &str) -> Self {
        self.args(["--user", name, "on", &format!(">{password}")])
            .args(rules.split_whitespace())
    }

    /// Makes its port speak TLS only. A client certificate is optional.
    pub fn tls(mut self, certificates: &Certificates) -> Self {
        self.tls = true;
        self.args(["--tls-cert-file", &certificates.server_cert])
            .args(["--tls-key-file", &certificates.server_key])
            .args(["--tls-ca-cert-file", &certificates.ca])
            .args(["--tls-auth-clients", "optional"])
    }

    /// Makes its port speak TLS only, and demand a client certificate.
    pub fn mutual_tls(self, certificates: &Certificates) -> Self {
        self.tls(certificates).args(["--tls-auth-clients", "yes"])
    }

    pub(crate) fn sentinel(mut self, config: &str) -> Self {
        self.sentinel_config = Some(config.to_owned());
        self
    }

    /// A server that has its address but is down until [`Redis::restart`].
    pub fn stopped(self) -> Redis {
        Redis {
            process: Mutex::new(None),
            port: self.port.clone().unwrap_or_else(Port::reserve),
            folder: TempDir::new().expect("create a folder for Redis"),
            options: self,
        }
    }

    pub fn start(self) -> Redis {
        self.start_many(1).remove(0)
    }

    /// Starts `count` independent servers side by side.
    pub fn start_many(self, count: usize) -> Vec<Redis> {
        let servers: Vec<Redis> = (0..count).map(|_| self.clone().stopped()).collect();
        servers.iter().for_each(|server| server.spawn(None));
        servers.iter().for_each(Redis::wait_until_ready);
        servers
    }
}

/// A server's data at one moment.
#[derive(Clone)]
pub struct Snapshot(Vec<u8>);

/// A server with no persistence and DEBUG enabled, on a port and a Unix socket.
/// Displays as `host:port`.
pub struct Redis {
    process: Mutex<Option<Process>>,
    port: Port,
    folder: TempDir,
    options: RedisBuilder,
}

impl Redis {
    pub fn builder() -> RedisBuilder {
        RedisBuilder::default()
    }

    pub fn start() -> Self {
        Self::builder().start()
    }

    pub fn start_many(count: usize) -> Vec<Self> {
        Self::builder().start_many(count)
    }

    /// A server that has its address but is down until [`Redis::restart`].
    pub fn stopped() -> Self {
        Self::builder().stopped()
    }

    pub fn addr(&self) -> String {
        self.port.addr()
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// The path of its Unix socket.
    pub fn socket(&self) -> String {
        self.folder().join("redis.sock").display().to_string()
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// A new, logged-in connection: over TCP, or over the Unix socket if the port speaks TLS.
    #[track_caller]
    pub fn client(&self) -> Client {
        self.try_client().expect("connect to Redis")
    }

    fn try_client(&self) -> std::io::Result<Client> {
        let mut client = match self.options.tls {
            true => Client::try_connect(self.socket())?,
            false => Client::try_connect(self)?,
        };
        if let Some(password) = &self.options.password {
            client.try_call_args(&["AUTH", password])?;
        }
        Ok(client)
    }

    /// Runs one command, split on spaces, on a connection of its own.
    #[track_caller]
    pub fn call(&self, command: impl AsRef<str>) -> Value {
        self.client().call(command)
    }

    #[track_caller]
    pub fn call_args(&self, args: &[impl AsRef<[u8]>]) -> Value {
        self.client().call_args(args)
    }

    /// One field of `INFO everything`, such as `role` or `cmdstat_get`.
    #[track_caller]
    pub fn info(&self, field: &str) -> Option<String> {
        let info = self.call("INFO everything");
        let mut lines = info.text().lines();
        lines.find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.to_owned()))
    }

    /// Makes it a replica, and waits until it has caught up.
    #[track_caller]
    pub fn replicate(&self, master: &Redis) {
        let reply = self.call(format!("REPLICAOF 127.0.0.1 {}", master.port()));
        assert_eq!(reply, "OK");
        self.wait_until_synced();
    }

    #[track_caller]
    pub(crate) fn wait_until_synced(&self) {
        wait_until("a replica to catch up", || {
            self.info("master_link_status").as_deref() == Some("up")
        });
    }

    pub fn is_running(&self) -> bool {
        let process = locked(&self.process);
        process.as_ref().is_some_and(Process::is_running)
    }

    /// Reaches the running process, for its id, log, memory or CPU time.
    #[track_caller]
    pub fn with_process<T>(&self, action: impl FnOnce(&Process) -> T) -> T {
        action(locked(&self.process).as_ref().expect("Redis is down"))
    }

    /// Sends SIGSTOP, and returns once the server has stopped.
    #[track_caller]
    pub fn freeze(&self) {
        self.with_process(Process::freeze);
    }

    #[track_caller]
    pub fn thaw(&self) {
        self.with_process(Process::thaw);
    }

    /// Sends SIGKILL. The address stays reserved.
    pub fn kill(&self) {
        locked(&self.process).take();
    }

    /// Kills the server if it runs, and starts it empty at the same address.
    pub fn restart(&self) {
        self.spawn(None);
        self.wait_until_ready();
    }

    #[track_caller]
    pub fn snapshot(&self) -> Snapshot {
        assert_eq!(self.call("SAVE"), "OK");
        Snapshot(fs::read(self.folder().join(DUMP_FILE)).expect("read the dump"))
    }

    /// Kills the server if it runs, and starts it with the data that it had at `snapshot`.
    pub fn restart_from(&self, snapshot: &Snapshot) {
        self.spawn(Some(snapshot));
        self.wait_until_ready();
    }

    fn spawn(&self, snapshot: Option<&Snapshot>) {
        self.kill();
        let dump = self.folder().join(DUMP_FILE);
        match snapshot {
            Some(Snapshot(bytes)) => fs::write(dump, bytes).expect("write the dump"),
            None if dump.exists() => fs::remove_file(dump).expect("remove the dump"),
            None => {}
        }
        let process = Process::spawn(format!("Redis {self}"), &mut self.command());
        *locked(&self.process) = Some(process.quiet());
    }

    fn command(&self) -> Command {
        let mut command = Command::new(redis_program());
        command.current_dir(self.folder());
        if let Some(config) = &self.options.sentinel_config {
            let file = self.folder().join("sentinel.conf");
            fs::write(&file, config).expect("write sentinel.conf");
            command.arg(file).arg("--sentinel");
        } else {
            command.args(["--save", ""]);
            if !*IS_REDIS_6 {
                command.args(["--enable-debug-command", "yes"]);
            }
            command.args(["--repl-diskless-sync-delay", "0"]);
        }
        let port = self.port().to_string();
        match self.options.tls {
            true => command.args(["--port", "0", "--tls-port", &port]),
            false => command.args(["--port", &port]),
        };
        command.args(["--bind", "127.0.0.1", "--unixsocket", &self.socket()]);
        command.args(&self.options.args);
        command
    }

    fn wait_until_ready(&self) {
        self.with_process(|process| {
            process.wait_until_ready(|| {
                let reply = self.try_client().and_then(|mut c| c.try_call("PING"));
                reply.is_ok_and(|reply| !reply.is_error_with("LOADING"))
            });
        });
    }
}

impl fmt::Display for Redis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.port.fmt(f)
    }
}
