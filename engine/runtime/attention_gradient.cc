// ONNX Runtime's fused attention, for a run without a past, padding or a mask.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <utility>

#include "Eigen/Core"
#include "absl/status/status.h"
#include "engine/runtime/gradients.h"
#include "engine/runtime/sgemm.h"

namespace quantd {
namespace {

using Scores =
    Eigen::Array<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

enum Operand : size_t { kQueries, kKeys, kValues };

Matrix ViewOf(Scores& scores) {
  return {scores.data(), scores.rows(), scores.cols(), scores.cols()};
}

Tensor Copy(const Tensor& tensor) {
  return Tensor::Of(tensor.shape(), tensor.ToVector<float>());
}

// From [1, positions, heads * size], or from [1, heads, positions, size].
Matrix Head(const Tensor& tensor, int64_t head, int64_t size) {
  const Shape& shape = tensor.shape();
  auto* data = static_cast<float*>(tensor.data());
  if (tensor.rank() == 3) {
    return {data + (head * size), shape[1], size, shape[2]};
  }
  return {data + (head * shape[2] * size), shape[2], size, size};
}

// `sign` is 1 for the rotary embedding, and -1 to undo it.
void Rotate(const NodeRun& run, float sign, const Matrix& head) {
  if (run.node.Get<int64_t>("do_rotary", 0) == 0) return;
  const Tensor& cosines = run.inputs[7].tensor;
  const Tensor& sines = run.inputs[8].tensor;
  const int64_t pairs = cosines.shape()[1];
  const bool is_interleaved =
      run.node.Get<int64_t>("rotary_interleaved", 0) != 0;
  for (int64_t position = 0; position < head.rows; ++position) {
    for (int64_t i = 0; i < pairs; ++i) {
      const float cosine = cosines.values<float>()[(position * pairs) + i];
      const float sine = sign * sines.values<float>()[(position * pairs) + i];
      float& x = head.row(position)[is_interleaved ? 2 * i : i];
      float& y = head.row(position)[is_interleaved ? (2 * i) + 1 : pairs + i];
      x = (x * cosine) - (std::exchange(y, (y * cosine) + (x * sine)) * sine);
    }
  }
}

Scores Probabilities(const Node& node, float scale, const Matrix& queries,
                     const Matrix& keys) {
  Scores scores = Scores::Zero(queries.rows, keys.rows);
  AddProductWithTransposed(scale, queries, keys, ViewOf(scores));
  const bool is_causal = node.op == "GroupQueryAttention" ||
                         node.Get<int64_t>("unidirectional", 0) != 0;
  const auto window = node.Get<int64_t>("local_window_size", -1);
  for (int64_t row = 0; row < queries.rows; ++row) {
    const int64_t end = is_causal ? std::min(row + 1, keys.rows) : keys.rows;
    const int64_t first = window > 0 ? std::max<int64_t>(0, end - window) : 0;
    auto seen = scores.row(row).segment(first, end - first);
    seen = (seen - seen.maxCoeff()).max(-60).exp();
    seen /= seen.sum();
    scores.row(row).head(first).setZero();
    scores.row(row).tail(keys.rows - end).setZero();
  }
  return scores;
}

bool IsCovered(const NodeRun& run, size_t position) {
  const bool is_grouped = run.node.op == "GroupQueryAttention";
  const auto is_given = [&](size_t place) {
    return place < run.inputs.size() && !run.inputs[place].empty() &&
           run.inputs[place].tensor.size() > 0;
  };
  const Tensor& queries = run.inputs[0].tensor;
  if (position > kValues || queries.rank() != 3 || queries.shape()[0] != 1 ||
      is_given(kKeys) != is_given(kValues)) {
    return false;
  }
  if (is_grouped) return !is_given(3);
  return is_given(kKeys) && std::ranges::none_of(std::array{4, 5, 6}, is_given);
}

}  // namespace

absl::StatusOr<Value> GradientOfAttentionInput(const NodeRun& run,
                                               size_t position) {
  if (!IsCovered(run, position)) return absl::UnimplementedError("no rule");
  const Tensor given = run.gradients[0].Plain();
  const auto heads = run.node.Get<int64_t>("num_heads", 1);
  const auto shared_heads = run.node.Get("kv_num_heads", heads);
  const int64_t size = given.shape().back() / heads;
  float scale = run.node.Get("scale", 0.0F);
  if (scale == 0) scale = 1 / std::sqrt(static_cast<float>(size));

  // Packed operands are one tensor, with the heads of each after the last's.
  const bool is_packed = run.node.Input(kKeys).empty();
  const std::array<int64_t, 3> firsts = {0, heads, heads + shared_heads};
  std::array<Tensor, 3> operands;
  for (const size_t which : {kQueries, kKeys, kValues}) {
    operands[which] = is_packed && which != kQueries
                          ? operands[kQueries]
                          : Copy(run.inputs[which].Plain());
  }
  const auto head_in = [&](const Tensor& tensor, size_t which, int64_t head) {
    return Head(tensor, head + (is_packed ? firsts[which] : 0), size);
  };
  const auto is_wanted = [&](size_t which) {
    return is_packed || position == which;
  };
  const auto rotate = [&](const Tensor& tensor, size_t which, float sign) {
    for (int64_t h = 0; h < (which == kQueries ? heads : shared_heads); ++h) {
      Rotate(run, sign, head_in(tensor, which, h));
    }
  };
  rotate(operands[kQueries], kQueries, 1);
  rotate(operands[kKeys], kKeys, 1);

  Tensor result = Tensor::Allocate(DType::kFloat32, operands[position].shape());
  std::ranges::fill(result.mutable_values<float>(), 0);
  for (int64_t head = 0; head < heads; ++head) {
    const int64_t shared = head / (heads / shared_heads);
    const Matrix queries = head_in(operands[kQueries], kQueries, head);
    const Matrix keys = head_in(operands[kKeys], kKeys, shared);
    const Matrix of_output = Head(given, head, size);
    Scores attention = Probabilities(run.node, scale, queries, keys);
    if (is_wanted(kValues)) {
      AddTransposedProduct(1, ViewOf(attention), of_output,
                           head_in(result, kValues, shared));
    }
    Scores of_scores = Scores::Zero(queries.rows, keys.rows);
    AddProductWithTransposed(1, of_output,
                             head_in(operands[kValues], kValues, shared),
                             ViewOf(of_scores));
    const Eigen::ArrayXf means = (of_scores * attention).rowwise().sum();
    of_scores = attention * (of_scores.colwise() - means);
    if (is_wanted(kQueries)) {
      AddProduct(scale, ViewOf(of_scores), keys,
                 head_in(result, kQueries, head));
    }
    if (is_wanted(kKeys)) {
      AddTransposedProduct(scale, ViewOf(of_scores), queries,
                           head_in(result, kKeys, shared));
    }
  }
  for (const size_t which : {kQueries, kKeys}) {
    if (is_wanted(which)) rotate(result, which, -1);
  }
  return Value{result};
}

}  // namespace quantd
