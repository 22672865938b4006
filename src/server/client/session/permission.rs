//! Whether a request is a command that this client may give now. The errors are Redis's own.

use bytes::Bytes;

use super::Session;
use crate::command::{self, OWN_KEY_PREFIX, Route, Spec};
use crate::resp::{Protocol, Request, encode};
use crate::shard::Refusal;
use crate::users;

/// How much of an unknown command Redis quotes back.
const QUOTED_BYTES: usize = 128;

const NO_AUTH: Refusal = Bytes::from_static(b"-NOAUTH Authentication required.\r\n");

pub enum Permission {
    Allowed(&'static Spec),
    /// A shard may know it.
    Unknown,
    Refused(Refusal),
    /// A web page may be trying to reach the proxy through a browser.
    Http,
}

impl Session {
    #[inline]
    pub(super) fn permission(&self, request: &Request, may_ask: bool) -> Permission {
        match command::lookup(request) {
            Some(spec) if spec.route != Route::Container => self.judge(spec, request),
            container => self.permission_for_unlisted(container, request, may_ask),
        }
    }

    fn permission_for_unlisted(
        &self,
        container: Option<&'static Spec>,
        request: &Request,
        may_ask: bool,
    ) -> Permission {
        if [&b"post"[..], b"host:"]
            .iter()
            .any(|word| request.name().eq_ignore_ascii_case(word))
        {
            return Permission::Http;
        }
        if !self.is_authenticated {
            return Permission::Refused(NO_AUTH);
        }
        // What a newer CLIENT or ACL does could only be done to a shared connection.
        let is_learnable =
            container.is_none_or(|spec| !matches!(spec.name, "client" | "acl" | "proxy"));
        let learned = self
            .forwarder
            .shards()
            .learned(request)
            .filter(|_| is_learnable);
        match learned.or(container) {
            Some(spec) if spec.route != Route::Container => self.judge(spec, request),
            _ if may_ask && is_learnable && learned.is_none() => Permission::Unknown,
            Some(spec) => Permission::Refused(unknown_subcommand(spec.name, request)),
            None => Permission::Refused(unknown_command(request)),
        }
    }

    #[inline]
    fn judge(&self, spec: &'static Spec, request: &Request) -> Permission {
        if !spec.accepts(request.count()) {
            return Permission::Refused(wrong_arity(spec.name));
        }
        let is_plain = self.is_unrestricted
            && self.subscriber.is_none()
            && !spec.guarded
            && !matches!(spec.route, Route::Unsupported(_));
        let objection = (!is_plain).then(|| self.objection(spec, request)).flatten();
        match objection.or_else(|| spec.own_key_written(request).map(reserved_key)) {
            None => Permission::Allowed(spec),
            Some(refusal) => Permission::Refused(refusal),
        }
    }

    fn objection(&self, spec: &Spec, request: &Request) -> Option<Refusal> {
        use command::Local::{Auth, Hello, Ping, Quit, Reset};
        let name = spec.name;
        if !self.is_authenticated
            && !matches!(spec.route, Route::Local(Auth | Hello | Quit | Reset))
        {
            return Some(NO_AUTH);
        }
        let text = if let Route::Unsupported(reason) = spec.route {
            format!("ERR '{name}' is not supported through the proxy: {reason}")
        } else if let Some(text) = users::objection(&self.settings, &self.user, spec)
            .or_else(|| users::trespass(&self.user, spec, request))
        {
            text
        } else if self.is_listening_only()
            && !matches!(
                spec.route,
                Route::Subscription(_) | Route::Local(Ping | Quit | Reset)
            )
        {
            format!(
                "ERR Can't execute '{name}': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / \
                 RESET are allowed in this context"
            )
        } else {
            return None;
        };
        Some(encode::error(text))
    }

    /// In RESP2 a subscriber could not tell a message from a reply.
    pub(super) fn is_listening_only(&self) -> bool {
        self.subscriber.is_some() && self.protocol() == Protocol::Resp2
    }
}

#[cold]
fn reserved_key(key: &[u8]) -> Refusal {
    encode::error(format!(
        "ERR this command could change {}, and keys that start with '{OWN_KEY_PREFIX}' are the \
         proxy's own; use another name",
        encode::quoted(key)
    ))
}

pub fn wrong_arity(name: &str) -> Refusal {
    encode::error(format!(
        "ERR wrong number of arguments for '{name}' command"
    ))
}

pub fn unknown_command(request: &Request) -> Refusal {
    let mut args = String::new();
    for arg in request.args(1) {
        let Some(room @ 1..) = QUOTED_BYTES.checked_sub(args.len()) else {
            break;
        };
        args += &encode::quoted(arg.get(..room).unwrap_or(arg));
        args.push(' ');
    }
    let name = encode::quoted(request.name());
    encode::error(format!(
        "ERR unknown command {name}, with args beginning with: {args}"
    ))
}

pub fn unknown_subcommand(command: &str, request: &Request) -> Refusal {
    let Some(word) = request.arg(1).map(encode::quoted) else {
        return wrong_arity(command);
    };
    let command = command.to_ascii_uppercase();
    encode::error(format!(
        "ERR unknown subcommand {word}. Try {command} HELP."
    ))
}
