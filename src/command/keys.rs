//! Where in a request the keys are.
//!
//! Options are walked as Redis walks them, since a search for a keyword would be misled by a
//! consumer group called STREAMS or a password that reads KEYS.

use smallvec::SmallVec;

use crate::resp::{self, Request, parse_integer};

pub type KeyIndexes = SmallVec<[usize; 4]>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Keys {
    None,
    One(u8),
    /// The first key, the last (negative: from the end), and the step.
    Range(u8, i8, u8),
    /// Where the number of keys is, and the step between the keys that follow it.
    Counted(u8, u8),
    /// A destination, a number of keys, and the keys.
    StoreCounted,
    Streams,
    Sort,
    /// A key, and from this index on options with STORE or STOREDIST among them.
    Radius(u8),
    Migrate,
    /// As a shard's COMMAND described them.
    Described(&'static [KeySpec]),
}

/// Which of its keys a command may change.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Writes {
    NoKey,
    EveryKey,
    /// As SUNIONSTORE does.
    FirstKey,
    /// All but the first, as COPY does.
    LaterKeys,
}

/// One of Redis's key specifications.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct KeySpec {
    pub begin: Begin,
    pub extent: Extent,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Begin {
    At(usize),
    /// A negative `from` searches backwards from the end.
    After {
        keyword: Vec<u8>,
        from: i16,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Extent {
    /// With a negative `last`, keys take up one part in `share` of the remaining arguments.
    Range {
        last: i16,
        step: usize,
        share: usize,
    },
    Counted {
        count: usize,
        first: usize,
        step: usize,
    },
}

impl Keys {
    pub(super) fn find(self, request: &Request) -> KeyIndexes {
        let mut keys = KeyIndexes::new();
        match self {
            Self::None => {}
            Self::One(index) => keys.push(index.into()),
            Self::Range(first, last, step) => {
                let end = match usize::try_from(last) {
                    Ok(last) => last + 1,
                    Err(_) => (request.count() + 1).saturating_sub(last.unsigned_abs().into()),
                };
                keys.extend((first.into()..end).step_by(step.into()));
            }
            Self::Counted(at, step) => {
                keys.extend(counted(
                    request,
                    at.into(),
                    usize::from(at) + 1,
                    step.into(),
                ));
            }
            Self::StoreCounted => keys.extend([1].into_iter().chain(counted(request, 2, 3, 1))),
            Self::Streams => {
                let streams = stream_options(request).find(|at| is(request, *at, "streams"));
                let first = streams.map_or(request.count(), |at| at + 1);
                keys.extend(first..first + (request.count() - first) / 2);
            }
            Self::Sort => {
                let stores = sort_options(request).filter(|at| is(request, *at, "store"));
                keys.extend([1].into_iter().chain(stores.last().map(|at| at + 1)));
            }
            Self::Radius(from) => {
                let widths = &[("count", 1), ("store", 1), ("storedist", 1)];
                let stores = options(request, from.into(), widths)
                    .filter(|at| is(request, *at, "store") || is(request, *at, "storedist"));
                keys.extend([1].into_iter().chain(stores.last().map(|at| at + 1)));
            }
            Self::Migrate => {
                let mut options = options(request, 6, &[("auth", 1), ("auth2", 2)]);
                let list = options.find(|at| is(request, *at, "keys"));
                keys.extend(list.map_or(3..4, |at| at + 1..request.count()));
            }
            Self::Described(specs) => specs.iter().for_each(|spec| spec.find(request, &mut keys)),
        }
        keys.retain(|index| *index < request.count());
        keys
    }

    pub(super) fn find_patterns(self, request: &Request) -> KeyIndexes {
        if self != Self::Sort {
            return KeyIndexes::new();
        }
        sort_options(request)
            .filter(|at| is(request, *at, "by") || is(request, *at, "get"))
            .map(|at| at + 1)
            .filter(|at| request.arg(*at).is_some_and(|text| text.contains(&b'*')))
            .collect()
    }

    /// Stream reads block only when asked to.
    pub(super) fn may_block(self, request: &Request) -> bool {
        self != Self::Streams
            || stream_options(request)
                .take_while(|at| !is(request, *at, "streams"))
                .any(|at| is(request, at, "block"))
    }
}

impl KeySpec {
    fn find(&self, request: &Request, keys: &mut KeyIndexes) {
        let total = request.count();
        let Some(begin) = self.begin.find(request).filter(|begin| *begin < total) else {
            return;
        };
        match self.extent {
            Extent::Range { last, step, share } => {
                let length = match usize::try_from(last) {
                    Ok(last) => last + 1,
                    Err(_) => ((total - begin) / share.max(1) + 1)
                        .saturating_sub(last.unsigned_abs().into()),
                };
                keys.extend((begin..begin + length).step_by(step.max(1)));
            }
            Extent::Counted { count, first, step } => {
                keys.extend(counted(request, begin + count, begin + first, step.max(1)));
            }
        }
    }
}

impl Begin {
    fn find(&self, request: &Request) -> Option<usize> {
        let (keyword, from) = match self {
            Self::At(index) => return Some(*index),
            Self::After { keyword, from } => (keyword, *from),
        };
        let matches = |at: &usize| is(request, *at, keyword);
        let distance = usize::from(from.unsigned_abs());
        let found = if from < 0 {
            (1..=request.count().saturating_sub(distance)).rfind(matches)
        } else {
            (distance..request.count()).find(matches)
        };
        found.map(|at| at + 1)
    }
}

fn is(request: &Request, index: usize, word: impl AsRef<[u8]>) -> bool {
    let arg = request.arg(index);
    arg.is_some_and(|arg| resp::is_word(arg, word))
}

/// The keys from `first` on, as many as the argument `at` says.
fn counted(request: &Request, at: usize, first: usize, step: usize) -> impl Iterator<Item = usize> {
    let count = request.arg(at).and_then(parse_integer);
    let count = count.and_then(|count| usize::try_from(count).ok());
    let keys = (first..request.count()).step_by(step);
    let count = count.filter(|count| *count <= keys.len());
    keys.take(count.unwrap_or(0))
}

/// The indexes of the option words. `widths` says how many values follow each.
fn options(
    request: &Request,
    from: usize,
    widths: &'static [(&str, usize)],
) -> impl Iterator<Item = usize> {
    let next = move |at: &usize| {
        let known = widths.iter().find(|(word, _)| is(request, *at, word));
        Some(at + 1 + known.map_or(0, |(_, width)| *width))
    };
    std::iter::successors(Some(from), next).take_while(|at| *at < request.count())
}

fn stream_options(request: &Request) -> impl Iterator<Item = usize> {
    let widths = &[("group", 2), ("count", 1), ("block", 1), ("claim", 1)];
    options(request, 1, widths)
}

fn sort_options(request: &Request) -> impl Iterator<Item = usize> {
    let widths = &[("by", 1), ("get", 1), ("limit", 2), ("store", 1)];
    options(request, 2, widths)
}
