//! A Jinja environment set up as transformers sets up its own for chat templates.

use std::collections::BTreeMap;
use std::error::Error as _;
use std::fmt::Write;

use minijinja::value::{Value, ValueKind};
use minijinja::{Environment, Error, ErrorKind};

use crate::limits::{self, refusal};
use crate::{python_json, python_text};

const NAME: &str = "chat_template";

pub struct ChatTemplate(Environment<'static>);

impl ChatTemplate {
    pub fn new(source: &str, defaults: BTreeMap<String, Value>) -> Result<Self, Error> {
        limits::check_source(source)?;
        let _budget = limits::MemoryBudget::start(); // compiling works out constant expressions
        let mut environment = Environment::new();
        environment.set_trim_blocks(true);
        environment.set_lstrip_blocks(true);
        environment.set_fuel(Some(limits::FUEL));
        environment
            .set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.set_formatter(|out, _, value| match value.as_str() {
            Some(text) => Ok(out.write_str(text)?),
            None => Ok(out.write_str(&python_text::str(value)?)?),
        });
        environment.add_filter("string", python_text::str);
        environment.add_filter("tojson", python_json::tojson);
        environment.add_test("iterable", is_collection);
        environment.add_test("sequence", is_collection);
        environment.add_function("raise_exception", raise_exception);
        environment.add_function("strftime_now", strftime_now);
        for (name, value) in defaults {
            environment.add_global(name, value);
        }
        // Jinja reads every line ending of a template as "\n".
        environment.add_template_owned(NAME, source.replace("\r\n", "\n"))?;
        Ok(Self(environment))
    }

    pub fn render(&self, variables: &Value) -> Result<Vec<u8>, Error> {
        let _budget = limits::MemoryBudget::start();
        let mut output = limits::Output::default();
        let template = self.0.get_template(NAME)?;
        match template.render_captured_to(variables, &mut output) {
            Ok(_) => Ok(output.0),
            Err(error) => match (error.kind(), error.source()) {
                (ErrorKind::WriteFailure, Some(cause)) => Err(refusal(&cause.to_string())),
                _ => Err(error),
            },
        }
    }
}

/// In Python, text and mappings are sequences too, and none is not iterable.
fn is_collection(value: &Value) -> bool {
    value.kind() != ValueKind::None && value.try_iter().is_ok()
}

fn raise_exception(message: String) -> Result<String, Error> {
    Err(refusal(&message))
}

fn strftime_now(format: &str) -> Result<String, Error> {
    let mut text = String::new();
    match write!(text, "{}", chrono::Local::now().format(format)) {
        Ok(()) => Ok(text),
        Err(_) => Err(refusal(&format!("{format:?} is not a date format"))),
    }
}
