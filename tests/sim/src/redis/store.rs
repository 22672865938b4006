//! Keys, and the commands on them. `tests/model.rs` holds this against a real server.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::Reply::{self, Array, Bulk, Error, Integer, Nil, Status};

type Text = Vec<u8>;

#[derive(Debug, Clone, Default)]
pub struct Store {
    /// Unix microseconds by this server's clock. It stands still during a script.
    pub clock_us: u64,
    /// Changes with every restart.
    pub run_id: String,
    pub entries: FxHashMap<Text, Entry>,
    /// Channels and messages, for the server to deliver.
    pub published: Vec<(Text, Text)>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Entry {
    value: Value,
    pub expires_ms: Option<u64>,
}

#[derive(Debug, Clone, PartialEq)]
enum Value {
    String(Text),
    Hash(BTreeMap<Text, Text>),
    Scores(BTreeMap<Text, i64>),
}

impl Entry {
    pub fn text(&self) -> Option<&[u8]> {
        match &self.value {
            Value::String(text) => Some(text),
            _ => None,
        }
    }
}

impl Store {
    pub fn live(&mut self, key: &[u8]) -> Option<&mut Entry> {
        let now = self.now_ms();
        if self
            .entries
            .get(key)?
            .expires_ms
            .is_some_and(|end| now > end)
        {
            self.entries.remove(key);
        }
        self.entries.get_mut(key)
    }

    /// The members of a sorted set from one text up to another. All have one score.
    pub fn between(
        &mut self,
        key: &[u8],
        from: &[u8],
        to: &[u8],
    ) -> Result<impl DoubleEndedIterator<Item = &Text>, &'static str> {
        let scores = self.scores(key)?.filter(|_| from <= to);
        let members = scores.map(|scores| scores.range(from.to_vec()..to.to_vec()));
        Ok(members.into_iter().flatten().map(|(member, _)| member))
    }

    pub fn call(&mut self, args: &[&[u8]]) -> Reply {
        let reply = self.run(args).unwrap_or_else(|text| Error(text.to_owned()));
        if matches!(args[0], b"HDEL" | b"ZREM" | b"ZREMRANGEBYSCORE" | b"ZADD") {
            let is_empty = |entry: &Entry| match &entry.value {
                Value::String(_) => false,
                Value::Hash(fields) => fields.is_empty(),
                Value::Scores(scores) => scores.is_empty(),
            };
            if self.entries.get(args[1]).is_some_and(is_empty) {
                self.entries.remove(args[1]);
            }
        }
        reply
    }

