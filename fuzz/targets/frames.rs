//! Any bytes, read as requests and as replies, give the same frames however they are cut up.

#![no_main]

use bytes::BytesMut;
use redlock_proxy::resp::{self, Aggregate, Limits, ReplyScanner, Request, RequestScanner};

/// Small enough for the fuzzer to reach each limit.
const TIGHT: Limits = Limits {
    request_bytes: 200,
    arguments: 8,
    inline_bytes: 100,
};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let whole = input.len().max(1);
    for piece in [1, 7] {
        for limits in [Limits::NORMAL, TIGHT] {
            assert_eq!(
                requests(input, piece, &limits),
                requests(input, whole, &limits)
            );
        }
        assert_eq!(replies(input, piece), replies(input, whole));
    }
    for words in requests(input, whole, &Limits::NORMAL).frames {
        let encoded = Request::from_args(&words);
        assert_eq!(
            requests(encoded.frame(), whole, &Limits::NORMAL).frames,
            [words]
        );
    }
    for reply in replies(input, whole).frames {
        drop(resp::decode(reply));
        for member in Aggregate::open(reply).into_iter().flatten() {
            assert_eq!(replies(member, whole).frames, [member]);
        }
    }
});

#[derive(Debug, PartialEq)]
struct Outcome<T> {
    frames: Vec<T>,
    refused: bool,
}

fn requests(input: &[u8], piece: usize, limits: &Limits) -> Outcome<Vec<Vec<u8>>> {
    let (mut scanner, mut buffer) = (RequestScanner::default(), BytesMut::new());
    let mut frames = Vec::new();
    let refused = input.chunks(piece).any(|bytes| {
        buffer.extend_from_slice(bytes);
        loop {
            match scanner.next(&mut buffer, limits) {
                Ok(Some(request)) => frames.push(request.args(0).map(<[u8]>::to_vec).collect()),
                rest => return rest.is_err(),
            }
        }
    });
    Outcome { frames, refused }
}

fn replies(input: &[u8], piece: usize) -> Outcome<&[u8]> {
    let (mut scanner, mut start, mut end) = (ReplyScanner::default(), 0, 0);
    let mut frames = Vec::new();
    let refused = input.chunks(piece).any(|bytes| {
        end += bytes.len();
        loop {
            match scanner.scan(&input[start..end]) {
                Ok(Some(length)) => {
                    frames.push(&input[start..start + length]);
                    start += length;
                }
                rest => return rest.is_err(),
            }
        }
    });
    Outcome { frames, refused }
}
