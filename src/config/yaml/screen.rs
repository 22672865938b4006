//! A look at the tokens, for what `serde_yaml` would misread silently or take minutes over.

use std::collections::{HashMap, HashSet};

use yaml_rust2::scanner::{Scanner, Token, TokenType};

use super::super::error::{ConfigError, Result, first_word};
use super::tree::TOO_DEEP;

const MAX_VALUE_BYTES: usize = 8 << 10;

/// Returns the top-level keys whose value is used elsewhere through an alias.
pub fn screen(text: &str) -> Result<HashSet<String>> {
    // This scanner is stricter than twemproxy's, about tabs above all. So syntax is not its to judge.
    let mut scanner = Scanner::new(text.chars().map(|c| if c == '\t' { ' ' } else { c }));
    let mut screen = Screen::default();
    for Token(mark, token) in scanner.by_ref() {
        let verdict = screen.see(token, mark.line());
        verdict
            .map_err(|message| ConfigError::at(mark.line(), first_word(&screen.key), message))?;
    }
    match scanner.get_error() {
        None => screen.refuse_anchors_in_passwords()?,
        Some(error) if error.info().contains("recursion limit") => {
            return Err(ConfigError::at(error.marker().line(), "", TOO_DEEP));
        }
        Some(_) => {}
    }
    let used = screen.anchors.into_values().filter(|anchor| anchor.used);
    Ok(used.filter_map(|anchor| anchor.template).collect())
}

#[derive(Default)]
struct Screen {
    depth: usize,
    key_is_next: bool,
    /// The last key seen, and the last top-level one; empty before the first.
    key: String,
    top_key: String,
    anchors: HashMap<String, Anchor>,
}

struct Anchor {
    line: usize,
    key: String,
    template: Option<String>,
    used: bool,
}

impl Screen {
    fn see(&mut self, token: TokenType, line: usize) -> std::result::Result<(), &'static str> {
        use TokenType as T;
        let is_key = std::mem::replace(&mut self.key_is_next, token == T::Key);
        match token {
            T::BlockMappingStart | T::BlockSequenceStart => self.depth += 1,
            T::FlowMappingStart | T::FlowSequenceStart => self.depth += 1,
            T::BlockEnd | T::FlowMappingEnd | T::FlowSequenceEnd => {
                self.depth = self.depth.saturating_sub(1);
            }
            T::Scalar(_, text) if text.len() > MAX_VALUE_BYTES => {
                return Err("a value is longer than 8 KiB; look for a missing quote mark");
            }
            T::Scalar(_, text) if is_key => {
                if self.depth == 1 {
                    self.top_key.clone_from(&text);
                }
                self.key = text;
            }
            T::Tag(handle, name) if handle != "!!" || name != "str" => {
                return Err("YAML reads a leading `!` as a tag; put the value in quotes");
            }
            T::DocumentStart if !self.top_key.is_empty() => {
                self.key.clear();
                return Err("a second YAML document starts here; remove this `---`");
            }
            T::Anchor(name) => return self.define(name, line),
            T::Alias(name) => {
                self.anchors
                    .entry(name)
                    .and_modify(|anchor| anchor.used = true);
            }
            _ => {}
        }
        Ok(())
    }

    fn define(&mut self, name: String, line: usize) -> std::result::Result<(), &'static str> {
        let in_template = self.depth == 1 || self.top_key.starts_with("x-");
        let anchor = Anchor {
            line,
            key: self.key.clone(),
            template: in_template.then(|| self.top_key.clone()),
            used: false,
        };
        // After a redefinition, serde_yaml resolves aliases to the wrong nodes.
        match self.anchors.insert(name, anchor) {
            Some(_) => {
                Err("this anchor (`&name`) is already defined; rename it, or quote the value")
            }
            None => Ok(()),
        }
    }

    /// `redis_auth: &a b` is the password `b`, which nobody means unless `*a` follows.
    fn refuse_anchors_in_passwords(&self) -> Result<()> {
        let stray = |anchor: &&Anchor| {
            !anchor.used && matches!(anchor.key.as_str(), "redis_auth" | "password")
        };
        match self
            .anchors
            .values()
            .filter(stray)
            .min_by_key(|anchor| anchor.line)
        {
            Some(anchor) => {
                let message = "YAML reads a leading `&` as an anchor; put the password in quotes";
                Err(ConfigError::at(anchor.line, &anchor.key, message))
            }
            None => Ok(()),
        }
    }
}
