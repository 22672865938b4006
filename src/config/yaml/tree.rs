//! Deserialises the tree in two passes. `serde_yaml` says what kind a node is only by converting
//! it, which loses its spelling; so one pass learns the shape and the next asks for the text.

use std::cell::Cell;
use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use super::{Node, Value};

/// The deepest setting is five levels down; the rest is room for merges.
const MAX_DEPTH: usize = 32;
/// Far above any file that fits the size limit and uses aliases in earnest.
const MAX_EXPANDED_BYTES: usize = 8 << 20;
const BYTES_PER_NODE: usize = 32;

pub const TOO_DEEP: &str =
    "nested too deeply; look for stray brackets, or an alias inside its own anchor";
pub const TOO_BIG: &str = "aliases expand the file to more than 8 MiB; use fewer of them";

pub fn deserialize(text: &str) -> serde_yaml::Result<Node> {
    let outliner = Outliner {
        depth: 0,
        budget: &Cell::new(MAX_EXPANDED_BYTES),
    };
    let shape = &outliner.deserialize(serde_yaml::Deserializer::from_str(text))?;
    let lines = &Lines::of(text);
    let reader = Reader { shape, lines };
    match shape {
        // An empty file has no node to ask for.
        Shape::Null => Ok(reader.node(Value::Null)),
        _ => reader.deserialize(serde_yaml::Deserializer::from_str(text)),
    }
}

enum Shape {
    Null,
    Scalar,
    List(Vec<Shape>),
    /// The shapes of the values.
    Map(Vec<Shape>),
}

#[derive(Clone, Copy)]
struct Outliner<'a> {
    depth: usize,
    budget: &'a Cell<usize>,
}

impl Outliner<'_> {
    fn charge<E: Error>(self, text_bytes: usize) -> Result<(), E> {
        let left = self.budget.get().checked_sub(BYTES_PER_NODE + text_bytes);
        self.budget.set(left.ok_or_else(|| E::custom(TOO_BIG))?);
        Ok(())
    }

    fn descend<E: Error>(self) -> Result<Self, E> {
        self.charge(0)?;
        let depth = self.depth + 1;
        if depth > MAX_DEPTH {
            return Err(E::custom(TOO_DEEP));
        }
        Ok(Self { depth, ..self })
    }
}

impl<'de> DeserializeSeed<'de> for Outliner<'_> {
    type Value = Shape;

    fn deserialize<D: Deserializer<'de>>(self, node: D) -> Result<Shape, D::Error> {
        node.deserialize_any(self)
    }
}

macro_rules! visit_scalars {
    ($($method:ident($kind:ty)),*) => {$(
        fn $method<E: Error>(self, _: $kind) -> Result<Shape, E> {
            self.visit_str("")
        }
    )*};
}

impl<'de> Visitor<'de> for Outliner<'_> {
    type Value = Shape;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("text, a list or a map")
    }

    visit_scalars!(
        visit_bool(bool),
        visit_f64(f64),
        visit_i64(i64),
        visit_u64(u64)
    );
    visit_scalars!(visit_i128(i128), visit_u128(u128));

    fn visit_str<E: Error>(self, text: &str) -> Result<Shape, E> {
        self.charge(text.len()).map(|()| Shape::Scalar)
    }

    fn visit_unit<E: Error>(self) -> Result<Shape, E> {
        self.charge(0).map(|()| Shape::Null)
    }

    fn visit_none<E: Error>(self) -> Result<Shape, E> {
        self.visit_unit()
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Shape, A::Error> {
        let (inner, mut items) = (self.descend()?, Vec::new());
        while let Some(item) = list.next_element_seed(inner)? {
            items.push(item);
        }
        Ok(Shape::List(items))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Shape, A::Error> {
        let (inner, mut values) = (self.descend()?, Vec::new());
        while let Some((_, value)) = map.next_entry_seed(inner, inner)? {
            values.push(value);
        }
        Ok(Shape::Map(values))
    }
}

/// `serde_yaml` gives no positions, but it lends most scalars straight from the source.
struct Lines<'a> {
    source: &'a str,
    starts: Vec<usize>,
    /// Of the last scalar that was lent: the best guess for one that is not.
    latest: Cell<usize>,
}

impl<'a> Lines<'a> {
    fn of(source: &'a str) -> Self {
        Self {
            source,
            starts: source.match_indices('\n').map(|(at, _)| at + 1).collect(),
            latest: Cell::new(1),
        }
    }

    fn move_to(&self, lent: &str) {
        let offset = lent
            .as_ptr()
            .addr()
            .wrapping_sub(self.source.as_ptr().addr());
        if offset <= self.source.len() {
            self.latest
                .set(1 + self.starts.partition_point(|&start| start <= offset));
        }
    }
}

#[derive(Clone, Copy)]
struct Reader<'a> {
    shape: &'a Shape,
    lines: &'a Lines<'a>,
}

impl<'a> Reader<'a> {
    fn of(self, shape: &'a Shape) -> Self {
        Self { shape, ..self }
    }

    fn children(self) -> impl Iterator<Item = Self> {
        let shapes = match self.shape {
            Shape::List(shapes) | Shape::Map(shapes) => shapes.as_slice(),
            Shape::Null | Shape::Scalar => &[],
        };
        shapes.iter().map(move |shape| self.of(shape))
    }

    fn node(self, value: Value) -> Node {
        let line = self.lines.latest.get();
        Node { line, value }
    }
}

impl<'de> DeserializeSeed<'de> for Reader<'_> {
    type Value = Node;

    fn deserialize<D: Deserializer<'de>>(self, node: D) -> Result<Node, D::Error> {
        match self.shape {
            // A null is asked for as text too, to learn its line.
            Shape::Null | Shape::Scalar => node.deserialize_str(self),
            Shape::List(_) => node.deserialize_seq(self),
            Shape::Map(_) => node.deserialize_map(self),
        }
    }
}

impl<'de> Visitor<'de> for Reader<'_> {
    type Value = Node;

    /// Values were outlined first, so only a key can be of the wrong kind.
    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a name as the key")
    }

    fn visit_borrowed_str<E: Error>(self, text: &'de str) -> Result<Node, E> {
        self.lines.move_to(text);
        self.visit_str(text)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Node, E> {
        Ok(self.node(match self.shape {
            Shape::Null => Value::Null,
            _ => Value::Text(text.to_owned()),
        }))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Node, A::Error> {
        let mut items = Vec::new();
        for child in self.children() {
            items.extend(list.next_element_seed(child)?);
        }
        Ok(self.node(Value::List(items)))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Node, A::Error> {
        let mut entries = Vec::new();
        for child in self.children() {
            let entry = map.next_entry_seed(self.of(&Shape::Scalar), child)?;
            if let Some((key, Node { value, .. })) = entry
                && let Value::Text(name) = key.value
            {
                let line = key.line;
                entries.push((name, Node { line, value }));
            }
        }
        Ok(self.node(Value::Map(entries)))
    }
}
