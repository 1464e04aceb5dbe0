#include "common/lines.h"

#include "absl/strings/str_cat.h"

namespace quantd {

void Shorten(Lines& lines, size_t most) {
  if (lines.size() <= most) return;
  const size_t rest = lines.size() - most + 1;
  lines.resize(most);
  lines.back() = absl::StrCat("and ", rest, " more");
}

Lines Wrap(const Lines& items) {
  constexpr size_t kWidth = 84;
  Lines lines;
  for (const std::string& item : items) {
    if (!lines.empty()) lines.back() += ',';
    if (lines.empty() || lines.back().size() + item.size() >= kWidth) {
      lines.push_back(item);
    } else {
      absl::StrAppend(&lines.back(), " ", item);
    }
  }
  return lines;
}

}  // namespace quantd
