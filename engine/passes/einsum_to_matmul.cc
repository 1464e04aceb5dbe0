// Einsum(x, W)  ->  MatMul(x, W), between the Transpose and Reshape nodes that
// bring the axes into a product's order and back.
//
// W is a float32 constant, on either side. Those nodes fold into it later.
#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "engine/passes/passes.h"

namespace quantd {
namespace {

// A character for each axis.
using Labels = std::string;
constexpr char kEllipsis = '.';

struct Terms {
  std::string data;
  std::string weights;
  Labels data_labels;
  Labels weight_labels;
  Labels output_labels;
};

// The product is [leading..., summed] x [stacked..., summed, columns].
struct Layout {
  Labels leading;
  Labels stacked;
  Labels summed;
  Labels columns;
};

bool Has(const Labels& labels, char label) {
  return labels.find(label) != Labels::npos;
}

// Those of `labels` for which being in `first` and in `second` is as given.
Labels Select(Labels labels, const Labels& first, bool in_first,
              const Labels& second, bool in_second) {
  std::erase_if(labels, [&](char label) {
    return Has(first, label) != in_first || Has(second, label) != in_second;
  });
  return labels;
}

bool IsOrderOf(Labels labels, Labels others) {
  std::ranges::sort(labels);
  std::ranges::sort(others);
  return labels == others && std::ranges::adjacent_find(labels) == labels.end();
}

// Without an arrow, the output has the labels that occur once, in ASCII order.
Labels ImplicitOutput(const Labels& all) {
  Labels once = all;
  std::erase_if(once,
                [&](char label) { return std::ranges::count(all, label) > 1; });
  std::ranges::sort(once);
  return once;
}

std::optional<Terms> MatchTerms(const GraphIndex& index, const Node& node) {
  if (!node.Is("Einsum") || node.inputs.size() != 2) return std::nullopt;
  const size_t side = index.Constant(node.inputs[1]) ? 1 : 0;
  const Tensor* weights = index.Constant(node.inputs[side], DType::kFloat32);
  const std::vector<std::string> halves =
      absl::StrSplit(absl::StrReplaceAll(node.Get<std::string>("equation", ""),
                                         {{" ", ""}, {"...", "."}}),
                     "->");
  const std::vector<Labels> operands = absl::StrSplit(halves[0], ',');
  if (!weights || weights->size() == 0 ||
      index.Constant(node.inputs[1 - side]) || operands.size() != 2 ||
      Has(operands[side], kEllipsis) ||
      std::ssize(operands[side]) != weights->rank()) {
    return std::nullopt;
  }
  Terms terms{node.inputs[1 - side], node.inputs[side], operands[1 - side],
              operands[side],
              halves.size() > 1 ? halves[1]
                                : ImplicitOutput(operands[0] + operands[1])};
  // Digits name the axes of an ellipsis. Of unknown rank, it stays one label.
  const int hidden = index.RankOf(terms.data).value_or(-1) + 1 -
                     static_cast<int>(terms.data_labels.size());
  if (hidden >= 0 && index.RankOf(terms.data)) {
    const std::string_view digits =
        std::string_view("0123456789").substr(0, hidden);
    if (std::ssize(digits) < hidden) return std::nullopt;
    for (Labels* labels : {&terms.data_labels, &terms.output_labels}) {
      absl::StrReplaceAll({{".", digits}}, labels);
    }
  }
  return terms;
}

Shape SizesOf(const Labels& labels, const Terms& terms, const Tensor& weights) {
  Shape sizes;
  for (const char label : labels) {
    sizes.push_back(weights.shape()[terms.weight_labels.find(label)]);
  }
  return sizes;
}

std::optional<Layout> LayoutOf(const GraphIndex& index, const Terms& terms) {
  const Labels& data = terms.data_labels;
  const Labels& weights = terms.weight_labels;
  const Labels& output = terms.output_labels;
  Layout layout{Select(data, weights, false, output, true),
                Select(data, weights, true, output, true),
                Select(data, weights, true, output, false),
                Select(output, weights, true, data, false)};
  if (layout.leading.empty() || layout.summed.empty() ||
      layout.columns.empty()) {
    return std::nullopt;
  }
  layout.leading.insert(layout.leading.size() - 1, layout.stacked);
  // Diagonals, and sums over one operand alone, are no matrix product.
  if (!IsOrderOf(layout.leading + layout.summed, data) ||
      !IsOrderOf(layout.stacked + layout.summed + layout.columns, weights) ||
      !IsOrderOf(layout.leading + layout.columns, output)) {
    return std::nullopt;
  }
  // Axes of unknown number can be neither moved nor merged.
  if (Has(data, kEllipsis) &&
      (layout.leading + layout.summed != data ||
       layout.leading + layout.columns != output || weights.size() != 2)) {
    return std::nullopt;
  }
  // Einsum would broadcast a summed axis of length 1.
  const Shape shape = index.TypeOf(terms.data).shape.value_or(Shape());
  const Shape summed =
      SizesOf(layout.summed, terms, *index.Constant(terms.weights));
  for (size_t i = 0; i < summed.size() && shape.size() == data.size(); ++i) {
    const int64_t size = shape[data.find(layout.summed[i])];
    if (size >= 0 && size != summed[i]) return std::nullopt;
  }
  return layout;
}

Node Transposing(const Labels& from, const Labels& to) {
  Shape order;
  for (const char label : to) {
    order.push_back(static_cast<int64_t>(from.find(label)));
  }
  return {"Transpose", {}, {}, {{"perm", order}}};
}

void Rewrite(Editor& editor, const Node& node, const Terms& terms,
             const Layout& layout) {
  const Tensor& weights = *editor.Constant(terms.weights);
  const int64_t depth = ElementCount(SizesOf(layout.summed, terms, weights));
  const Shape columns = SizesOf(layout.columns, terms, weights);
  // Keeps the first axes, and gives the rest these sizes.
  const auto reshaping = [&](size_t kept, Shape sizes) -> Node {
    sizes.insert(sizes.begin(), kept, 0);
    return {"Reshape",
            {editor.AddConstant(absl::StrCat(node.name, "_shape"),
                                Tensor::Vector(sizes))}};
  };
  const auto of_rank = [&](size_t rank) -> ValueType {
    return {DType::kFloat32, Shape(rank, -1)};
  };
  const auto apply = [&](std::string& value, Node step, size_t rank) {
    step.inputs.insert(step.inputs.begin(), value);
    const std::string hint = absl::StrCat(value, "_", step.op);
    value = editor.ComputeBefore(node, hint, std::move(step));
    editor.Declare(value, of_rank(rank));
  };
  const size_t leading = layout.leading.size();

  std::string left = terms.data;
  if (const Labels order = layout.leading + layout.summed;
      order != terms.data_labels) {
    apply(left, Transposing(terms.data_labels, order), order.size());
  }
  if (layout.summed.size() > 1) {
    apply(left, reshaping(leading, {depth}), leading + 1);
  }

  std::string right = terms.weights;
  if (const Labels order = layout.stacked + layout.summed + layout.columns;
      order != terms.weight_labels) {
    apply(right, Transposing(terms.weight_labels, order), order.size());
  }
  if (layout.summed.size() > 1 || columns.size() > 1) {
    apply(right,
          reshaping(layout.stacked.size(), {depth, ElementCount(columns)}),
          layout.stacked.size() + 2);
  }

  editor.Fuse({}, node, {"MatMul", {left, right}});
  const Node* last = &node;
  const auto append = [&](Node step, size_t input_rank) {
    last = &editor.Append(*last, "_unarranged", std::move(step));
    editor.Declare(last->inputs[0], of_rank(input_rank));
  };
  if (columns.size() > 1) append(reshaping(leading, columns), leading + 1);
  if (const Labels order = layout.leading + layout.columns;
      order != terms.output_labels) {
    append(Transposing(order, terms.output_labels), order.size());
  }
}

}  // namespace

bool EinsumToMatMul(Editor& editor) {
  bool changed = false;
  editor.ForEach([&](const Node& node) {
    const std::optional<Terms> terms = MatchTerms(editor, node);
    const std::optional<Layout> layout =
        terms ? LayoutOf(editor, *terms) : std::nullopt;
    if (!layout) return;
    Rewrite(editor, node, *terms, *layout);
    changed = true;
  });
  return changed;
}

}  // namespace quantd
