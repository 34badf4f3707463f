// The C interface of rust/src/lib.rs. Only this folder includes it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

extern "C" {

struct HoneTokenizer;
struct HoneTemplate;

struct HoneBytes {
  const char* data;
  size_t size;
};

// Takes the result, or the error message of a call that returns null or false.
struct HoneSink {
  void* context;
  void (*write)(void* context, const char* data, size_t size);
};

HoneTokenizer* hone_tokenizer_new(HoneBytes json, HoneSink error);
void hone_tokenizer_free(HoneTokenizer* tokenizer);
// Ids go both ways as the bytes of 32-bit integers.
bool hone_tokenizer_encode(const HoneTokenizer* tokenizer, HoneBytes text, bool add_special_tokens,
                           HoneSink out);
// Gives three `size_t` for each token: its id, and the bytes of `text` where it begins and ends.
bool hone_tokenizer_encode_with_spans(const HoneTokenizer* tokenizer, HoneBytes text,
                                      bool add_special_tokens, HoneSink out);
bool hone_tokenizer_decode(const HoneTokenizer* tokenizer, HoneBytes ids, bool skip_special_tokens,
                           HoneSink out);
// -1 if there is no such token.
int64_t hone_tokenizer_token_id(const HoneTokenizer* tokenizer, HoneBytes token);
// Gives the vocabulary's entry, or nothing if there is none. True for a special token.
bool hone_tokenizer_spelling(const HoneTokenizer* tokenizer, uint32_t id, HoneSink out);

// `defaults` is a JSON object with the variables that every rendering has.
HoneTemplate* hone_template_new(HoneBytes source, HoneBytes defaults, HoneSink error);
void hone_template_free(HoneTemplate* chat_template);
// `json` is an object with the template's variables.
bool hone_template_render(const HoneTemplate* chat_template, HoneBytes json, HoneSink out);

}  // extern "C"

namespace hone {

inline HoneBytes Lend(std::string_view text) { return {text.data(), text.size()}; }

inline HoneSink Into(std::string& text) {
  return {&text, [](void* context, const char* data, size_t size) {
            static_cast<std::string*>(context)->assign(data, size);
          }};
}

}  // namespace hone
