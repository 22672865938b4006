//! The scanners against `redis-protocol`, on seeded random frames cut at random places.

use bytes::BytesMut;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use redis_protocol::resp3::types::OwnedFrame as Resp3;
use redis_protocol::{resp2, resp3};

use super::request_scanner::ProtocolError;
use super::*;

fn seeded() -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(22121),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

fn resp2_bytes(value: &Value) -> Vec<u8> {
    use resp2::types::Resp2Frame;
    let mut out = vec![0; value.encode_len(false)];
    resp2::encode::encode(&mut out, value, false).unwrap();
    out
}

fn resp3_bytes(frame: &Resp3) -> Vec<u8> {
    use resp3::types::Resp3Frame;
    let mut out = vec![0; frame.encode_len(false)];
    let length = resp3::encode::complete::encode(&mut out, frame, false).unwrap();
    out[..length].to_vec()
}

fn blob() -> impl Strategy<Value = Vec<u8>> {
    let framing = proptest::sample::select(b"\r\n$*01".to_vec());
    vec(prop_oneof![any::<u8>(), framing], 0..150)
}

fn resp2_value() -> impl Strategy<Value = Value> {
    let scalar = prop_oneof![
        Just(Value::Null),
        any::<i64>().prop_map(|number| Value::Integer(number / 2)),
        blob().prop_map(Value::BulkString),
        "[ -~]{0,20}".prop_map(Value::Error),
        "[ -~]{0,20}".prop_map(|text| Value::SimpleString(text.into_bytes())),
    ];
    scalar.prop_recursive(5, 60, 12, |inner| vec(inner, 0..12).prop_map(Value::Array))
}

#[rustfmt::skip]
fn resp3_frame() -> impl Strategy<Value = Resp3> {
    let number = |data| Resp3::Number { data, attributes: None };
    let scalar = prop_oneof![
        Just(Resp3::Null),
        (-999_i64..999).prop_map(number),
        (-1e9..1e9).prop_map(|data| Resp3::Double { data, attributes: None }),
        any::<bool>().prop_map(|data| Resp3::Boolean { data, attributes: None }),
        blob().prop_map(|data| Resp3::BlobString { data, attributes: None }),
        blob().prop_map(|data| Resp3::BlobError { data, attributes: None }),
        blob().prop_map(move |data| {
            let attributes = Some([(number(1), number(2))].into());
            Resp3::BlobString { data, attributes }
        }),
    ];
    scalar.prop_recursive(4, 40, 8, move |inner| prop_oneof![
        vec(inner.clone(), 0..8).prop_map(|data| Resp3::Array { data, attributes: None }),
        vec(inner, 0..8).prop_map(move |values| {
            let data = (0..).map(number).zip(values).collect();
            Resp3::Map { data, attributes: None }
        }),
    ])
}

fn replies(stream: &[u8], piece: usize) -> Result<Vec<Vec<u8>>, Malformed> {
    let (mut scanner, mut input) = (ReplyScanner::default(), BytesMut::new());
    let mut found = Vec::new();
    for bytes in stream.chunks(piece) {
        input.extend_from_slice(bytes);
        while let Some(length) = scanner.scan(&input)? {
            found.push(input.split_to(length).to_vec());
        }
    }
    Ok(found)
}

