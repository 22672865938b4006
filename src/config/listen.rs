//! Finds two pools that could not both listen, as far as that shows with no name looked up.

use std::net::{IpAddr, Ipv4Addr};

use super::address;
use super::error::Result;
use super::field::Field;
use super::model::Listen;

/// The addresses read so far, with their lines.
#[derive(Default)]
pub struct Listeners(Vec<(Listen, usize)>);

impl Listeners {
    pub fn read(&mut self, field: &Field) -> Result<Listen> {
        let listen = address::parse_listen(field.text()?).map_err(|text| field.error(text))?;
        if let Some((first, line)) = self.0.iter().find(|(other, _)| overlap(other, &listen)) {
            return Err(field.error(format!(
                "the address {listen} is taken by another pool ({first}, first on line {line}); give each pool its own port or path"
            )));
        }
        self.0.push((listen.clone(), field.line()));
        Ok(listen)
    }
}

fn overlap(one: &Listen, other: &Listen) -> bool {
    match (one, other) {
        (Listen::Unix { path: a, .. }, Listen::Unix { path: b, .. }) => a == b,
        (
            Listen::Tcp { host: a, port },
            Listen::Tcp {
                host: b,
                port: same,
            },
        ) if port == same => a.eq_ignore_ascii_case(b) || covers(a, b) || covers(b, a),
        _ => false,
    }
}

fn covers(host: &str, other: &str) -> bool {
    match (ip_of(host), ip_of(other)) {
        // `::` takes IPv4 as well.
        (Some(IpAddr::V6(ip)), _) if ip.is_unspecified() => true,
        (Some(ip), Some(other)) => ip == other || (ip.is_unspecified() && other.is_ipv4()),
        _ => false,
    }
}

fn ip_of(host: &str) -> Option<IpAddr> {
    // A listener prefers a name's IPv4 address.
    if host.eq_ignore_ascii_case("localhost") {
        return Some(Ipv4Addr::LOCALHOST.into());
    }
    host.parse().ok().map(|ip: IpAddr| ip.to_canonical())
}
