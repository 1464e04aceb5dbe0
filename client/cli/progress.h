#ifndef QUANTD_CLIENT_CLI_PROGRESS_H_
#define QUANTD_CLIENT_CLI_PROGRESS_H_

#include <cstdint>
#include <string>
#include <string_view>

namespace quantd {

// Shows on standard error how far the work is: on a terminal as one line with a
// bar, which is erased at the end, and elsewhere as a line for each step.
class ProgressDisplay {
 public:
  ProgressDisplay();
  ProgressDisplay(const ProgressDisplay&) = delete;
  ProgressDisplay& operator=(const ProgressDisplay&) = delete;
  ~ProgressDisplay() { Erase(); }

  // A total of 0 gives no bar.
  void Show(std::string_view step, uint64_t done = 0, uint64_t total = 0);

  // Prints a line that stays.
  void Note(std::string_view text);

  // Makes room for what the command prints.
  void Erase();

 private:
  bool is_terminal_;
  std::string shown_;
};

}  // namespace quantd

#endif  // QUANTD_CLIENT_CLI_PROGRESS_H_
