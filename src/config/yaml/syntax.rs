//! `serde_yaml`'s errors, reworded for the person who must mend the file.

use super::super::error::{ConfigError, first_word};
use super::tree::{TOO_BIG, TOO_DEEP};

pub fn explain(error: &serde_yaml::Error, text: &str) -> ConfigError {
    let report = error.to_string();
    let Some(number) = line_to_blame(error, &report, text) else {
        return ConfigError::new(message(&report, ""));
    };
    let line = text
        .lines()
        .nth(number.saturating_sub(1))
        .unwrap_or_default();
    let word = first_word(line.trim_start());
    let is_key = line.trim_start()[word.len()..].starts_with(':');
    ConfigError::at(
        number,
        if is_key { word } else { "" },
        message(&report, line),
    )
}

fn line_to_blame(error: &serde_yaml::Error, report: &str, text: &str) -> Option<usize> {
    let number_after = |words| {
        first_word(report.rsplit_once(words)?.1)
            .parse::<usize>()
            .ok()
    };
    // This looks right, and the parser stumbles only on a later line.
    let no_break_space = |line: &str| {
        line.split('#')
            .next()
            .is_some_and(|code| code.contains(":\u{a0}"))
    };
    if let Some(index) = text.lines().position(no_break_space) {
        return Some(index + 1);
    }
    // Something was never finished; the report ends with where it began.
    if report.contains("could not find expected ':'") || report.contains("a quoted scalar") {
        return number_after(" at line ");
    }
    // A bad character is reported by its offset alone.
    let offset = number_after(" at position ").or(Some(error.location()?.index()))?;
    Some(
        1 + text
            .bytes()
            .take(offset)
            .filter(|&byte| byte == b'\n')
            .count(),
    )
}

fn message(report: &str, line: &str) -> String {
    if report.contains(TOO_BIG) || report.contains("repetition limit") {
        return TOO_BIG.into();
    }
    if report.contains(TOO_DEEP) {
        return TOO_DEEP.into();
    }
    if report.contains("more than one document") {
        return "the file holds more than one YAML document; remove the second `---`".into();
    }
    // These reports quote keys and values, which may be passwords.
    let cause = if report.contains("invalid type") || report.contains("invalid value") {
        "a list, map or tag stands where text must"
    } else {
        report
            .split(" at line ")
            .next()
            .and_then(|start| start.split(" at position ").next())
            .unwrap_or(report)
    };
    format!("not valid YAML ({cause}); {}", mend(report, line))
}

fn mend(report: &str, line: &str) -> &'static str {
    let indent = &line[..line.len() - line.trim_start().len()];
    if indent.chars().any(|c| c != ' ') {
        "indent with plain spaces, not tabs or no-break spaces"
    } else if line.contains(":\u{a0}") {
        "the space after the colon is a no-break space: type a plain one"
    } else if line.starts_with("```") {
        "remove the Markdown fences"
    } else if line.contains("]:") {
        "put a bracketed IPv6 address in quotes, as in \"[::1]:6379\""
    } else if line.contains("{{") {
        "fill in the template's `{{ }}`, or put the value in quotes"
    } else if report.contains("unknown anchor") {
        "define the anchor (`&name`) before its alias, or quote a value that starts with `*`"
    } else if report.contains("control characters") {
        "remove the invisible character"
    } else if report.contains("a quoted scalar") {
        "close the quote mark, and use single quotes around a backslash"
    } else if report.contains("could not find expected ':'") {
        "write `key: value`, with a space after the colon"
    } else {
        "check the indentation here and on the line above, and quote a value that starts with a symbol or ends in `:`"
    }
}
