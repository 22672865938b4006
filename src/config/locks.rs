//! A pool's `locks` block.

use std::time::Duration;

use super::endpoint::{self, Access, Seen};
use super::error::Result;
use super::field::{self, Field, MAX_NUMBER, Section};
use super::model::{Group, Locks, RestartGuard};
use super::{Context, credentials, history, keys, times};

/// The proxy keeps its own keys on the masters under this.
const RESERVED_PREFIX: &str = "redlock-proxy:";
const MAX_PREFIX_BYTES: usize = 256;
const NEWEST_LAYOUT: u32 = 2;

impl Locks {
    fn with_defaults(groups: Vec<Group>, restart_guard: Option<RestartGuard>) -> Self {
        let restart_guard = restart_guard.unwrap_or(match master_count(&groups) {
            0 | 1 => RestartGuard::Off,
            _ => RestartGuard::Auto,
        });
        // With the guard on, restarted masters that cannot rejoin sit out for max_ttl.
        let max_ttl = match restart_guard {
            RestartGuard::Off => Duration::from_hours(24),
            RestartGuard::Auto | RestartGuard::Strict => Duration::from_mins(1),
        };
        Self {
            is_enabled: true,
            groups,
            prefix: "lock:".to_owned(),
            max_ttl,
            timeout: Duration::from_millis(250),
            clock_drift_factor: 0.01,
            retry_count: 3,
            retry_delay: Duration::from_millis(5),
            restart_guard,
            rejoin: true,
            durable: false,
            layout: NEWEST_LAYOUT,
            allow_eviction: false,
            max_waiters: 10_000,
            fence_namespace: None,
            adopt: Vec::new(),
            history: None,
            log_events: false,
        }
    }
}

pub fn read(block: Option<&Field>, context: &mut Context) -> Result<Locks> {
    let Some(block) = block else {
        return Ok(Locks::with_defaults(Vec::new(), None));
    };
    if block.is_null() {
        return Err(block.error("is empty; list `masters` under it, or write `locks: {}` to keep each lock on one shard, or `locks: false` for none"));
    }
    if block.text().is_ok() {
        let mend = |_| block.expected("write false, or indent the locks' settings under it");
        return Ok(Locks {
            is_enabled: block.boolean().map_err(mend)?,
            ..Locks::with_defaults(Vec::new(), None)
        });
    }
    let section = block.section(&keys::LOCKS)?;
    let groups = groups(&section, context)?;
    let several_masters = master_count(&groups) > 1;
    let guard = section.read("restart_guard", |field| {
        restart_guard(field, several_masters, context)
    })?;
    let default = Locks::with_defaults(groups, guard);
    let prefix = section.read("prefix", prefix)?.unwrap_or(default.prefix);
    let mut needs_guard = |field: &Field| {
        let is_on = field.boolean()?;
        if is_on && default.restart_guard == RestartGuard::Off {
            context.warn(
                field,
                "has no effect with the restart guard off; set `restart_guard: auto`",
            );
        }
        Ok(is_on)
    };
    // With no prefix, Redlock libraries may share the keys, and they count votes however late.
    let rejoin = section
        .read("rejoin", &mut needs_guard)?
        .unwrap_or(!prefix.is_empty());
    let durable = section
        .read("durable", needs_guard)?
        .unwrap_or(default.durable);
    let history = section.read("history", |block| {
        history::read(block, &default.groups, context)
    })?;
    let mut time = |time: times::Time| time.read(&section, context);
    let mut locks = Locks {
        prefix,
        rejoin,
        durable,
        history,
        log_events: section.flag("log_events")?,
        layout: section.number("layout", 1..=NEWEST_LAYOUT, default.layout)?,
        max_ttl: time(times::MAX_TTL)?.unwrap_or(default.max_ttl),
        timeout: time(times::MASTER_TIMEOUT)?.unwrap_or(default.timeout),
        clock_drift_factor: section
            .read("clock_drift_factor", drift_factor)?
            .unwrap_or(default.clock_drift_factor),
        retry_count: section.number("retry_count", 0..=100, default.retry_count)?,
        retry_delay: time(times::RETRY_DELAY)?.unwrap_or(default.retry_delay),
        allow_eviction: section.flag("allow_eviction")?,
        fence_namespace: section.read("fence_namespace", fence_namespace)?,
        max_waiters: section
            .read("max_waiters", |field| field.number(1..=MAX_NUMBER))?
            .map_or(default.max_waiters, |count| count as usize),
        ..default
    };
    if let Some(list) = section.get("adopt") {
        locks.adopt = super::adopt::read(list, &locks, context)?;
    }
    Ok(locks)
}

