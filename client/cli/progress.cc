#include "client/cli/progress.h"

#include <unistd.h>

#include <iostream>

#include "absl/strings/str_format.h"
#include "client/cpp/data/text.h"
#include "common/report_words.h"

namespace quantd {
namespace {

constexpr std::string_view kEraseLine = "\r\x1b[K";
constexpr int kBarWidth = 24;
// A line that wraps cannot be erased.
constexpr size_t kMostColumns = 79;
constexpr std::chrono::seconds kLogInterval(10);

}  // namespace

ProgressDisplay::ProgressDisplay() : is_terminal_(isatty(STDERR_FILENO) != 0) {}

void ProgressDisplay::Show(std::string_view stage, uint64_t done,
                           uint64_t total) {
  v1::Progress now;
  now.set_done(done);
  now.set_total(total);
  Show(stage, now);
}

void ProgressDisplay::Show(std::string_view stage, const v1::Progress& now) {
  is_terminal_ ? Draw(stage, now) : Log(stage, now);
}

void ProgressDisplay::Draw(std::string_view stage, const v1::Progress& now) {
  std::string line(stage);
  if (now.total() > 0) {
    const uint64_t percent = PercentDone(now);
    line =
        absl::StrFormat("%-10s [%-*s] %3d%%", stage, kBarWidth,
                        std::string(percent * kBarWidth / 100, '#'), percent);
  }
  line += StepWords("  ", now, /*with_percent=*/false);
  if (line == shown_) return;
  shown_ = line;
  std::cerr << std::string(kEraseLine) + Printable(line.substr(0, kMostColumns))
            << std::flush;
}

void ProgressDisplay::Log(std::string_view stage, const v1::Progress& now) {
  const auto time = std::chrono::steady_clock::now();
  std::string line(stage);
  if (stage == shown_) {
    if (time - logged_at_ < kLogInterval) return;
    line += StepWords(": ", now, /*with_percent=*/true);
  }
  shown_ = stage;
  logged_at_ = time;
  std::cerr << Printable(line) + "\n" << std::flush;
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
