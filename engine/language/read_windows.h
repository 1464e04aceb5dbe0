#ifndef QUANTD_ENGINE_LANGUAGE_READ_WINDOWS_H_
#define QUANTD_ENGINE_LANGUAGE_READ_WINDOWS_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/data/datasets.h"
#include "engine/language/layout.h"
#include "engine/language/window.h"

namespace quantd {

// The length that long runs of tokens are cut to.
int64_t WindowLength(const Settings& settings);

// Checks the batches, and makes a window of each row. Copies are dropped, and
// the rest are in the order of their hashes. With an encoder, the windows have
// no tokens yet.
absl::StatusOr<std::vector<Window>> ReadWindows(const Batches& batches,
                                                const Layout& layout,
                                                const BlobOpener& open_blob);

// The same for inputs of an encoder that are drawn at random.
absl::StatusOr<std::vector<Window>> DrawWindows(size_t count,
                                                const Layout& layout);

Window WindowOf(std::string name, std::vector<Value> encoder_inputs,
                std::vector<int64_t> tokens);

}  // namespace quantd

#endif  // QUANTD_ENGINE_LANGUAGE_READ_WINDOWS_H_
