//! The numbers that head frames.

/// `-9223372036854775808` is the longest.
const MAX_INTEGER_BYTES: usize = 20;

/// Reads a whole number as Redis does: no `+`, no spaces, no leading zeros.
///
/// Being as strict as Redis matters: a shard that met a length it could not read would close a
/// connection that many clients share.
pub fn parse_integer(text: &[u8]) -> Option<i64> {
    let (sign, digits) = match text {
        b"0" => return Some(0),
        [b'-', digits @ ..] => (-1, digits),
        digits => (1, digits),
    };
    if !matches!(digits.first(), Some(b'1'..=b'9')) {
        return None;
    }
    digits.iter().try_fold(0_i64, |sum, byte| {
        let digit = byte.is_ascii_digit().then(|| i64::from(byte - b'0'))?;
        sum.checked_mul(10)?.checked_add(sign * digit)
    })
}

pub(super) enum Header {
    /// The number, and the length of its line with the type byte and the CRLF.
    Complete(i64, usize),
    Partial,
    Invalid,
}

/// Reads a line such as `$12\r\n`, whatever its first byte is.
#[inline]
pub(super) fn header(line: &[u8]) -> Header {
    // Nearly every length has one or two digits.
    match *line {
        [_, ones @ b'0'..=b'9', b'\r', b'\n', ..] => Header::Complete(i64::from(ones - b'0'), 4),
        [_, tens @ b'1'..=b'9', ones @ b'0'..=b'9', b'\r', b'\n', ..] => {
            Header::Complete(i64::from((tens - b'0') * 10 + (ones - b'0')), 5)
        }
        _ => long_header(line),
    }
}

fn long_header(line: &[u8]) -> Header {
    let text = line.get(1..).unwrap_or_default();
    let in_number = |byte: &&u8| byte.is_ascii_digit() || **byte == b'-';
    let digits = text.iter().take(MAX_INTEGER_BYTES).take_while(in_number);
    match text.split_at(digits.count()) {
        (_, b"" | b"\r") => Header::Partial,
        (number, [b'\r', b'\n', ..]) => match parse_integer(number) {
            Some(value) => Header::Complete(value, number.len() + 3),
            None => Header::Invalid,
        },
        _ => Header::Invalid,
    }
}
