//! The log: its format, its file and its level. Signals change the last two.

use std::fs::{File, OpenOptions};
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{Context, Result};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::fmt::writer::BoxMakeWriter;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Registry, fmt, reload};

use super::flags::LogFormat;
use super::repeats::Repeats;

const MAX_VERBOSITY: u32 = 11;

pub struct Log {
    verbosity: u32,
    filter: reload::Handle<LevelFilter, Registry>,
    file: Option<Arc<LogFile>>,
    repeats: Repeats,
}

impl Log {
    pub fn start(verbosity: u32, path: Option<&Path>, format: LogFormat) -> Result<Self> {
        let file = path.map(LogFile::open).transpose()?.map(Arc::new);
        let writer = match &file {
            Some(file) => BoxMakeWriter::new(Arc::clone(file)),
            None => BoxMakeWriter::new(io::stderr),
        };
        let mut lines = fmt::layer()
            .with_writer(writer)
            .with_target(false)
            // A full disk or a closed pipe costs log lines, not the proxy.
            .log_internal_errors(false);
        if file.is_some() || !io::stderr().is_terminal() {
            lines = lines.with_ansi(false);
        }
        let lines = match format {
            LogFormat::Text => lines.boxed(),
            LogFormat::Json => lines.json().flatten_event(true).boxed(),
        };
        let (level, filter) = reload::Layer::new(level(verbosity));
        let repeats = Repeats::start().context("cannot start a thread for the log")?;
        Registry::default()
            .with(level)
            .with(repeats.clone())
            .with(lines)
            .try_init()?;
        Ok(Self {
            verbosity: verbosity.min(MAX_VERBOSITY),
            filter,
            file,
            repeats,
        })
    }

    /// Carries on in a new file after log rotation, or in the old one if that fails.
    pub fn reopen(&self) -> Result<()> {
        if let Some(log) = &self.file {
            let file = append_to(&log.path)?;
            *log.file.lock().unwrap_or_else(PoisonError::into_inner) = file;
        }
        Ok(())
    }

    pub fn change_verbosity(&mut self, step: i32) {
        let verbosity = self.verbosity.saturating_add_signed(step);
        self.verbosity = verbosity.min(MAX_VERBOSITY);
        // The change is said at the more talkative of the two levels.
        let _ = self
            .filter
            .modify(|old| *old = level(self.verbosity).max(*old));
        tracing::info!("log level is now {}", self.verbosity);
        let _ = self.filter.reload(level(self.verbosity));
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.repeats.summarise();
    }
}

/// twemproxy counts as syslog does, and goes on to 11.
fn level(verbosity: u32) -> LevelFilter {
    match verbosity {
        0..=3 => LevelFilter::ERROR,
        4 => LevelFilter::WARN,
        5 => LevelFilter::INFO,
        6..=7 => LevelFilter::DEBUG,
        _ => LevelFilter::TRACE,
    }
}

struct LogFile {
    path: PathBuf,
    file: Mutex<File>,
}

impl LogFile {
    fn open(path: &Path) -> Result<Self> {
        Ok(Self {
            path: path.to_owned(),
            file: Mutex::new(append_to(path)?),
        })
    }
}

impl Write for &LogFile {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut file = self.file.lock().unwrap_or_else(PoisonError::into_inner);
        file.write(line)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn append_to(path: &Path) -> Result<File> {
    let file = OpenOptions::new().append(true).create(true).open(path);
    file.with_context(|| format!("cannot open the log file {}", path.display()))
}
