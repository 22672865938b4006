//! The options of CLIENT TRACKING. The rules and the errors are Redis's own. Pure.

use crate::resp::{self, Request, encode, parse_integer};
use crate::shard::{Refusal, TrackingMode};

const MAX_PREFIXES: usize = 1024;
const MAX_PREFIX_BYTES: usize = 1024;

#[derive(Default)]
pub struct TrackingOptions<'a> {
    pub redirect: Option<u64>,
    pub no_loop: bool,
    broadcast: bool,
    opt_in: bool,
    opt_out: bool,
    prefixes: Vec<&'a [u8]>,
}

impl<'a> TrackingOptions<'a> {
    pub fn parse(
        request: &'a Request,
        client_exists: impl Fn(u64) -> bool,
    ) -> Result<Self, Refusal> {
        let (mut options, mut args) = (Self::default(), request.args(3));
        while let Some(option) = args.next() {
            match &*resp::word(option).to_ascii_lowercase() {
                b"bcast" => options.broadcast = true,
                b"optin" => options.opt_in = true,
                b"optout" => options.opt_out = true,
                b"noloop" => options.no_loop = true,
                b"prefix" if args.len() > 0 => options.prefixes.extend(args.next()),
                b"redirect" if args.len() > 0 => {
                    if options.redirect.is_some() {
                        return Err(error("A client can only redirect to a single other client"));
                    }
                    let id = args.next().and_then(parse_integer);
                    let id = id.ok_or_else(|| error("value is not an integer or out of range"))?;
                    options.redirect = u64::try_from(id).ok().filter(|id| client_exists(*id));
                    if options.redirect.is_none() {
                        return Err(error("The client ID you want redirect to does not exist"));
                    }
                }
                _ => return Err(error("syntax error")),
            }
        }
        Ok(options)
    }

    /// The mode after ON, for a client that has the `current` one.
    pub fn mode(&self, current: Option<&TrackingMode>) -> Result<TrackingMode, Refusal> {
        use TrackingMode::{Broadcast, OptIn, OptOut, Reads};
        let cannot_switch = |what| {
            error(&format!(
                "You can't switch {what} before disabling tracking for this client, and then \
                 re-enabling it with a different mode."
            ))
        };
        if !self.broadcast && !self.prefixes.is_empty() {
            return Err(error("PREFIX option requires BCAST mode to be enabled"));
        }
        if current.is_some_and(|mode| matches!(mode, Broadcast(_)) != self.broadcast) {
            return Err(cannot_switch("BCAST mode on/off"));
        }
        match (self.broadcast, self.opt_in, self.opt_out, current) {
            (true, false, false, Some(Broadcast(known))) => self.add_prefixes(known).map(Broadcast),
            (true, false, false, _) => self.add_prefixes(&[]).map(Broadcast),
            (true, ..) => Err(error("OPTIN and OPTOUT are not compatible with BCAST")),
            (_, true, true, _) => Err(error("You can't specify both OPTIN mode and OPTOUT mode")),
            (_, true, _, Some(OptOut)) | (_, _, true, Some(OptIn)) => {
                Err(cannot_switch("OPTIN/OPTOUT mode"))
            }
            (_, true, ..) => Ok(OptIn),
            (_, _, true, _) => Ok(OptOut),
            _ => Ok(Reads),
        }
    }

    fn add_prefixes(&self, known: &[Vec<u8>]) -> Result<Vec<Vec<u8>>, Refusal> {
        let is_too_long = |prefix: &&[u8]| prefix.len() > MAX_PREFIX_BYTES;
        if known.len() + self.prefixes.len() > MAX_PREFIXES || self.prefixes.iter().any(is_too_long)
        {
            return Err(error(&format!(
                "a client can track at most {MAX_PREFIXES} prefixes, of {MAX_PREFIX_BYTES} bytes each"
            )));
        }
        for (index, prefix) in self.prefixes.iter().enumerate() {
            let existing = known.iter().map(|other| ("an existing", &other[..]));
            let later = self.prefixes[index + 1..]
                .iter()
                .map(|other| ("another provided", *other));
            let overlaps =
                |(_, other): &(_, &[u8])| other.starts_with(prefix) || prefix.starts_with(other);
            if let Some((kind, other)) = existing.chain(later).find(overlaps) {
                return Err(error(&format!(
                    "Prefix {} overlaps with {kind} prefix {}. Prefixes for a single client must not overlap.",
                    encode::quoted(prefix),
                    encode::quoted(other)
                )));
            }
        }
        let mut all = known.to_vec();
        all.extend(self.prefixes.iter().map(|prefix| prefix.to_vec()));
        all.extend(self.prefixes.is_empty().then(Vec::new));
        all.sort();
        all.dedup();
        Ok(all)
    }
}

pub fn error(text: &str) -> Refusal {
    encode::error(format!("ERR {text}"))
}
