//! YAML as a tree of text with line numbers.
//!
//! Every value stays as it was typed, as in twemproxy: `007` and `1.10` are fine passwords, and
//! `"400"` is a fine number. `serde_yaml` does the reading; its parser is a port of twemproxy's.

mod screen;
mod syntax;
mod tree;

use std::collections::{HashMap, HashSet};

use super::error::{ConfigError, Result, first_word};

#[derive(Debug)]
pub struct Document {
    pub root: Node,
    /// Top-level keys whose value is used elsewhere through an alias.
    pub templates: HashSet<String>,
}

#[derive(Debug)]
pub struct Node {
    /// In a map, the line of the key.
    pub line: usize,
    pub value: Value,
}

#[derive(Debug)]
pub enum Value {
    Null,
    Text(String),
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
}

/// The result has its aliases and `<<` merges resolved, and no repeated keys.
pub fn parse(text: &str) -> Result<Document> {
    let templates = screen::screen(text)?;
    let mut root = tree::deserialize(text).map_err(|error| syntax::explain(&error, text))?;
    resolve_merges(&mut root)?;
    Ok(Document { root, templates })
}

/// Recurses only as deep as `tree` allows.
fn resolve_merges(node: &mut Node) -> Result<()> {
    match &mut node.value {
        Value::Null | Value::Text(_) => Ok(()),
        Value::List(items) => items.iter_mut().try_for_each(resolve_merges),
        Value::Map(entries) => {
            refuse_repeats(entries)?;
            for (_, child) in entries.iter_mut() {
                resolve_merges(child)?;
            }
            match entries.iter().position(|(key, _)| key == "<<") {
                Some(position) => {
                    let (_, merged) = entries.remove(position);
                    merge(entries, merged)
                }
                None => Ok(()),
            }
        }
    }
}

fn refuse_repeats(entries: &[(String, Node)]) -> Result<()> {
    let mut lines = HashMap::new();
    for (key, node) in entries {
        if let Some(first) = lines.insert(key, node.line) {
            let message = format!("repeated (first on line {first}); remove or rename one of them");
            return Err(ConfigError::at(node.line, first_word(key), message));
        }
    }
    Ok(())
}

/// A map's own keys win, and then those of the earlier of several merged maps.
fn merge(entries: &mut Vec<(String, Node)>, merged: Node) -> Result<()> {
    let line = merged.line;
    let maps = match merged.value {
        Value::List(maps) => maps,
        _ => vec![merged],
    };
    let mut present: HashSet<String> = entries.iter().map(|(key, _)| key.clone()).collect();
    for map in maps {
        let Value::Map(more) = map.value else {
            let message = "only maps can be merged; write `<<: *name` or `<<: [*one, *other]`";
            return Err(ConfigError::at(line, "<<", message));
        };
        entries.extend(
            more.into_iter()
                .filter(|(key, _)| present.insert(key.clone())),
        );
    }
    Ok(())
}
