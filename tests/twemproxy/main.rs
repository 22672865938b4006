//! Dropping in for twemproxy, with the real `nutcracker` as the judge.

mod ejection;
mod files;
mod multi_key;
mod placement;
mod settings;

use std::path::{Path, PathBuf};

use testbed::{Client, Proxy, Redis, Value, encode, pool, proxy};

/// Starts twemproxy on a whole file, in which `{listen}` stands for its address.
fn twemproxy(file: &str) -> Proxy {
    // Debian puts it outside an ordinary user's PATH.
    let debian = Path::new("/usr/sbin/nutcracker");
    let program = if debian.exists() {
        debian.into()
    } else {
        PathBuf::from("nutcracker")
    };
    Proxy::builder(program)
        .args(["-a", "127.0.0.1"])
        .config(file)
        .start()
}

/// A file of one pool with these settings.
fn file(settings: &str) -> String {
    pool("main", "{listen}", settings)
}

/// ASCII, UTF-8, binary, empty and oddly tagged keys, of every length up to several hash blocks.
fn keys() -> Vec<Vec<u8>> {
    let mut keys: Vec<Vec<u8>> = vec![Vec::new(), vec![0], vec![0xff; 5000]];
    for n in 0..50 {
        let tagged = [
            "{#}", "{}#", "a{}{#}", "{#", "}#{", "{{#}}", "x{#}y{z}", "P#:x", "a:#:b", "::#",
            "{é#}",
        ];
        keys.extend(tagged.map(|pattern| pattern.replace('#', &n.to_string()).into_bytes()));
    }
    let mut state = 1u32;
    let mut noise = || {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        (state >> 24) as u8
    };
    for n in 0..200 {
        keys.push(format!("user/{n}/{}", "x".repeat(n % 30)).into_bytes());
        keys.push(
            format!("{n}{}", ["é", "日本", "€x", "🔒"][n % 4].repeat(1 + n % 7)).into_bytes(),
        );
        keys.push((0..1 + n % 40).map(|_| noise()).collect());
    }
    keys.sort();
    keys.dedup();
    assert!(keys.len() > 1000);
    // Where C's `char` is unsigned, twemproxy disagrees with its own x86 build about other keys.
    keys.retain(|key| std::ffi::c_char::MIN != 0 || key.is_ascii());
    keys
}

/// Sends one request for each key, a batch at a time, and returns the replies.
fn for_each_key(
    client: &mut Client,
    keys: &[Vec<u8>],
    request: impl Fn(&[u8]) -> Vec<u8>,
) -> Vec<Value> {
    let mut replies = Vec::new();
    for batch in keys.chunks(200) {
        client.send_raw(
            batch
                .iter()
                .flat_map(|key| request(key))
                .collect::<Vec<u8>>(),
        );
        replies.extend(batch.iter().map(|_| client.read()));
    }
    replies
}

/// Empties `shards`, writes every key through `writer`, and reads each back through `reader`.
#[track_caller]
fn assert_same_placement(writer: &Proxy, reader: &Proxy, shards: &[Redis]) {
    for shard in shards {
        assert_eq!(shard.call("FLUSHALL"), "OK");
    }
    let keys = keys();
    let written = for_each_key(&mut writer.client(), &keys, |key| {
        encode(&[b"SET", key, key])
    });
    assert_eq!(written.iter().find(|reply| **reply != "OK"), None);
    let read = for_each_key(&mut reader.client(), &keys, |key| encode(&[b"GET", key]));
    for (key, value) in keys.iter().zip(read) {
        let file = || std::fs::read_to_string(reader.config_path()).unwrap();
        assert!(
            value == &key[..],
            "{}: {value:?}, from\n{}",
            key.escape_ascii(),
            file()
        );
    }
}

/// Starts both proxies on one file, and returns how many shards twemproxy put keys on.
#[track_caller]
fn compare(file: &str, shards: &[Redis]) -> usize {
    assert_same_placement(&twemproxy(file), &proxy!().config(file).start(), shards);
    shards
        .iter()
        .filter(|shard| shard.call("DBSIZE") != 0)
        .count()
}

/// For each shard, a key that `proxy` puts on it. The keys do not exist afterwards.
fn key_on_each<const N: usize>(proxy: &Proxy, shards: &[Redis]) -> [String; N] {
    let mut client = proxy.client();
    for n in 0..100 {
        assert_eq!(client.call(format!("SET {n}-key x")), "OK");
    }
    std::array::from_fn(|index| {
        let keys = shards[index].call("KEYS *");
        assert_eq!(shards[index].call("FLUSHALL"), "OK");
        keys.texts()
            .into_iter()
            .min()
            .expect("a key on each shard")
            .to_owned()
    })
}
