#include "engine/language/matrices.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <numeric>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "engine/graph/tensor_cast.h"
#include "engine/runtime/value.h"

namespace quantd {
namespace {

constexpr int64_t kLeastInputs = 16;
// The nodes that replace a product take about 1 KB, and those of a lookup 3.
constexpr int64_t kLeastWeights = 1024;
constexpr int64_t kLeastTableWeights = 4096;
constexpr int64_t kWidenedAtOnce = 1 << 20;

// Calls visit(first row, those rows as float32) for all of a matrix.
template <typename Visitor>
void ForEachStrip(const Tensor& stored, Visitor visit) {
  const int64_t rows = stored.shape()[0];
  const int64_t step =
      stored.type() == DType::kFloat32
          ? rows
          : std::max<int64_t>(256, kWidenedAtOnce / stored.shape()[1]);
  for (int64_t first = 0; first < rows; first += step) {
    const Tensor strip = *Cast(stored.Rows(first, std::min(step, rows - first)),
                               DType::kFloat32);
    visit(first, RowsOf(strip));
  }
}

// result += rows * stored, or with `stored` transposed.
void AddProductWith(const Tensor& stored, bool transposed, const Matrix& rows,
                    const Matrix& result) {
  ForEachStrip(stored, [&](int64_t first, const Matrix& strip) {
    if (transposed) {
      AddProductWithTransposed(1, rows, strip,
                               result.Columns(first, strip.rows));
    } else {
      AddProduct(1, rows.Columns(first, strip.rows), strip, result);
    }
  });
}

std::optional<WeightMatrix> MatrixOf(const GraphIndex& index, const Node& node,
                                     size_t part) {
  const bool is_lookup = node.Is("Gather") && node.Get<int64_t>("axis", 0) == 0;
  if (!is_lookup && !node.Is("MatMul") && !node.Is("Gemm")) return std::nullopt;
  const ConstantView view =
      ViewOfConstant(index, node.inputs[is_lookup ? 0 : 1]);
  if (!view.tensor || view.tensor->rank() != 2 ||
      !IsFloat(view.tensor->type()) || !IsFloat(view.type) ||
      BitWidth(view.type) > 32 || BitWidth(view.tensor->type()) > 32 ||
      ViewOfConstant(index, node.inputs[is_lookup ? 1 : 0]).tensor) {
    return std::nullopt;
  }
  WeightMatrix matrix{
      *view.tensor,
      (is_lookup || node.Get<int64_t>("transB", 0) != 0) != view.is_transposed,
      {{part, node.name, node.op, view.type}}};
  const Tensor* bias = ViewOfConstant(index, node.Input(2)).tensor;
  const bool has_plain_bias =
      node.Input(2).empty() ||
      (bias && bias->rank() > 0 && bias->size() == matrix.outputs() &&
       bias->shape().back() == bias->size() && node.Get("beta", 1.0F) == 1);
  if (!has_plain_bias || node.Get<int64_t>("transA", 0) != 0 ||
      node.Get("alpha", 1.0F) != 1 || matrix.inputs() < kLeastInputs ||
      matrix.stored.size() < (is_lookup ? kLeastTableWeights : kLeastWeights)) {
    return std::nullopt;
  }
  return matrix;
}

// Equal for equal matrices, and seldom for others.
std::string FingerprintOf(const WeightMatrix& matrix) {
  return absl::StrCat(DTypeName(matrix.stored.type()), matrix.outputs(), ":",
                      matrix.Outputs(matrix.outputs() / 2, 1).bytes());
}

bool AreEqual(const WeightMatrix& one, const WeightMatrix& other) {
  if (one.by_output == other.by_output) {
    return one.stored.data() == other.stored.data() ||
           one.stored.bytes() == other.stored.bytes();
  }
  constexpr int64_t kCompared = 256;
  for (int64_t first = 0; first < one.outputs(); first += kCompared) {
    const int64_t count = std::min(kCompared, one.outputs() - first);
    if (one.Outputs(first, count).bytes() !=
        other.Outputs(first, count).bytes()) {
      return false;
    }
  }
  return true;
}

std::vector<size_t> PartsInOrder(const Layout& layout) {
  std::vector<size_t> order(layout.parts.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t place) {
    return std::pair(place != layout.encoder, place != layout.routes[0].first);
  });
  return order;
}

}  // namespace

Tensor WeightMatrix::Outputs(int64_t first, int64_t count) const {
  if (by_output) return *Cast(stored.Rows(first, count), DType::kFloat32);
  const size_t width = BitWidth(stored.type()) / 8;
  Tensor columns = Tensor::Allocate(stored.type(), {inputs(), count});
  char* to = columns.mutable_values<char>().data();
  for (int64_t input = 0; input < inputs(); ++input) {
    to = std::copy_n(
        stored.bytes().data() + (((input * outputs()) + first) * width),
        count * width, to);
  }
  return TransposedMatrix(*Cast(columns, DType::kFloat32));
}

void WeightMatrix::AddProductOf(const Matrix& rows,
                                const Matrix& result) const {
  AddProductWith(stored, by_output, rows, result);
}

void WeightMatrix::AddBackProductOf(const Matrix& rows,
                                    const Matrix& result) const {
  AddProductWith(stored, !by_output, rows, result);
}

int64_t WeightMatrix::CountCopies() const {
  std::set<size_t> parts;
  for (const MatrixUse& use : uses) parts.insert(use.part);
  return std::ssize(parts);
}

ConstantView ViewOfConstant(const GraphIndex& index, const std::string& value) {
  ConstantView view;
  for (const std::string* name = &value;;) {
    const Node* node = index.Producer(*name);
    view.tensor = node && node->Is("Constant") ? node->Find<Tensor>("value")
                                               : index.Constant(*name);
    if (view.tensor) break;
    if (!node) return {};
    if (node->Is("Transpose")) {
      view.is_transposed ^= node->Get("perm", Shape{1, 0}) != Shape{0, 1};
    } else if (node->Is("Cast")) {
      const auto type = static_cast<DType>(node->Get<int64_t>("to", 0));
      if (!IsFloat(type)) return {};
      if (view.type == DType::kUnknown) view.type = type;
    } else if (!node->Is("Identity")) {
      return {};
    }
    name = node->inputs.data();
  }
  if (view.type == DType::kUnknown) view.type = view.tensor->type();
  return view;
}

std::vector<WeightMatrix> FindMatrices(const Layout& layout) {
  std::vector<WeightMatrix> matrices;
  std::map<std::string, std::vector<size_t>> alike;
  for (const size_t part : PartsInOrder(layout)) {
    const GraphIndex index(layout.parts[part].source.model);
    for (const Node* node : index.Nodes()) {
      std::optional<WeightMatrix> found = MatrixOf(index, *node, part);
      if (!found) continue;
      std::vector<size_t>& places = alike[FingerprintOf(*found)];
      const auto same = std::ranges::find_if(places, [&](size_t place) {
        return AreEqual(matrices[place], *found);
      });
      if (same != places.end()) {
        matrices[*same].uses.push_back(found->uses[0]);
        continue;
      }
      places.push_back(matrices.size());
      matrices.push_back(*std::move(found));
    }
  }
  return matrices;
}

}  // namespace quantd
