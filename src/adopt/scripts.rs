//! The scripts that clients have sent, by SHA-1. All workers share them, since a client may load a
//! script on one connection and run it on another.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, PoisonError, RwLock};

use sha1::{Digest, Sha1};

const MAX_SCRIPT_BYTES: usize = 16 * 1024;
/// The oldest goes first, and its client gets NOSCRIPT, as after a server's restart.
const MAX_SCRIPTS: usize = 1024;

pub type Sha = [u8; 20];

#[derive(Debug)]
pub struct Script {
    pub sha: Sha,
    /// `None` if it is too long to be run here. It may well be meant for the shards.
    pub text: Option<Box<[u8]>>,
}

struct Cache {
    by_sha: BTreeMap<Sha, Arc<Script>>,
    by_age: VecDeque<Sha>,
}

static CACHE: RwLock<Cache> = RwLock::new(Cache {
    by_sha: BTreeMap::new(),
    by_age: VecDeque::new(),
});

pub fn load(text: &[u8]) -> Arc<Script> {
    let sha = Sha1::digest(text).into();
    if let Some(script) = by_sha(&sha) {
        return script;
    }
    let text = (text.len() <= MAX_SCRIPT_BYTES).then(|| text.into());
    let script = Arc::new(Script { sha, text });
    let mut cache = CACHE.write().unwrap_or_else(PoisonError::into_inner);
    if cache.by_sha.insert(sha, Arc::clone(&script)).is_none() {
        cache.by_age.push_back(sha);
    }
    if cache.by_age.len() > MAX_SCRIPTS
        && let Some(oldest) = cache.by_age.pop_front()
    {
        cache.by_sha.remove(&oldest);
    }
    script
}

pub fn find(sha_in_hex: &[u8]) -> Option<Arc<Script>> {
    let mut sha = Sha::default();
    hex::decode_to_slice(sha_in_hex, &mut sha).ok()?;
    by_sha(&sha)
}

pub fn flush() {
    let mut cache = CACHE.write().unwrap_or_else(PoisonError::into_inner);
    cache.by_sha.clear();
    cache.by_age.clear();
}

fn by_sha(sha: &Sha) -> Option<Arc<Script>> {
    let cache = CACHE.read().unwrap_or_else(PoisonError::into_inner);
    cache.by_sha.get(sha).cloned()
}