fn master_count(groups: &[Group]) -> usize {
    groups.iter().map(|group| group.masters.len()).sum()
}

fn groups(section: &Section, context: &mut Context) -> Result<Vec<Group>> {
    let lists = master_lists(section)?;
    let credentials = section.read("auth", |block| credentials::read(block, context))?;
    let mut access = Access::new(credentials, section.get("tls"), context)?;
    // One `Seen` for all groups: a master that two of them share would tie their fates.
    let (mut groups, mut seen) = (Vec::new(), Seen::default());
    for (name, list) in lists {
        let mut masters = access.unweighted(&list, &mut seen, context)?;
        endpoint::sort_by_name(&mut masters);
        let count = masters.len();
        if count.is_multiple_of(2) {
            context.warn(&list, format!(
                "{count} masters is an even number, which survives no more failures than {} would; add or remove one",
                count - 1
            ));
        }
        let name = name.to_owned();
        groups.push(Group { name, masters });
    }
    groups.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(groups)
}

fn master_lists<'a>(section: &Section<'a>) -> Result<Vec<(&'a str, Field<'a>)>> {
    match (section.get("masters"), section.get("groups")) {
        (Some(masters), None) => Ok(vec![("", masters.clone())]),
        (Some(_), Some(groups)) => {
            Err(groups.error("takes the place of `masters`; remove one of the two"))
        }
        (None, Some(groups)) => {
            let lists = groups.entries()?;
            if lists.is_empty() {
                return Err(groups.error("is empty; name a group, with its list of masters"));
            }
            lists
                .iter()
                .try_for_each(|(name, list)| field::check_name(name, list))?;
            Ok(lists)
        }
        (None, None) => {
            let message = "applies to `masters`, and there are none; list them, or use `server_auth` and `server_tls` for locks on the shards";
            section
                .refuse(&["auth", "tls"], message)
                .map(|()| Vec::new())
        }
    }
}

fn restart_guard(
    field: &Field,
    several_masters: bool,
    context: &mut Context,
) -> Result<RestartGuard> {
    let guard = match field.boolean() {
        // Tools that rewrite YAML turn `off` into `false`.
        Ok(false) => RestartGuard::Off,
        _ => field.choice(&[
            ("auto", RestartGuard::Auto),
            ("strict", RestartGuard::Strict),
            ("off", RestartGuard::Off),
        ])?,
    };
    if guard == RestartGuard::Off && several_masters {
        context.warn(field, "with the guard off, a master that restarts empty can give a lock two holders; keep it down for max_ttl first, or use `auto`");
    }
    Ok(guard)
}

fn prefix(field: &Field) -> Result<String> {
    let prefix = field.text()?;
    if prefix.starts_with(RESERVED_PREFIX) {
        return Err(field.error(format!(
            "keys under `{RESERVED_PREFIX}` are the proxy's own; choose another prefix"
        )));
    }
    if prefix.len() > MAX_PREFIX_BYTES {
        return Err(field.error(format!("is too long; use at most {MAX_PREFIX_BYTES} bytes")));
    }
    Ok(prefix.to_owned())
}

fn fence_namespace(field: &Field) -> Result<String> {
    let text = field.text()?;
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
    if field.is_null() || !(1..=64).contains(&text.len()) || !text.bytes().all(is_plain) {
        return Err(field.error("write 1 to 64 letters, digits, `_`, `-` or `.`, such as billing"));
    }
    Ok(text.to_owned())
}

fn drift_factor(field: &Field) -> Result<f64> {
    let factor = field.text()?.trim().parse().ok();
    let factor = factor.filter(|factor| (0.0..=0.5).contains(factor));
    factor.ok_or_else(|| field.expected("write a fraction from 0 to 0.5, such as 0.01"))
}
