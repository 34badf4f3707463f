//! A tokenizer that remembers each token's text, since a run decodes every token that it samples.

use std::ops::Deref;
use std::sync::OnceLock;

use tokenizers::{DecoderWrapper, Result};

pub struct Tokenizer {
    library: tokenizers::Tokenizer,
    /// By id. Empty unless the decoder is byte-level: in others a token's text depends on its place.
    texts: Vec<OnceLock<Option<Box<str>>>>,
}

impl Deref for Tokenizer {
    type Target = tokenizers::Tokenizer;

    fn deref(&self) -> &Self::Target {
        &self.library
    }
}

impl Tokenizer {
    pub fn new(library: tokenizers::Tokenizer) -> Self {
        let byte_level = matches!(library.get_decoder(), Some(DecoderWrapper::ByteLevel(_)));
        let size = if byte_level {
            library.get_vocab_size(false)
        } else {
            0
        };
        let texts = vec![OnceLock::new(); size];
        Self { library, texts }
    }

    /// Nothing for a special token, or one that holds only part of a character.
    fn whole_text(&self, id: u32) -> Option<&str> {
        let text = self.texts.get(id as usize)?.get_or_init(|| {
            let text = self.library.decode(&[id], true).ok()?;
            (!text.is_empty() && !text.contains(char::REPLACEMENT_CHARACTER)).then(|| text.into())
        });
        text.as_deref()
    }

    /// Gives what the library does, which still decodes each stretch between whole tokens.
    pub fn decode(&self, ids: &[u32], skip_special_tokens: bool) -> Result<String> {
        let mut text = String::new();
        let mut done = 0;
        for (at, &id) in ids.iter().enumerate() {
            let Some(whole) = self.whole_text(id) else {
                continue;
            };
            if done < at {
                text += &self.library.decode(&ids[done..at], skip_special_tokens)?;
            }
            text += whole;
            done = at + 1;
        }
        Ok(text + &self.library.decode(&ids[done..], skip_special_tokens)?)
    }
}
