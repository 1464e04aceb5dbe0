#ifndef QUANTD_SERVER_PERIODIC_H_
#define QUANTD_SERVER_PERIODIC_H_

#include <functional>
#include <thread>
#include <utility>

#include "absl/synchronization/notification.h"
#include "absl/time/time.h"

namespace quantd {

// Runs a function on a thread of its own, after each pause.
class Periodic {
 public:
  // `stop` is notified when the destructor starts to wait for the function.
  using Function = std::function<void(const absl::Notification& stop)>;

  Periodic(absl::Duration first_pause, absl::Duration pause, Function function)
      : thread_([=, this, function = std::move(function)] {
          for (absl::Duration next = first_pause;
               !stop_.WaitForNotificationWithTimeout(next); next = pause) {
            function(stop_);
          }
        }) {}

  ~Periodic() { stop_.Notify(); }

 private:
  absl::Notification stop_;
  std::jthread thread_;
};

}  // namespace quantd

#endif  // QUANTD_SERVER_PERIODIC_H_