    fn run(&mut self, args: &[&[u8]]) -> Result<Reply, &'static str> {
        let now = self.now_ms();
        Ok(match args {
            [b"GET", key] => match self.live(key) {
                Some(entry) => Bulk(entry.text().ok_or(WRONG_TYPE)?.to_vec()),
                None => Nil,
            },
            [b"MGET", keys @ ..] => {
                let get = |key: &&[u8]| bulk(self.live(key).and_then(|entry| entry.text()));
                Array(keys.iter().map(get).collect())
            }
            [b"SET", key, value, options @ ..] => self.set(key, value, options)?,
            [b"DEL", keys @ ..] => count(keys, |key| {
                self.live(key).is_some() && self.entries.remove(key).is_some()
            }),
            [b"EXISTS", keys @ ..] => count(keys, |key| self.live(key).is_some()),
            [b"PTTL", key] => Integer(match self.live(key) {
                Some(entry) => entry.expires_ms.map_or(-1, |end| (end - now) as i64),
                None => -2,
            }),
            [b"PEXPIRE", key, ttl] => match (number(ttl)?, self.live(key)) {
                (_, None) => Integer(0),
                (..=0, _) => self.run(&[b"DEL", key])?,
                (ttl, Some(entry)) => {
                    entry.expires_ms = Some(now + ttl as u64);
                    Integer(1)
                }
            },
            [b"HGET", key, field] => bulk(self.hash(key)?.and_then(|hash| hash.get(*field))),
            [b"HMGET", key, fields @ ..] => {
                let hash = self.hash(key)?.map(|hash| &*hash);
                let get = |field: &&[u8]| bulk(hash.and_then(|hash| hash.get(*field)));
                Array(fields.iter().map(get).collect())
            }
            [b"HSET", key, pairs @ ..] => {
                self.create(key, Value::Hash(BTreeMap::new()));
                let hash = self.hash(key)?.ok_or(WRONG_TYPE)?;
                let insert = |pair: &[&[u8]]| hash.insert(pair[0].to_vec(), pair[1].to_vec());
                Integer(pairs.chunks(2).map(insert).filter(Option::is_none).count() as i64)
            }
            [b"HDEL", key, fields @ ..] => match self.hash(key)? {
                Some(hash) => count(fields, |field| hash.remove(field).is_some()),
                None => Integer(0),
            },
            [b"ZADD", key, option @ (b"CH" | b"GT"), score, member] => {
                let score = number(score)?;
                self.create(key, Value::Scores(BTreeMap::new()));
                let scores = self.scores(key)?.ok_or(WRONG_TYPE)?;
                let old = scores.get(*member).copied();
                let (new, counts) = match *option {
                    b"CH" => (score, old != Some(score)),
                    _ => (old.map_or(score, |old| old.max(score)), old.is_none()),
                };
                scores.insert(member.to_vec(), new);
                Integer(counts.into())
            }
            [b"ZADD", key, pairs @ ..] => {
                self.create(key, Value::Scores(BTreeMap::new()));
                let (scores, mut added) = (self.scores(key)?.ok_or(WRONG_TYPE)?, 0);
                for pair in pairs.chunks(2) {
                    added += i64::from(scores.insert(pair[1].to_vec(), number(pair[0])?).is_none());
                }
                Integer(added)
            }
            [b"ZREM", key, members @ ..] => match self.scores(key)? {
                Some(scores) => count(members, |member| scores.remove(member).is_some()),
                None => Integer(0),
            },
            [
                b"ZRANGE",
                key,
                [b'[', from @ ..],
                [b'(', to @ ..],
                b"BYLEX",
                b"LIMIT",
                b"0",
                limit,
            ] => {
                let limit = usize::try_from(number(limit)?).unwrap_or(usize::MAX);
                Array(
                    self.between(key, from, to)?
                        .take(limit)
                        .cloned()
                        .map(Bulk)
                        .collect(),
                )
            }
            [
                b"ZRANGE",
                key,
                [b'(', to @ ..],
                [b'[', from @ ..],
                b"BYLEX",
                b"REV",
                b"LIMIT",
                b"0",
                limit,
            ] => {
                let limit = usize::try_from(number(limit)?).unwrap_or(usize::MAX);
                Array(
                    self.between(key, from, to)?
                        .rev()
                        .take(limit)
                        .cloned()
                        .map(Bulk)
                        .collect(),
                )
            }
            [b"ZRANGEBYSCORE", key, b"-inf", most] => {
                let (most, members) = (number(most)?, self.by_score(key)?.into_iter());
                Array(
                    members
                        .filter(|it| it.0 <= most)
                        .map(|it| Bulk(it.1))
                        .collect(),
                )
            }
            [b"ZRANGE", key, b"0", last] => {
                let length = usize::try_from(number(last)?).map_or(usize::MAX, |last| last + 1);
                let members = self.by_score(key)?.into_iter().take(length);
                Array(members.map(|(_, member)| Bulk(member)).collect())
            }
            [b"ZRANGEBYSCORE", key, least, b"+inf", b"WITHSCORES"] => {
                let (least, mut members) = (number(least)?, self.by_score(key)?);
                members.retain(|(score, _)| *score >= least);
                let pair = |(score, member): (i64, Text)| [Bulk(member), digits(score)];
                Array(members.into_iter().flat_map(pair).collect())
            }
            [b"ZREMRANGEBYSCORE", key, b"-inf", most] => {
                let most = number(most)?;
                Integer(self.scores(key)?.map_or(0, |scores| {
                    scores.extract_if(.., |_, score| *score <= most).count() as i64
                }))
            }
            [b"SCAN", cursor, b"MATCH", [start @ .., b'*'], b"COUNT", _] => {
                self.scan(number(cursor)?, start)
            }
            [b"PUBLISH", channel, message] => {
                self.published.push((channel.to_vec(), message.to_vec()));
                Integer(0)
            }
            [b"TIME"] => Array(vec![
                digits(self.clock_us / 1_000_000),
                digits(self.clock_us % 1_000_000),
            ]),
            [b"INFO", section] => Bulk(self.info(section).into_bytes()),
            _ => panic!("the model lacks {}", args.join(&b' ').escape_ascii()),
        })
    }

    fn set(&mut self, key: &[u8], value: &[u8], options: &[&[u8]]) -> Result<Reply, &'static str> {
        let has = |word: &[u8]| options.iter().position(|option| *option == word);
        let ttl = has(b"PX").map(|at| number(options[at + 1])).transpose()?;
        if ttl.is_some_and(|ttl| ttl <= 0) {
            return Err("ERR invalid expire time in 'set' command");
        }
        let old = has(b"GET").map(|_| self.run(&[b"GET", key])).transpose()?;
        if has(b"NX").is_some() && self.live(key).is_some() {
            return Ok(old.unwrap_or(Nil));
        }
        let end = has(b"PXAT").map(|at| number(options[at + 1])).transpose()?;
        let end = end.or(ttl.map(|ttl| self.now_ms() as i64 + ttl));
        let entry = Entry {
            value: Value::String(value.to_vec()),
            expires_ms: end.map(|end| end as u64),
        };
        self.entries.insert(key.to_vec(), entry);
        Ok(old.unwrap_or_else(|| Status("OK".to_owned())))
    }

    /// In two pages, so that keys come and go during a scan.
    fn scan(&mut self, cursor: i64, start: &[u8]) -> Reply {
        let is_on_page = |key: &&Text| key.starts_with(start) && key.len() as i64 % 2 == cursor;
        let mut keys: Vec<_> = self.entries.keys().filter(is_on_page).cloned().collect();
        keys.retain(|key| self.live(key).is_some());
        keys.sort();
        let has_more = |key: &Text| cursor == 0 && key.starts_with(start) && key.len() % 2 == 1;
        let next = u8::from(self.entries.keys().any(has_more));
        Array(vec![
            digits(next),
            Array(keys.into_iter().map(Bulk).collect()),
        ])
    }

    fn info(&self, section: &[u8]) -> String {
        let id = &self.run_id;
        match section {
            b"server" => format!("# Server\r\nrun_id:{id}\r\n"),
            b"replication" => format!(
                "# Replication\r\nrole:master\r\nmaster_replid:{id}\r\nmaster_replid2:0\r\n"
            ),
            b"memory" => "# Memory\r\nmaxmemory:0\r\nmaxmemory_policy:noeviction\r\n".to_owned(),
            b"commandstats" => "# Commandstats\r\n".to_owned(),
            _ => "# Cluster\r\ncluster_enabled:0\r\n".to_owned(),
        }
    }

    fn create(&mut self, key: &[u8], value: Value) {
        if self.live(key).is_none() {
            let expires_ms = None;
            self.entries
                .insert(key.to_vec(), Entry { value, expires_ms });
        }
    }

    fn hash(&mut self, key: &[u8]) -> Result<Option<&mut BTreeMap<Text, Text>>, &'static str> {
        match self.live(key).map(|entry| &mut entry.value) {
            Some(Value::Hash(fields)) => Ok(Some(fields)),
            Some(_) => Err(WRONG_TYPE),
            None => Ok(None),
        }
    }

    fn scores(&mut self, key: &[u8]) -> Result<Option<&mut BTreeMap<Text, i64>>, &'static str> {
        match self.live(key).map(|entry| &mut entry.value) {
            Some(Value::Scores(scores)) => Ok(Some(scores)),
            Some(_) => Err(WRONG_TYPE),
            None => Ok(None),
        }
    }

    fn by_score(&mut self, key: &[u8]) -> Result<Vec<(i64, Text)>, &'static str> {
        let scores = self.scores(key)?.into_iter().flatten();
        let mut members: Vec<_> = scores
            .map(|(member, score)| (*score, member.clone()))
            .collect();
        members.sort();
        Ok(members)
    }

    fn now_ms(&self) -> u64 {
        self.clock_us / 1000
    }
}

const WRONG_TYPE: &str = "WRONGTYPE Operation against a key holding the wrong kind of value";

fn number(text: &[u8]) -> Result<i64, &'static str> {
    redlock_proxy::resp::parse_integer(text).ok_or("ERR value is not an integer or out of range")
}

fn digits(number: impl ToString) -> Reply {
    Bulk(number.to_string().into_bytes())
}

fn bulk(text: Option<impl AsRef<[u8]>>) -> Reply {
    text.map_or(Nil, |text| Bulk(text.as_ref().to_vec()))
}

fn count(keys: &[&[u8]], mut test: impl FnMut(&[u8]) -> bool) -> Reply {
    Integer(keys.iter().filter(|key| test(key)).count() as i64)
}
