//! AUTH, HELLO, SELECT and RESET: who the client is, and how and where it speaks.

use std::rc::Rc;
use std::sync::{Arc, LazyLock};

use bytes::{Bytes, BytesMut};

use super::clients::{Replying, check_name};
use super::{Passing, Session, Step};
use crate::backend::Dialect;
use crate::config::{DEFAULT_USER, User};
use crate::resp::{self, Protocol, Request, encode, parse_integer};
use crate::shard::{Refusal, Stop};
use crate::users::{self, Narrowing};

/// How a client last became its user.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Login {
    Never,
    WithoutPassword,
    WithPassword,
}

/// The user of a client that has never logged in.
pub fn nobody() -> Arc<User> {
    static NOBODY: LazyLock<Arc<User>> = LazyLock::new(|| {
        Arc::new(User {
            has_data: false,
            locks: Some(Vec::new()),
            ..User::plain(DEFAULT_USER, Vec::new())
        })
    });
    Arc::clone(&NOBODY)
}

/// HELLO's options.
#[derive(Default)]
struct HelloOptions<'a> {
    protocol: Option<Protocol>,
    login: Option<(&'a [u8], &'a [u8])>,
    name: Option<&'a [u8]>,
}

impl Session {
    pub(super) fn user_name(&self) -> &str {
        &self.user.name
    }

    /// For AUTH and HELLO. A change of user waits for the earlier commands, so that they are limited
    /// and recorded as the user's who sent them.
    pub(super) fn log_in_by(
        &mut self,
        request: Request,
        command: fn(&mut Self, &Request) -> Result<Step, Refusal>,
    ) -> Result<Step, Refusal> {
        let name = match request.count() {
            _ if resp::is_word(request.name(), "hello") => {
                HelloOptions::parse(&request)?.login.map(|(name, _)| name)
            }
            2 => Some(DEFAULT_USER.as_bytes()),
            _ => request.arg(1),
        };
        if self.login == Login::Never || name.is_none_or(|it| it == self.user.name.as_bytes()) {
            return command(self, &request);
        }
        let request = request.detached();
        let log_in =
            move |session: &mut Self, ()| command(session, &request).unwrap_or_else(Step::Reply);
        Ok(Step::later(async {}, log_in).passed_by(Passing::Nothing))
    }

    pub(super) fn auth(&mut self, request: &Request) -> Result<Step, Refusal> {
        match *request.args(1).take(3).collect::<Vec<_>>() {
            [_] if users::anybody(&self.settings).is_some() => Err(encode::error(
                "ERR AUTH <password> called without any password configured for the default user. \
                 Are you sure your configuration is correct?",
            )),
            [password] => self.log_in(DEFAULT_USER.as_bytes(), password),
            [user, password] => self.log_in(user, password),
            _ => Err(encode::error("ERR syntax error")),
        }?;
        Ok(Step::Reply(encode::OK))
    }

    fn log_in(&mut self, name: &[u8], password: &[u8]) -> Result<(), Refusal> {
        let (metrics, peer) = (&self.pool.metrics, &self.listed().peer);
        let user =
            users::log_in(&self.settings, metrics, peer, (name, password)).ok_or_else(|| {
                encode::error("WRONGPASS invalid username-password pair or user is disabled.")
            })?;
        self.enter_as(user);
        Ok(())
    }

    /// In a pool that needs no login, it is logged in again at once.
    pub(super) fn log_out(&mut self) {
        self.is_authenticated = false;
        match users::anybody(&self.settings) {
            Some(user) => self.enter_as(user),
            None => self.set_user(Arc::clone(&self.user)),
        }
    }

    fn enter_as(&mut self, user: Arc<User>) {
        self.is_authenticated = true;
        self.login = match user.passwords.is_empty() {
            true => Login::WithoutPassword,
            false => Login::WithPassword,
        };
        self.set_user(user);
    }

    fn set_user(&mut self, user: Arc<User>) {
        self.is_unrestricted =
            self.is_authenticated && users::is_unrestricted(&self.settings, &user);
        user.name.clone_into(&mut self.listed().profile().user);
        self.user = user;
    }

    /// For new settings. A client stays logged in when its password goes, as in Redis.
    pub(super) fn follow_user(&mut self) -> Option<Narrowing> {
        let mut narrowing = Narrowing::default();
        if self.login != Login::Never {
            let user = users::successor(
                &self.settings,
                &self.user,
                self.login == Login::WithPassword,
            )?;
            narrowing = Narrowing::between(&self.user, &user);
            self.set_user(user);
        }
        if narrowing.of_commands {
            self.transaction.mark_failed();
        }
        if !self.is_authenticated {
            self.log_out();
        }
        Some(narrowing)
    }

