#ifndef QUANTD_ENGINE_BASE_STAGE_CLOCK_H_
#define QUANTD_ENGINE_BASE_STAGE_CLOCK_H_

#include <chrono>
#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <utility>

#include "quantd/v1/report.pb.h"

namespace quantd {

// Times the stages into a report, and tells the host where the job is.
class StageClock {
 public:
  StageClock(std::function<void(const v1::Progress&)> on_progress,
             v1::Report& report)
      : on_progress_(std::move(on_progress)), report_(report) {}

  // Ends the stage before it.
  void Begin(v1::Stage stage) {
    End();
    stage_ = stage;
    BeginStep("");
  }

  // Names what a long stage is doing.
  void BeginStep(std::string_view step) {
    step_ = step;
    Advance(0, 0);
  }

  void Advance(size_t done, size_t total) {
    const auto now = std::chrono::steady_clock::now();
    // A step may count several times, and the pace is that of the latest count.
    if (total != total_ || done <= done_) {
      counted_from_ = now;
      first_done_ = done;
    }
    done_ = done;
    total_ = total;
    v1::Progress progress;
    progress.set_step(step_);
    if (done > first_done_ + 1) {
      progress.set_seconds_left(
          std::chrono::duration<double>(now - counted_from_).count() *
          (total - done) / (done - first_done_));
    }
    progress.set_stage(stage_);
    progress.set_done(done);
    progress.set_total(total);
    if (on_progress_) on_progress_(progress);
  }

  void End() {
    const auto started =
        std::exchange(started_, std::chrono::steady_clock::now());
    if (stage_ == v1::STAGE_UNSPECIFIED) return;
    v1::StageTime& time = *report_.add_stages();
    time.set_stage(std::exchange(stage_, v1::STAGE_UNSPECIFIED));
    time.set_seconds(std::chrono::duration<double>(started_ - started).count());
  }

 private:
  std::function<void(const v1::Progress&)> on_progress_;
  v1::Report& report_;
  v1::Stage stage_ = v1::STAGE_UNSPECIFIED;
  std::chrono::steady_clock::time_point started_;
  std::string step_;
  size_t done_ = 0;
  size_t total_ = 0;
  size_t first_done_ = 0;
  std::chrono::steady_clock::time_point counted_from_;
};

}  // namespace quantd

#endif  // QUANTD_ENGINE_BASE_STAGE_CLOCK_H_
