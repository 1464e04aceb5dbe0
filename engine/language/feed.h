#ifndef QUANTD_ENGINE_LANGUAGE_FEED_H_
#define QUANTD_ENGINE_LANGUAGE_FEED_H_

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/language/layout.h"
#include "engine/runtime/stock_model.h"

namespace quantd {

// Makes a decoder's masks, positions and caches, step after step. Its rows have
// one length, and no padding.
class Feed {
 public:
  // The layout must outlive it. `encoded` is empty if the encoder has not run.
  Feed(const Layout& layout, std::span<const Value> encoder_inputs,
       const Outputs& encoded);

  // For the next tokens, as int64 [rows, count].
  absl::StatusOr<std::vector<Value>> InputsOf(const Part& decoder,
                                              const Tensor& tokens) const;
  // Keeps the caches of a run on `count` tokens.
  void Advance(const Part& decoder, const Outputs& outputs, int64_t count);

  int64_t length() const { return length_; }
  uint64_t CacheBytes() const;

 private:
  Tensor Make(const Port& input, const Tensor& tokens) const;
  Tensor EmptyCache(const Port& input, int64_t rows) const;

  const Layout* layout_;
  Outputs encoded_;
  Tensor encoder_mask_;
  std::map<std::string, Tensor> caches_;  // By CacheKey.
  int64_t length_ = 0;
};

// `count` rows of `values`, as int64.
Tensor RepeatedRow(int64_t count, std::span<const int64_t> values);

}  // namespace quantd

#endif  // QUANTD_ENGINE_LANGUAGE_FEED_H_