    pub(super) fn hello(&mut self, request: &Request) -> Result<Step, Refusal> {
        let options = HelloOptions::parse(request)?;
        if let Some((user, password)) = options.login {
            self.log_in(user, password)?;
        }
        if !self.is_authenticated {
            return Err(encode::error(
                "NOAUTH HELLO must be called with the client already authenticated, otherwise the \
                 HELLO <proto> AUTH <user> <pass> option can be used to authenticate the client and \
                 select the RESP protocol version at the same time",
            ));
        }
        if let Some(name) = options.name {
            self.set_name(name);
        }
        let protocol = options.protocol.unwrap_or(self.protocol());
        let greet = move |session: &mut Self, ()| {
            session.set_dialect(Dialect {
                protocol,
                ..session.forwarder.dialect()
            });
            Step::Reply(session.hello_reply())
        };
        let shards = Rc::clone(self.forwarder.shards());
        Ok(if self.subscriber.is_some() {
            // No message in the new protocol may overtake this reply.
            Step::later(async {}, greet).passed_by(Passing::Nothing)
        } else if shards.keep_version_fresh() {
            greet(self, ())
        } else {
            Step::later(async move { shards.refresh_version().await }, greet).beside_locks()
        })
    }

    fn hello_reply(&self) -> Bytes {
        let text = |text: &str| encode::bulk_reply(text.as_bytes());
        let proto = if self.protocol() == Protocol::Resp3 {
            3
        } else {
            2
        };
        let fields = [
            ("server", text("redis")),
            ("version", text(&self.forwarder.shards().version())),
            ("proto", encode::integer_reply(proto)),
            ("id", encode::integer_reply(self.id() as i64)),
            ("mode", text("standalone")),
            ("role", text("master")),
            ("modules", Bytes::from_static(b"*0\r\n")),
        ];
        let mut out = BytesMut::new();
        encode::map_header(&mut out, fields.len(), self.protocol());
        for (field, value) in fields {
            encode::bulk(&mut out, field.as_bytes());
            out.extend_from_slice(&value);
        }
        out.freeze()
    }

    pub(super) fn select(&mut self, request: &Request) -> Result<Step, Refusal> {
        let db = self.database(request.arg(1).unwrap_or_default())?;
        let shards = Rc::clone(self.forwarder.shards());
        let enter = move |session: &mut Self, checked: Result<(), Stop>| match checked {
            Ok(()) => {
                session.enter_database(db);
                Step::Reply(encode::OK)
            }
            Err(stop) => Step::from(stop),
        };
        Ok(if shards.has_database(db) {
            enter(self, Ok(()))
        } else {
            Step::later(async move { shards.check_database(db).await }, enter)
        })
    }

    /// The database that SELECT's argument names, if the pool lets clients use it.
    pub(super) fn database(&self, number: &[u8]) -> Result<u32, Refusal> {
        let number = parse_integer(number).and_then(|number| i32::try_from(number).ok());
        let number =
            number.ok_or_else(|| encode::error("ERR value is not an integer or out of range"))?;
        let db =
            u32::try_from(number).map_err(|_| encode::error("ERR DB index is out of range"))?;
        match self.settings.data.db {
            Some(pinned) if pinned != db => Err(encode::error(format!(
                "ERR this pool is pinned to database {pinned} by its db or redis_db setting"
            ))),
            _ => Ok(db),
        }
    }

    pub(super) fn enter_database(&mut self, db: u32) {
        let db = self.settings.data.db.unwrap_or(db);
        self.set_dialect(Dialect {
            db,
            ..self.forwarder.dialect()
        });
    }

    /// Held locks stay held, and KEEPALIVE goes on: only the end of the connection stops that.
    pub(super) fn reset(&mut self) -> Step {
        self.transaction.clear();
        self.subscriber = None;
        self.set_tracking(None);
        self.replying = Replying::On;
        self.log_out();
        self.set_name(b"");
        self.set_dialect(Dialect {
            db: self.forwarder.shards().home_db(),
            protocol: Protocol::Resp2,
        });
        Step::Reply(Bytes::from_static(b"+RESET\r\n"))
    }
}

impl<'a> HelloOptions<'a> {
    fn parse(request: &'a Request) -> Result<Self, Refusal> {
        let mut args = request.args(1);
        let protocol = match args.next().map(parse_integer) {
            None => None,
            Some(Some(2)) => Some(Protocol::Resp2),
            Some(Some(3)) => Some(Protocol::Resp3),
            Some(Some(_)) => return Err(encode::error("NOPROTO unsupported protocol version")),
            Some(None) => {
                return Err(encode::error(
                    "ERR Protocol version is not an integer or out of range",
                ));
            }
        };
        let mut options = Self {
            protocol,
            ..Self::default()
        };
        while let Some(option) = args.next() {
            if resp::is_word(option, "auth") && args.len() >= 2 {
                options.login = args.next().zip(args.next());
            } else if resp::is_word(option, "setname") && args.len() >= 1 {
                options.name = args.next().map(check_name).transpose()?;
            } else {
                let option = encode::quoted(option);
                return Err(encode::error(format!(
                    "ERR Syntax error in HELLO option {option}"
                )));
            }
        }
        Ok(options)
    }
}
