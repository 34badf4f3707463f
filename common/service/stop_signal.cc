#include "common/service/stop_signal.h"

#include <semaphore.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <thread>

namespace hone {
namespace {

sem_t pending_signals;
std::atomic<bool> signalled = false;

void Post(int signal) {
  if (!signalled.exchange(true) || signal != SIGHUP) sem_post(&pending_signals);
}

void Handle(void (*handler)(int)) {
  struct sigaction action = {};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
  struct sigaction inherited = {};
  sigaction(SIGHUP, nullptr, &inherited);
  if (inherited.sa_handler != SIG_IGN) sigaction(SIGHUP, &action, nullptr);
}

void Mask(int how) {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) sigaddset(&signals, signal);
  pthread_sigmask(how, &signals, nullptr);
}

}  // namespace

// A handler, not sigwait: libraries may have started threads that do not block the signals.
void OnStopSignal(std::function<void()> handler) {
  sem_init(&pending_signals, /*pshared=*/0, /*value=*/0);
  Handle(Post);
  Mask(SIG_UNBLOCK);
  std::thread([handler = std::move(handler)] {
    while (true) {
      if (sem_wait(&pending_signals) == 0) handler();
    }
  }).detach();
}

void HoldStopSignals() {
  Handle([](int /*signal*/) { _exit(0); });
  Mask(SIG_BLOCK);
  if (signalled) _exit(0);
}

}  // namespace hone
