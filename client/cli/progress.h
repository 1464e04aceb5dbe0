#ifndef QUANTD_CLIENT_CLI_PROGRESS_H_
#define QUANTD_CLIENT_CLI_PROGRESS_H_

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

#include "quantd/v1/report.pb.h"

namespace quantd {

// Shows on standard error how far the work is: on a terminal as one line with a
// bar, which is erased at the end, and elsewhere as a line for each stage and
// one more every ten seconds.
class ProgressDisplay {
 public:
  ProgressDisplay();
  ProgressDisplay(const ProgressDisplay&) = delete;
  ProgressDisplay& operator=(const ProgressDisplay&) = delete;
  ~ProgressDisplay() { Erase(); }

  // A total of 0 gives no bar.
  void Show(std::string_view stage, uint64_t done = 0, uint64_t total = 0);
  void Show(std::string_view stage, const v1::Progress& now);

  // Prints a line that stays.
  void Note(std::string_view text);

  // Makes room for what the command prints.
  void Erase();

 private:
  void Draw(std::string_view stage, const v1::Progress& now);
  void Log(std::string_view stage, const v1::Progress& now);

  bool is_terminal_;
  std::string shown_;  // The terminal's line, or else the latest stage.
  std::chrono::steady_clock::time_point logged_at_;
};

}  // namespace quantd

#endif  // QUANTD_CLIENT_CLI_PROGRESS_H_
