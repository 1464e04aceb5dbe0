#include "client/cli/progress.h"

#include <unistd.h>

#include <algorithm>
#include <iostream>

#include "absl/strings/str_format.h"
#include "client/cpp/data/text.h"

namespace quantd {
namespace {

constexpr std::string_view kEraseLine = "\r\x1b[K";
constexpr int kBarWidth = 24;

}  // namespace

ProgressDisplay::ProgressDisplay() : is_terminal_(isatty(STDERR_FILENO) != 0) {}

void ProgressDisplay::Show(std::string_view step, uint64_t done,
                           uint64_t total) {
  std::string line(step);
  if (is_terminal_ && total > 0) {
    const uint64_t percent = 100 * std::min(done, total) / total;
    line =
        absl::StrFormat("%-10s [%-*s] %3d%%", step, kBarWidth,
                        std::string(percent * kBarWidth / 100, '#'), percent);
  }
  if (line == shown_) return;
  shown_ = line;
  std::cerr << (is_terminal_ ? std::string(kEraseLine) + line : line + "\n")
            << std::flush;
}

void ProgressDisplay::Note(std::string_view text) {
  Erase();
  std::cerr << "note: " << Printable(text) << '\n';
}

void ProgressDisplay::Erase() {
  if (!is_terminal_ || shown_.empty()) return;
  std::cerr << kEraseLine << std::flush;
  shown_.clear();
}

}  // namespace quantd
