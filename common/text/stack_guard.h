// Turns a stack overflow in a chat template into an error message.
#pragma once

namespace hone {

// While one lives, overflowing its thread's stack ends the process as for bad input. A template can
// nest a value as deep as it likes, and the Jinja library recurses to compare, join and free it.
class TemplateStackGuard {
 public:
  TemplateStackGuard();
  TemplateStackGuard(const TemplateStackGuard&) = delete;
  TemplateStackGuard& operator=(const TemplateStackGuard&) = delete;
  ~TemplateStackGuard();
};

}  // namespace hone
