#include "common/text/stack_guard.h"

#include <pthread.h>
#include <unistd.h>

#include <csignal>
#include <cstdint>
#include <string_view>
#include <tuple>
#include <vector>

namespace hone {
namespace {

constexpr size_t kHandlerStackBytes = 64 << 10;
constexpr uintptr_t kSlack = 1 << 20;  // how far from the stack's end an overflow may land

struct sigaction previous_action;
thread_local uintptr_t guarded_stack_end = 0;  // 0 while no guard lives

void OnFault(int signal, siginfo_t* info, void* /*context*/) {
  const bool sent = info->si_code <= 0;  // by a process, and not by a fault
  const auto address = reinterpret_cast<uintptr_t>(info->si_addr);
  if (!sent && guarded_stack_end != 0 && address + kSlack > guarded_stack_end &&
      address < guarded_stack_end + kSlack) {
    constexpr std::string_view kMessage =
        "error: the chat template nests a value so deep that it passes the limit of the stack; "
        "set tokenizer.chat_template to another\n";
    std::ignore = write(STDERR_FILENO, kMessage.data(), kMessage.size());
    _exit(2);
  }
  // Any other fault happens again on return, and takes its usual course.
  sigaction(signal, &previous_action, nullptr);
  if (sent) std::ignore = raise(signal);
}

bool InstallHandler() {
  struct sigaction action = {};
  action.sa_sigaction = OnFault;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  return sigaction(SIGSEGV, &action, &previous_action) == 0;
}

// Where this thread's stack ends, and a second one for the handler to run on.
class ThreadStacks {
 public:
  ThreadStacks() {
    if (pthread_attr_t attributes; pthread_getattr_np(pthread_self(), &attributes) == 0) {
      size_t size = 0;
      pthread_attr_getstack(&attributes, &end_, &size);
      pthread_attr_destroy(&attributes);
    }
    stack_t current = {};
    sigaltstack(nullptr, &current);
    if ((current.ss_flags & SS_DISABLE) == 0) return;  // a sanitizer's
    spare_.resize(kHandlerStackBytes);
    const stack_t spare = {.ss_sp = spare_.data(), .ss_flags = 0, .ss_size = spare_.size()};
    sigaltstack(&spare, nullptr);
  }
  ThreadStacks(const ThreadStacks&) = delete;
  ThreadStacks& operator=(const ThreadStacks&) = delete;

  ~ThreadStacks() {
    const stack_t none = {.ss_sp = nullptr, .ss_flags = SS_DISABLE, .ss_size = 0};
    if (!spare_.empty()) sigaltstack(&none, nullptr);
  }

  uintptr_t end() const { return reinterpret_cast<uintptr_t>(end_); }

 private:
  void* end_ = nullptr;
  std::vector<char> spare_;
};

}  // namespace

TemplateStackGuard::TemplateStackGuard() {
  [[maybe_unused]] static const bool kInstalled = InstallHandler();
  thread_local const ThreadStacks kStacks;
  guarded_stack_end = kStacks.end();
}

TemplateStackGuard::~TemplateStackGuard() { guarded_stack_end = 0; }

}  // namespace hone
