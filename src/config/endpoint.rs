//! A server's line, joined with the credentials and TLS that its list shares.

use std::collections::HashMap;

use super::address::{self, Line};
use super::error::Result;
use super::field::Field;
use super::model::{Address, Credentials, Endpoint, Server};
use super::{Context, tls};

/// How to reach the servers of one list, where a URL does not say.
pub struct Access {
    credentials: Option<Credentials>,
    tls: Option<tls::Outbound>,
    /// For `rediss://` URLs when there is no TLS block. Built once, since it reads many files.
    default_tls: Option<tls::Outbound>,
}

impl Access {
    pub fn new(
        credentials: Option<Credentials>,
        tls: Option<&Field>,
        context: &mut Context,
    ) -> Result<Self> {
        Ok(Self {
            credentials,
            tls: tls.map(|block| tls::outbound(block, context)).transpose()?,
            default_tls: None,
        })
    }

    pub fn server(&mut self, line: Line, field: &Field, context: &Context) -> Result<Server> {
        let tls = match (&self.tls, &mut self.default_tls) {
            (Some(_), _) if matches!(line.address, Address::Unix(_)) => {
                return Err(field.error("Redis has no TLS on Unix sockets; give a host and port, or remove the TLS block"));
            }
            (Some(tls), _) => Some(tls),
            (None, _) if !line.wants_tls => None,
            (None, Some(tls)) => Some(&*tls),
            (None, unbuilt) => Some(&*unbuilt.insert(tls::default_outbound(field, context)?)),
        };
        let endpoint = Endpoint {
            address: line.address,
            credentials: line.credentials.or_else(|| self.credentials.clone()),
            tls: tls.map(|tls| tls.config.clone()),
            tls_server_name: tls.and_then(|tls| tls.server_name.clone()),
        };
        Ok(Server {
            name: line.name,
            weight: line.weight,
            endpoint,
        })
    }

    /// A non-empty list of masters, seeds or Sentinels.
    pub fn unweighted(
        &mut self,
        list: &Field,
        seen: &mut Seen,
        context: &Context,
    ) -> Result<Vec<Server>> {
        let mut servers = Vec::new();
        for item in list.items()? {
            let line = parse_line(&item)?;
            if line.weight != 1 {
                return Err(item.error(
                    "only shards have weights; write host:port, with an IPv6 host in brackets",
                ));
            }
            seen.address(&line.address, &item)?;
            seen.name(&line.name, &item)?;
            servers.push(self.server(line, &item, context)?);
        }
        if servers.is_empty() {
            return Err(list.error("the list is empty; add an address, or remove the key"));
        }
        Ok(servers)
    }
}

pub fn parse_line(item: &Field) -> Result<Line> {
    address::parse_line(item.text()?).map_err(|message| item.error(message))
}

/// Finds repeats, and remembers the line of the first.
#[derive(Default)]
pub struct Seen(HashMap<String, usize>);

impl Seen {
    pub fn name(&mut self, name: &str, field: &Field) -> Result<()> {
        self.once(format!("the name `{name}`"), field)
    }

    pub fn address(&mut self, address: &Address, field: &Field) -> Result<()> {
        let address = match address {
            Address::Tcp { .. } => address.to_string().to_ascii_lowercase(),
            _ => address.to_string(),
        };
        self.once(format!("the address {address}"), field)
    }

    pub fn once(&mut self, what: String, field: &Field) -> Result<()> {
        match self.0.insert(what.clone(), field.line()) {
            Some(first) => Err(field.error(format!(
                "{what} is repeated (first on line {first}); remove or change one of them"
            ))),
            None => Ok(()),
        }
    }
}

/// twemproxy's order, which decides where modula puts keys.
pub fn sort_by_name(servers: &mut [Server]) {
    servers.sort_by(|a, b| (a.name.len(), &a.name).cmp(&(b.name.len(), &b.name)));
}
