#ifndef QUANTD_ENGINE_LANGUAGE_WINDOW_H_
#define QUANTD_ENGINE_LANGUAGE_WINDOW_H_

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "engine/runtime/value.h"

namespace quantd {

// One sample of a model that generates tokens.
struct Window {
  std::string name;  // For messages.
  uint64_t hash = 0;
  std::vector<Value> encoder_inputs;  // Of one row.
  std::vector<int64_t> tokens;        // The decoder's.
};

// About the work that a window takes, in a decoder's tokens.
inline int64_t CostOf(const Window& window) {
  constexpr int64_t kLongestInput = 3000;
  constexpr int64_t kInputsForToken = 8;
  int64_t length = 0;
  for (const Value& input : window.encoder_inputs) {
    for (const int64_t size : input.shape()) length = std::max(length, size);
  }
  return std::max<int64_t>(1, std::ssize(window.tokens)) +
         (std::min(length, kLongestInput) / kInputsForToken);
}

// The first windows, until they reach that cost.
inline std::span<const Window> FirstWorth(std::span<const Window> windows,
                                          int64_t cost) {
  size_t count = 0;
  while (count < windows.size() && cost > 0) cost -= CostOf(windows[count++]);
  return windows.first(count);
}

inline int64_t TokensIn(std::span<const Window> windows) {
  int64_t count = 0;
  for (const Window& window : windows) count += std::ssize(window.tokens);
  return count;
}

}  // namespace quantd

#endif  // QUANTD_ENGINE_LANGUAGE_WINDOW_H_
