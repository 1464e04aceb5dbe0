#ifndef QUANTD_ENGINE_METRICS_OUTPUT_LAYOUT_H_
#define QUANTD_ENGINE_METRICS_OUTPUT_LAYOUT_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/graph/model.h"
#include "engine/metrics/class_axis.h"

namespace quantd {

// What the graph says of a model's outputs, whatever its task.

// The parts of an output that a Concat joined, which may be unlike each other.
struct Parts {
  // Where each part starts in a tensor of this shape, and where the last ends.
  // Empty if the tensor is not made so.
  std::vector<int64_t> EdgesIn(const Shape& shape) const;
  // The indices from `first` to `end` of the axis. Elements must be whole
  // bytes.
  Tensor Cut(const Tensor& tensor, int64_t first, int64_t end) const;
  // Such as "4:84 of axis 1".
  std::string NameOf(size_t part, int rank) const;

  int axis = -1;  // Counted from the end.
  // One may be negative, for the rest. Empty if the output is of one piece.
  std::vector<int64_t> sizes;
};

struct OutputLayout {
  std::string name;
  ClassAxis class_axis;
  Parts parts;
  // Whether a sort or a selection put its rows in order, so that near ties may
  // swap.
  bool is_ordered = false;
  // Whether it is only handed to the next run, as a cache is.
  bool is_state = false;
  // Whether axis 1 may count the positions of a mask.
  bool has_positions = false;
};

std::vector<OutputLayout> FindOutputLayouts(const Model& model);

// The input that tells tokens from padding.
struct MaskInput {
  size_t place;
  // Whether its name shows that 1 is a token. Some masks mark the opposite.
  bool is_sure;
};
std::optional<MaskInput> FindMaskInput(const Model& model);

// Whether a name holds any of the words, in any case.
bool Mentions(std::string_view name,
              std::initializer_list<std::string_view> words);

}  // namespace quantd

#endif  // QUANTD_ENGINE_METRICS_OUTPUT_LAYOUT_H_
