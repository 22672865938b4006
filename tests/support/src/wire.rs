//! RESP on the wire. It shares no code with the proxy, so that a bug cannot hide on both sides.

use std::io::{self, BufRead, ErrorKind, Read};
use std::str::FromStr;

use crate::Value;

/// A command as an array of bulk strings.
pub fn encode(args: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut frame = format!("*{}\r\n", args.len()).into_bytes();
    for arg in args.iter().map(AsRef::as_ref) {
        frame.extend_from_slice(format!("${}\r\n", arg.len()).as_bytes());
        frame.extend_from_slice(arg);
        frame.extend_from_slice(b"\r\n");
    }
    frame
}

/// Reads one reply, and keeps its exact bytes.
pub(crate) fn read_reply(input: &mut impl BufRead) -> io::Result<(Value, Vec<u8>)> {
    let raw = Vec::new();
    let mut parser = Parser { input, raw };
    Ok((parser.value()?, parser.raw))
}

struct Parser<'a, R> {
    input: &'a mut R,
    raw: Vec<u8>,
}

impl<R: BufRead> Parser<'_, R> {
    fn value(&mut self) -> io::Result<Value> {
        let line = self.line()?;
        Ok(match line.split_at_checked(1).unwrap_or_default() {
            ("_", "") | ("$" | "*", "-1") => Value::Nil,
            ("+", text) => Value::Status(text.to_owned()),
            ("-", text) => Value::Error(text.to_owned()),
            (":", number) => Value::Int(parse(number)?),
            ("$", length) => Value::Bulk(self.blob(length)?),
            ("*", count) => Value::Array(self.items(count)?),
            ("%", count) => Value::Map(self.pairs(count)?),
            ("~", count) => Value::Set(self.items(count)?),
            (">", count) => Value::Push(self.items(count)?),
            ("#", truth @ ("t" | "f")) => Value::Bool(truth == "t"),
            (",", number) => Value::Double(parse(number)?),
            ("(", digits) => Value::BigNumber(digits.to_owned()),
            ("!", length) => Value::Error(lossy(&self.blob(length)?)),
            ("=", length) => Value::Verbatim(lossy(self.blob(length)?.get(4..).unwrap_or(&[]))),
            ("|", count) => {
                let _attributes = self.pairs(count)?;
                self.value()?
            }
            _ => return Err(malformed(&line)),
        })
    }

    fn line(&mut self) -> io::Result<String> {
        let start = self.raw.len();
        self.input.read_until(b'\n', &mut self.raw)?;
        if !self.raw[start..].ends_with(b"\n") {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        self.before_crlf(start).map(lossy)
    }

    fn blob(&mut self, length: &str) -> io::Result<Vec<u8>> {
        let start = self.raw.len();
        let wanted = parse::<u64>(length)? + 2;
        if (self.input.take(wanted).read_to_end(&mut self.raw)? as u64) < wanted {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        self.before_crlf(start).map(<[u8]>::to_vec)
    }

    fn before_crlf(&self, start: usize) -> io::Result<&[u8]> {
        let bytes = &self.raw[start..];
        (bytes.strip_suffix(b"\r\n")).ok_or_else(|| malformed(&lossy(bytes)))
    }

    fn items(&mut self, count: &str) -> io::Result<Vec<Value>> {
        (0..parse::<u64>(count)?).map(|_| self.value()).collect()
    }

    fn pairs(&mut self, count: &str) -> io::Result<Vec<(Value, Value)>> {
        (0..parse::<u64>(count)?)
            .map(|_| Ok((self.value()?, self.value()?)))
            .collect()
    }
}

fn parse<T: FromStr>(text: &str) -> io::Result<T> {
    text.parse().map_err(|_| malformed(text))
}

fn lossy(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

fn malformed(text: &str) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, format!("not RESP: {text:?}"))
}
