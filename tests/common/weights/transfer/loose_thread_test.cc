#include "common/weights/transfer/loose_thread.h"

#include <gtest/gtest.h>
#include <pthread.h>

#include <future>
#include <optional>
#include <thread>

namespace hone {
namespace {

// While it lives, new threads ask for a stack larger than the address space.
class NoNewThreads {
 public:
  NoNewThreads() {
    pthread_getattr_default_np(&usual_);
    pthread_attr_t huge;
    pthread_attr_init(&huge);
    pthread_attr_setstacksize(&huge, size_t{1} << 60);
    pthread_setattr_default_np(&huge);
    pthread_attr_destroy(&huge);
  }
  ~NoNewThreads() {
    pthread_setattr_default_np(&usual_);
    pthread_attr_destroy(&usual_);
  }

 private:
  pthread_attr_t usual_;
};

TEST(LooseThread, StopsItsJobsWhenNoThreadCanBeStarted) {
  std::optional<LooseThread> thread(c10::kCPU);
  const auto started = std::make_shared<std::promise<std::stop_token>>();
  thread->Post([started](const std::stop_token& stop) { started->set_value(stop); });
  const std::stop_token stop = started->get_future().get();

  const NoNewThreads none;
  ASSERT_THROW(std::thread([] {}).join(), std::system_error);
  thread.reset();
  EXPECT_TRUE(stop.stop_requested());
}

}  // namespace
}  // namespace hone
