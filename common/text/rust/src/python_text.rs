//! Values as Python's `str` writes them, which is how Jinja prints.

use minijinja::Error;
use minijinja::value::{Value, ValueKind};

use crate::limits;

pub fn str(value: &Value) -> Result<String, Error> {
    limits::check_value(value)?;
    Ok(match value.kind() {
        ValueKind::Seq | ValueKind::Map | ValueKind::Number => repr(value),
        _ => value.to_string(),
    })
}

/// Python switches to an exponent, of two digits or more, at other sizes than Rust does.
pub fn float(number: f64) -> String {
    let scientific = format!("{number:e}");
    let parts = scientific.split_once('e');
    match parts.and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
        Some((digits, exponent)) if !(-4..16).contains(&exponent) => {
            format!("{digits}e{exponent:+03}")
        }
        _ => format!("{number:?}"),
    }
}

fn repr(value: &Value) -> String {
    let joined = |write: &dyn Fn(Value) -> String| {
        let items: Vec<String> = value.try_iter().into_iter().flatten().map(write).collect();
        items.join(", ")
    };
    let member = |key: Value| {
        let item = value.get_item(&key).unwrap_or_default();
        format!("{}: {}", repr(&key), repr(&item))
    };
    match value.kind() {
        ValueKind::Seq => format!("[{}]", joined(&|item| repr(&item))),
        ValueKind::Map => format!("{{{}}}", joined(&member)),
        ValueKind::String => quoted(value.as_str().unwrap_or_default()),
        ValueKind::Number if !value.is_integer() => {
            f64::try_from(value.clone()).map_or_else(|_| value.to_string(), float)
        }
        _ => value.to_string(),
    }
}

fn quoted(text: &str) -> String {
    let quote = if text.contains('\'') && !text.contains('"') {
        '"'
    } else {
        '\''
    };
    let escape = |c: char| match c {
        '\n' | '\r' | '\t' | '\\' => c.escape_default().to_string(),
        _ if c == quote => format!("\\{c}"),
        _ if c.is_control() || c == '\u{a0}' => format!("\\x{:02x}", u32::from(c)),
        _ => c.to_string(),
    };
    let inner: String = text.chars().map(escape).collect();
    format!("{quote}{inner}{quote}")
}
