//! The `tojson` filter of transformers, which is Python's `json.dumps`. Jinja's own escapes HTML
//! and spaces its output differently, and either would change the tokens.

use minijinja::value::{Kwargs, Value};
use minijinja::{Error, ErrorKind};
use serde_json::Value as Json;

use crate::{limits, python_text};

struct Layout {
    indent: Option<usize>,
    comma: String,
    colon: String,
}

pub fn tojson(value: Value, options: Kwargs) -> Result<String, Error> {
    let invalid = |message: String| Error::new(ErrorKind::InvalidOperation, message);
    let indent: Option<usize> = options.get::<Option<u8>>("indent")?.map(usize::from);
    let (comma, colon) = match options.get::<Option<Value>>("separators")? {
        Some(pair) => (
            pair.get_item_by_index(0)?.to_string(),
            pair.get_item_by_index(1)?.to_string(),
        ),
        None if indent.is_some() => (",".into(), ": ".into()),
        None => (", ".into(), ": ".into()),
    };
    limits::check_value(&value)?;
    let mut json = serde_json::to_value(&value).map_err(|error| invalid(error.to_string()))?;
    if options.get::<Option<bool>>("sort_keys")? == Some(true) {
        json.sort_all_objects();
    }
    let ensure_ascii = options.get::<Option<bool>>("ensure_ascii")? == Some(true);
    options.assert_all_used()?;

    let layout = Layout {
        indent,
        comma,
        colon,
    };
    let text = layout.dump(&json, 0);
    Ok(if ensure_ascii { to_ascii(&text) } else { text })
}

impl Layout {
    fn dump(&self, json: &Json, depth: usize) -> String {
        let inner = |json| self.dump(json, depth + 1);
        let (open, items, close): (_, Vec<String>, _) = match json {
            Json::Array(items) if !items.is_empty() => {
                ('[', items.iter().map(inner).collect(), ']')
            }
            Json::Object(members) if !members.is_empty() => {
                let members = members.iter().map(|(key, value)| {
                    format!("{}{}{}", Json::from(key.as_str()), self.colon, inner(value))
                });
                ('{', members.collect(), '}')
            }
            Json::Number(number) if number.is_f64() => {
                return python_text::float(number.as_f64().unwrap_or_default());
            }
            _ => return json.to_string(),
        };
        let (before, after) = (self.new_line(depth + 1), self.new_line(depth));
        let items = items.join(&format!("{}{before}", self.comma));
        format!("{open}{before}{items}{after}{close}")
    }

    fn new_line(&self, depth: usize) -> String {
        let line = |indent: usize| format!("\n{}", " ".repeat(indent * depth));
        self.indent.map(line).unwrap_or_default()
    }
}

fn to_ascii(text: &str) -> String {
    let escape = |unit: u16| match u8::try_from(unit) {
        Ok(byte) if byte < 0x7f => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    text.encode_utf16().map(escape).collect()
}
