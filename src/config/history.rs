//! `locks.history`: where the record of grants is kept, and for how long.

use std::time::Duration;

use super::endpoint::{self, Access};
use super::error::Result;
use super::field::{self, Field};
use super::model::{Endpoint, Group};
use super::{Context, credentials, keys, parse_size, times};

const KEEP: Duration = Duration::from_hours(24);
const MAX_BYTES: usize = 512 << 20;
const LEAST_MAX_BYTES: usize = 1 << 20;

#[derive(Debug, Clone, PartialEq)]
pub struct History {
    pub server: Endpoint,
    /// Pools share a history if they have the same. `None` is the pool's own name.
    pub name: Option<String>,
    pub keep: Duration,
    pub max_bytes: usize,
}

pub fn read(block: &Field, groups: &[Group], context: &mut Context) -> Result<History> {
    let section = block.section(&keys::HISTORY)?;
    let Some(field) = section.get("server") else {
        return Err(block.error("needs a Redis server to keep it on; add `server: host:port`"));
    };
    let credentials = section.read("auth", |block| credentials::read(block, context))?;
    let mut access = Access::new(credentials, section.get("tls"), context)?;
    let server = access
        .server(endpoint::parse_line(field)?, field, context)?
        .endpoint;
    let mut masters = groups.iter().flat_map(|group| &group.masters);
    if masters.any(|master| master.endpoint.address == server.address) {
        context.warn(
            field,
            "this is a master, which history would slow down and fill; use another server",
        );
    }
    let name = |field: &Field| {
        let name = field.text()?;
        field::check_name(name, field).map(|()| name.to_owned())
    };
    let size = |field: &Field| {
        let bytes = parse_size(field.text()?.trim()).filter(|bytes| *bytes >= LEAST_MAX_BYTES);
        bytes.ok_or_else(|| field.expected("write a size of at least 1MiB, such as 512MiB or 2GiB"))
    };
    Ok(History {
        server,
        name: section.read("name", name)?,
        keep: times::KEEP.read(&section, context)?.unwrap_or(KEEP),
        max_bytes: section.read("max_size", size)?.unwrap_or(MAX_BYTES),
    })
}