fn requests(stream: &[u8], piece: usize) -> Result<Vec<Vec<Vec<u8>>>, ProtocolError> {
    let (mut scanner, mut input) = (RequestScanner::default(), BytesMut::new());
    let mut found = Vec::new();
    for bytes in stream.chunks(piece) {
        input.extend_from_slice(bytes);
        while let Some(request) = scanner.next(&mut input, &Limits::NORMAL)? {
            let args: Vec<_> = request.args(0).map(<[u8]>::to_vec).collect();
            assert_eq!(request.frame(), &encode::command(&args));
            found.push(args);
        }
    }
    Ok(found)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn requests_survive_any_cut(commands in vec(vec(blob(), 1..14), 1..5), piece in 1..200_usize) {
        let stream: Vec<u8> = commands.iter().flat_map(|args| encode::command(args)).collect();
        prop_assert_eq!(requests(&stream, piece), Ok(commands));
    }

    #[test]
    fn resp2_replies_survive_any_cut(values in vec(resp2_value(), 1..5), piece in 1..200_usize) {
        let frames: Vec<_> = values.iter().map(resp2_bytes).collect();
        prop_assert_eq!(&replies(&frames.concat(), piece).unwrap(), &frames);
        for (frame, value) in frames.iter().zip(values) {
            if let Value::Array(members) = &value {
                let found: Vec<_> = Aggregate::open(frame).unwrap().collect();
                prop_assert_eq!(found, members.iter().map(resp2_bytes).collect::<Vec<_>>());
            }
            prop_assert_eq!(decode(frame), Ok(value));
        }
    }

    #[test]
    fn resp3_replies_survive_any_cut(frames in vec(resp3_frame(), 1..5), piece in 1..200_usize) {
        let frames: Vec<_> = frames.iter().map(resp3_bytes).collect();
        prop_assert_eq!(replies(&frames.concat(), piece), Ok(frames));
    }

    #[test]
    fn garbage_reads_the_same_however_it_is_cut(
        garbage in vec(proptest::sample::select(b"*$%|+-:\r\n\r\n0129 a\"'\\".to_vec()), 1..60),
        piece in 1..10_usize,
    ) {
        prop_assert_eq!(requests(&garbage, piece), requests(&garbage, garbage.len()));
        prop_assert_eq!(replies(&garbage, piece), replies(&garbage, garbage.len()));
        let _ = decode(&garbage);
    }
}

#[test]
fn inline_commands_follow_redis_quoting() {
    let line = b"\r\nSET  \"a b\\x41\\n\" 'it\\'s' k\"1\"\r\n*0\r\nPING\n";
    let set = [&b"SET"[..], b"a bA\n", b"it's", b"k1"].map(<[u8]>::to_vec);
    assert_eq!(
        requests(line, 3),
        Ok(vec![set.to_vec(), vec![b"PING".to_vec()]])
    );
}

#[test]
fn bad_requests_are_named() {
    use ProtocolError::*;
    let too_large = TooLarge(Limits::NORMAL.request_bytes);
    let cases: [(&[u8], ProtocolError); 11] = [
        (b"*x\r\n", BadCount),
        (b"*01\r\n", BadCount),
        (b"*99999999999999999999999", BadCount),
        (
            b"*2147483647\r\n",
            TooManyArguments(Limits::NORMAL.arguments),
        ),
        (b"*1\r\n$-1\r\n", BadLength),
        (b"*1\r\n$9223372036854775807\r\n", too_large),
        (b"*1\r\n*1\r\n", NotBulk(b'*')),
        (b"*1\r\n$1\r\nabc", Unterminated),
        (b"GET \"a\r\n", UnbalancedQuotes),
        (b"GET 'a'b\r\n", UnbalancedQuotes),
        (&[b'a'; 70_000], InlineTooLong),
    ];
    for (stream, error) in cases {
        assert_eq!(requests(stream, 7), Err(error));
    }
}

#[test]
fn a_deep_reply_is_framed_but_never_decoded() {
    let deep = [b"*1\r\n".repeat(1_000_000), b":1\r\n".to_vec()].concat();
    assert_eq!(ReplyScanner::default().scan(&deep), Ok(Some(deep.len())));
    assert_eq!(decode(&deep), Err(Malformed));
}

#[test]
fn a_users_text_cannot_break_out_of_an_error() {
    assert_eq!(encode::error("ERR a\r\n+OK"), "-ERR a  +OK\r\n");
    assert_eq!(encode::quoted(b"\xc3\xa9\r\n\xff"), r"'é\r\n\xff'");
}
