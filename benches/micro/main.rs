//! Micro-benchmarks of the pure code on the hot path: `benches/run micro [FILTER]`.

use bytes::BytesMut;
use divan::counter::{BytesCount, ItemsCount};
use divan::{Bencher, black_box};
use redlock_proxy::lock::internals::{Answer, Token, tally};
use redlock_proxy::placement::{Hash, Member, Placement, Scheme};
use redlock_proxy::resp::{Limits, ReplyScanner, RequestScanner};
use testbed::encode;

const KEY: &str = "key:000000012345";

fn main() {
    divan::main();
}

fn scan_requests(bencher: Bencher, request: &[u8], count: usize) {
    let pipeline = request.repeat(count);
    bencher
        .counter(ItemsCount::new(count))
        .with_inputs(|| BytesMut::from(&pipeline[..]))
        .bench_refs(|input| {
            let mut scanner = RequestScanner::default();
            for _ in 0..count {
                let request = scanner.next(input, &Limits::NORMAL);
                assert!(matches!(black_box(request), Ok(Some(_))));
            }
        });
}

#[divan::bench(args = [1, 16, 256])]
fn requests_in_a_pipeline(bencher: Bencher, count: usize) {
    scan_requests(bencher, &encode(&["SET", KEY, "xxx"]), count);
}

#[divan::bench(args = [10, 100, 1000])]
fn request_with_keys(bencher: Bencher, keys: usize) {
    let arguments = [vec!["MGET"], vec![KEY; keys]].concat();
    scan_requests(bencher, &encode(&arguments), 1);
}

#[divan::bench(args = [1, 100, 10_000])]
fn reply_with_items(bencher: Bencher, items: usize) {
    let reply = encode(&vec!["0123456789"; items]);
    bencher.counter(BytesCount::of_slice(&reply)).bench(|| {
        let length = ReplyScanner::default().scan(black_box(&reply));
        assert!(matches!(length, Ok(Some(length)) if length == reply.len()));
    });
}

#[divan::bench(args = Hash::ALL)]
fn placement_by_hash(bencher: Bencher, hash: Hash) {
    let scheme = Scheme {
        hash,
        ..Scheme::default()
    };
    locate_keys(bencher, scheme, 2);
}

#[divan::bench(args = [2, 16, 128])]
fn placement_among_shards(bencher: Bencher, shards: usize) {
    locate_keys(bencher, Scheme::default(), shards);
}

fn locate_keys(bencher: Bencher, scheme: Scheme, shards: usize) {
    let names: Vec<String> = (0..shards).map(|n| format!("shard-{n}")).collect();
    let members = names.iter().enumerate().map(|(index, name)| Member {
        index,
        name,
        weight: 1,
    });
    let placement = Placement::new(scheme, members);
    bencher
        .with_inputs(|| format!("key:{:012}", rand::random_range(0..100_000)))
        .bench_refs(|key| placement.locate(key.as_bytes()));
}

/// A quorum of five masters has agreed, and the others have not answered.
fn bare_quorum() -> [Answer; 5] {
    use Answer::{Done, Pending};
    [Done, Pending, Done, Pending, Done]
}

#[divan::bench]
fn tally_won(bencher: Bencher) {
    let answers = bare_quorum();
    bencher.bench_local(|| tally::acquire(black_box(&answers)));
}

#[divan::bench]
fn tally_split(bencher: Bencher) {
    let answers = [1, 1, 2, 2, 3].map(|holder| Answer::Held {
        holder,
        ttl: None,
        is_foreign: false,
    });
    bencher.bench_local(|| tally::acquire(black_box(&answers)));
}

#[divan::bench]
fn tally_released(bencher: Bencher) {
    let answers = bare_quorum();
    bencher.bench_local(|| tally::release(black_box(&answers)));
}

#[divan::bench]
fn token_to_text_and_back() -> Option<Token> {
    let token = Token::new(black_box(1 << 50), false, black_box([7; 12]));
    Token::parse(&black_box(token.text()))
}
