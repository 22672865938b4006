//! Replies, and ways to look at them.

use std::fmt;
use std::ops::Index;

/// A RESP2 or RESP3 reply.
///
/// It equals a string if it is a status or bulk string (never an error) with that text, an `i64`
/// if it is that integer, and an array if its items do. Accessors panic on the wrong kind.
#[derive(Clone, PartialEq)]
pub enum Value {
    /// Any of the three nulls.
    Nil,
    Status(String),
    Error(String),
    Int(i64),
    Bulk(Vec<u8>),
    Array(Vec<Value>),
    Map(Vec<(Value, Value)>),
    Set(Vec<Value>),
    Push(Vec<Value>),
    Bool(bool),
    Double(f64),
    BigNumber(String),
    /// Without its three-letter format.
    Verbatim(String),
}

/// The reply to a LOCK that won. Times are milliseconds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grant {
    pub token: String,
    pub validity: i64,
    pub fence: i64,
    pub waited: i64,
}

impl Value {
    pub fn is_nil(&self) -> bool {
        matches!(self, Self::Nil)
    }

    pub fn is_error(&self) -> bool {
        matches!(self, Self::Error(_))
    }

    /// Whether it is an error that starts with `prefix`.
    pub fn is_error_with(&self, prefix: &str) -> bool {
        matches!(self, Self::Error(text) if text.starts_with(prefix))
    }

    /// Asserts that it is an error that starts with `prefix` and mentions each of `parts`.
    #[track_caller]
    pub fn assert_error(&self, prefix: &str, parts: &[&str]) {
        assert!(
            self.is_error_with(prefix) && parts.iter().all(|part| self.contains(part)),
            "expected an error that starts with {prefix:?} and mentions {parts:?}, got {self:?}"
        );
    }

    /// Whether it is a string or an error with `part` in it.
    pub fn contains(&self, part: &str) -> bool {
        match self {
            Self::Error(text) => text.contains(part),
            _ => (self.as_bytes()).is_some_and(|b| String::from_utf8_lossy(b).contains(part)),
        }
    }

    #[track_caller]
    pub fn error(&self) -> &str {
        match self {
            Self::Error(text) => text,
            _ => panic!("expected an error, got {self:?}"),
        }
    }

    #[track_caller]
    pub fn int(&self) -> i64 {
        match self {
            Self::Int(number) => *number,
            _ => panic!("expected an integer, got {self:?}"),
        }
    }

    #[track_caller]
    pub fn bytes(&self) -> &[u8] {
        match self.as_bytes() {
            Some(bytes) => bytes,
            None => panic!("expected a string, got {self:?}"),
        }
    }

    #[track_caller]
    pub fn text(&self) -> &str {
        str::from_utf8(self.bytes()).expect("UTF-8 text")
    }

    /// The items of an array, a set or a push.
    #[track_caller]
    pub fn items(&self) -> &[Value] {
        match self.as_items() {
            Some(items) => items,
            None => panic!("expected an array, got {self:?}"),
        }
    }

    /// The items, as text.
    #[track_caller]
    pub fn texts(&self) -> Vec<&str> {
        self.items().iter().map(Value::text).collect()
    }

    /// The value of a field, in a map or in an array of alternating fields and values.
    #[track_caller]
    pub fn field(&self, name: &str) -> &Value {
        let found = match self {
            Self::Map(pairs) => pairs.iter().find(|pair| pair.0 == name).map(|pair| &pair.1),
            _ => (self.items().chunks_exact(2).find(|pair| pair[0] == name)).map(|pair| &pair[1]),
        };
        match found {
            Some(value) => value,
            None => panic!("expected a field {name:?} in {self:?}"),
        }
    }

    #[track_caller]
    pub fn grant(&self) -> Grant {
        match self.try_grant() {
            Some(grant) => grant,
            None => panic!("expected a granted lock, got {self:?}"),
        }
    }

    pub fn try_grant(&self) -> Option<Grant> {
        use Value::{Bulk, Int};
        match self.as_items()? {
            [Bulk(token), Int(validity), Int(fence), Int(waited)] => Some(Grant {
                token: String::from_utf8(token.clone()).ok()?,
                validity: *validity,
                fence: *fence,
                waited: *waited,
            }),
            _ => None,
        }
    }

    fn as_bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Status(text) | Self::Verbatim(text) => Some(text.as_bytes()),
            Self::Bulk(bytes) => Some(bytes),
            _ => None,
        }
    }

    fn as_items(&self) -> Option<&[Value]> {
        match self {
            Self::Array(items) | Self::Set(items) | Self::Push(items) => Some(items),
            _ => None,
        }
    }
}

impl Index<usize> for Value {
    type Output = Value;

    #[track_caller]
    fn index(&self, index: usize) -> &Value {
        &self.items()[index]
    }
}

impl PartialEq<&[u8]> for Value {
    fn eq(&self, other: &&[u8]) -> bool {
        self.as_bytes() == Some(other)
    }
}

impl PartialEq<str> for Value {
    fn eq(&self, other: &str) -> bool {
        *self == other.as_bytes()
    }
}

impl PartialEq<&str> for Value {
    fn eq(&self, other: &&str) -> bool {
        *self == other.as_bytes()
    }
}

impl PartialEq<String> for Value {
    fn eq(&self, other: &String) -> bool {
        *self == other.as_bytes()
    }
}

impl PartialEq<i64> for Value {
    fn eq(&self, other: &i64) -> bool {
        *self == Self::Int(*other)
    }
}

impl<T, const N: usize> PartialEq<[T; N]> for Value
where
    Value: PartialEq<T>,
{
    fn eq(&self, other: &[T; N]) -> bool {
        self.as_items().is_some_and(|items| items == other)
    }
}

impl fmt::Debug for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nil => write!(f, "(nil)"),
            Self::Status(text) => write!(f, "+{text}"),
            Self::Error(text) => write!(f, "(error) {text}"),
            Self::Int(number) => write!(f, "{number}"),
            Self::Bulk(bytes) => write!(f, "\"{}\"", bytes.escape_ascii()),
            Self::Array(items) => write!(f, "{items:?}"),
            Self::Map(pairs) => write!(f, "(map) {pairs:?}"),
            Self::Set(items) => write!(f, "(set) {items:?}"),
            Self::Push(items) => write!(f, "(push) {items:?}"),
            Self::Bool(truth) => write!(f, "{truth}"),
            Self::Double(number) => write!(f, "(double) {number}"),
            Self::BigNumber(digits) => write!(f, "(big number) {digits}"),
            Self::Verbatim(text) => write!(f, "(verbatim) {text:?}"),
        }
    }
}
