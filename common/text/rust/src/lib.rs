//! The C interface that `../rust_bridge.h` declares. No panic crosses it.

mod chat_template;
mod decoding;
mod limits;
mod python_json;
mod python_text;

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};

use chat_template::ChatTemplate;
use decoding::Tokenizer;
use tokenizers::Result;

/// Bytes that the caller lends for one call.
#[repr(C)]
pub struct Bytes {
    data: *const u8,
    size: usize,
}

impl Bytes {
    fn get(&self) -> &[u8] {
        if self.size == 0 {
            return &[];
        }
        // SAFETY: the caller keeps `size` bytes alive at `data` until the call returns.
        unsafe { std::slice::from_raw_parts(self.data, self.size) }
    }

    fn text(&self) -> Result<&str> {
        Ok(std::str::from_utf8(self.get())?)
    }
}

/// Takes a copy of a call's result, or of its error message.
#[repr(C)]
pub struct Sink {
    context: *mut c_void,
    write: extern "C" fn(*mut c_void, *const u8, usize),
}

impl Sink {
    fn put(&self, bytes: &[u8]) {
        (self.write)(self.context, bytes.as_ptr(), bytes.len());
    }

    fn attempt<T>(&self, work: impl FnOnce() -> Result<T>) -> Option<T> {
        catch_unwind(AssertUnwindSafe(work))
            .unwrap_or_else(|_| Err("the text library panicked".into()))
            .map_err(|error| self.put(error.to_string().as_bytes()))
            .ok()
    }

    fn deliver(&self, work: impl FnOnce() -> Result<Vec<u8>>) -> bool {
        self.attempt(work).map(|bytes| self.put(&bytes)).is_some()
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn hone_tokenizer_new(json: Bytes, error: Sink) -> Option<Box<Tokenizer>> {
    error.attempt(|| {
        let mut tokenizer = tokenizers::Tokenizer::from_bytes(json.get())?;
        // tokenizer.json keeps whatever its last user set. transformers resets both on each call.
        tokenizer.with_truncation(None)?.with_padding(None);
        Ok(Box::new(Tokenizer::new(tokenizer)))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hone_tokenizer_free(_: Option<Box<Tokenizer>>) {}

#[unsafe(no_mangle)]
pub extern "C" fn hone_tokenizer_encode(
    tokenizer: &Tokenizer,
    text: Bytes,
    add_special_tokens: bool,
    out: Sink,
) -> bool {
    out.deliver(|| {
        let encoding = tokenizer.encode_fast(text.text()?, add_special_tokens)?;
        let ids = encoding.get_ids().iter();
        Ok(ids.flat_map(|id| id.to_ne_bytes()).collect())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hone_tokenizer_encode_with_spans(
    tokenizer: &Tokenizer,
    text: Bytes,
    add_special_tokens: bool,
    out: Sink,
) -> bool {
    out.deliver(|| {
        let encoding = tokenizer.encode(text.text()?, add_special_tokens)?;
        let tokens = encoding.get_ids().iter().zip(encoding.get_offsets());
        let words = tokens.flat_map(|(&id, &(begin, end))| [id as usize, begin, end]);
        Ok(words.flat_map(usize::to_ne_bytes).collect())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hone_tokenizer_decode(
    tokenizer: &Tokenizer,
    ids: Bytes,
    skip_special_tokens: bool,
    out: Sink,
) -> bool {
    out.deliver(|| {
        let words = ids.get().as_chunks().0.iter();
        let ids: Vec<u32> = words.map(|word| u32::from_ne_bytes(*word)).collect();
        Ok(tokenizer.decode(&ids, skip_special_tokens)?.into_bytes())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hone_tokenizer_token_id(tokenizer: &Tokenizer, token: Bytes) -> i64 {
    let token = token.text().ok();
    let id = token.and_then(|token| tokenizer.token_to_id(token));
    id.map_or(-1, i64::from)
}

#[unsafe(no_mangle)]
pub extern "C" fn hone_tokenizer_spelling(tokenizer: &Tokenizer, id: u32, out: Sink) -> bool {
    let token = tokenizer.id_to_token(id).unwrap_or_default();
    out.put(token.as_bytes());
    tokenizer.get_added_vocabulary().is_special_token(&token)
}

#[unsafe(no_mangle)]
pub extern "C" fn hone_template_new(
    source: Bytes,
    defaults: Bytes,
    error: Sink,
) -> Option<Box<ChatTemplate>> {
    error.attempt(|| {
        let defaults = serde_json::from_slice(defaults.get())?;
        Ok(Box::new(ChatTemplate::new(source.text()?, defaults)?))
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn hone_template_free(_: Option<Box<ChatTemplate>>) {}

#[unsafe(no_mangle)]
pub extern "C" fn hone_template_render(template: &ChatTemplate, json: Bytes, out: Sink) -> bool {
    out.deliver(|| {
        let variables = serde_json::from_slice(json.get())?;
        Ok(template.render(&variables)?)
    })
}
