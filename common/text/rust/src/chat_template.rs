//! A Jinja environment set up as transformers sets up its own for chat templates.

use std::collections::BTreeMap;
use std::fmt::Write;

use minijinja::{Environment, Error, ErrorKind, Value};

use crate::python_json;

const NAME: &str = "chat_template";

/// Instructions for one rendering. Real templates take a few hundred for each message.
const FUEL: u64 = 5_000_000;

pub struct ChatTemplate(Environment<'static>);

impl ChatTemplate {
    pub fn new(source: &str, defaults: BTreeMap<String, Value>) -> Result<Self, Error> {
        let mut environment = Environment::new();
        environment.set_trim_blocks(true);
        environment.set_lstrip_blocks(true);
        environment.set_fuel(Some(FUEL));
        environment
            .set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_filter("tojson", python_json::tojson);
        environment.add_function("raise_exception", raise_exception);
        environment.add_function("strftime_now", strftime_now);
        for (name, value) in defaults {
            environment.add_global(name, value);
        }
        // Jinja reads every line ending of a template as "\n".
        environment.add_template_owned(NAME, source.replace("\r\n", "\n"))?;
        Ok(Self(environment))
    }

    pub fn render(&self, variables: &Value) -> Result<String, Error> {
        self.0.get_template(NAME)?.render(variables)
    }
}

fn raise_exception(message: String) -> Result<String, Error> {
    Err(Error::new(ErrorKind::InvalidOperation, message))
}

fn strftime_now(format: &str) -> Result<String, Error> {
    let mut text = String::new();
    match write!(text, "{}", chrono::Local::now().format(format)) {
        Ok(()) => Ok(text),
        Err(_) => raise_exception(format!("{format:?} is not a date format")),
    }
}
