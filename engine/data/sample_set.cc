#include "engine/data/sample_set.h"

#include <algorithm>
#include <set>
#include <utility>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "engine/base/invalid.h"
#include "engine/data/random_input.h"
#include "engine/graph/tensor_cast.h"

namespace quantd {
namespace {

constexpr int64_t kMaxJoinedRows = 16;

bool Fits(const Shape& shape, const std::optional<Shape>& declared) {
  return !declared ||
         std::ranges::equal(shape, *declared, [](int64_t size, int64_t wanted) {
           return wanted < 0 || size == wanted;
         });
}

// Integers never become floats: raw pixels where normalized ones belong would
// calibrate without complaint, and wrongly.
bool Converts(DType from, DType to) {
  const auto is_whole = [](DType type) {
    return IsInteger(type) || type == DType::kBool;
  };
  return from == to || (IsFloat(from) && IsFloat(to)) ||
         (is_whole(from) && is_whole(to));
}

bool HasDynamicFirstAxis(const Port& input) {
  const std::optional<Shape>& shape = input.type.shape;
  return input.type.element != DType::kString &&
         (!shape || (!shape->empty() && shape->front() < 0));
}

std::string NamesIn(const v1::Batch& batch) {
  std::set<std::string> names;
  for (const auto& [name, tensor] : batch.inputs()) {
    names.insert(absl::StrCat("'", name, "'"));
  }
  return names.empty() ? "no tensor" : absl::StrJoin(names, ", ");
}

}  // namespace

const v1::Tensor* FindInput(const v1::Batch& batch,
                            std::span<const Port> inputs, const Port& input) {
  auto found = batch.inputs().find(input.name);
  if (found == batch.inputs().end() && inputs.size() == 1) {
    found = batch.inputs().find("");
  }
  return found == batch.inputs().end() ? nullptr : &found->second;
}

int64_t RowsIn(const v1::Batch& batch, std::span<const Port> inputs) {
  int64_t rows = 0;
  if (!batch.outputs().empty()) return rows;  // It is one run, and is not cut.
  for (const Port& input : inputs) {
    const v1::Tensor* tensor = FindInput(batch, inputs, input);
    if (!tensor || tensor->shape().empty() || !HasDynamicFirstAxis(input)) {
      continue;
    }
    if (std::ranges::count(tensor->shape(), 0) == 0) {
      rows = std::max(rows, tensor->shape(0));
    }
  }
  return rows;
}

std::string SampleSet::NameOf(size_t index) const {
  const SampleLocation& location = locations_[index];
  if (location.draw) return absl::StrCat("random batch ", location.index);
  std::string name = location.batch->name();
  if (name.empty()) name = absl::StrCat("batch ", location.index);
  if (location.first_row) {
    absl::StrAppend(&name, ", sample ", *location.first_row);
  }
  return name;
}

absl::StatusOr<Tensor> ReadTensor(const v1::Tensor& tensor,
                                  const BlobOpener& open_blob) {
  const auto type = static_cast<DType>(tensor.type());
  if (!v1::DataType_IsValid(tensor.type()) || type == DType::kUnknown) {
    return Invalid("has no valid data type");
  }
  Shape shape(tensor.shape().begin(), tensor.shape().end());
  ASSIGN_OR_RETURN(const uint64_t size, CheckedByteSize(type, shape));
  ASSIGN_OR_RETURN(const SharedBytes blob, open_blob(tensor.content()));
  if (tensor.offset() > blob.size() || size > blob.size() - tensor.offset()) {
    return Invalid("is ", DTypeName(type), ShapeText(shape), ", which takes ",
                   size, " bytes from offset ", tensor.offset(),
                   ", but its content has ", blob.size());
  }
  if (type != DType::kString) {
    return Tensor(type, shape, blob.Slice(tensor.offset(), size));
  }
  const std::vector<std::string> strings =
      Tensor(type, shape, blob.Slice(tensor.offset(), blob.size())).Strings();
  if (std::ssize(strings) != ElementCount(shape)) {
    return Invalid("has the shape ", ShapeText(shape), " but only ",
                   strings.size(), " strings");
  }
  return Tensor::OfStrings(std::move(shape), strings);
}

absl::StatusOr<Tensor> SampleSet::ReadInput(const SampleLocation& location,
                                            const Port& input) const {
  if (const Draw* draw = location.draw.get()) {
    const auto range = draw->ranges.find(input.name);
    return RandomInput(
        input, draw->open_size,
        range == draw->ranges.end() ? Bounds{0, 1} : range->second,
        (location.index * inputs_.size()) + (&input - inputs_.data()));
  }
  const v1::Tensor* given = FindInput(*location.batch, inputs_, input);
  if (!given) {
    return Invalid("is missing; the batch has ", NamesIn(*location.batch));
  }
  ASSIGN_OR_RETURN(Tensor tensor, ReadTensor(*given, *open_blob_));
  if (!Fits(tensor.shape(), input.type.shape) ||
      !Converts(tensor.type(), input.type.element)) {
    return Invalid("should be ", DTypeName(input.type.element),
                   input.type.shape ? ShapeText(*input.type.shape) : "",
                   ", but is ", DTypeName(tensor.type()),
                   ShapeText(tensor.shape()),
                   tensor.type() == DType::kUint8 && IsFloat(input.type.element)
                       ? "; apply the model's preprocessing first"
                       : "");
  }
  if (location.first_row && HasDynamicFirstAxis(input) && tensor.rank() > 0 &&
      tensor.shape()[0] == location.batch_rows) {
    tensor = tensor.Rows(*location.first_row, location.rows);
  }
  std::optional<Tensor> converted = Cast(tensor, input.type.element);
  if (!converted) {
    return Invalid("has a value that does not fit ",
                   DTypeName(input.type.element));
  }
  return *std::move(converted);
}

absl::StatusOr<std::vector<int64_t>> SampleSet::ReadLabels(
    const SampleLocation& location) const {
  ASSIGN_OR_RETURN(Tensor labels,
                   ReadTensor(location.batch->labels(), *open_blob_));
  if (!IsInteger(labels.type())) {
    return Invalid("should be integers, but is ", DTypeName(labels.type()));
  }
  if (location.first_row) {
    if (labels.size() == 0 || labels.size() % location.batch_rows != 0) {
      return Invalid("has ", labels.size(), " values for ", location.batch_rows,
                     " samples");
    }
    labels = labels
                 .Reshaped(
                     {location.batch_rows, labels.size() / location.batch_rows})
                 .Rows(*location.first_row, location.rows);
  }
  const std::optional<Tensor> converted = Cast(labels, DType::kInt64);
  if (!converted) return Invalid("has a value that does not fit int64");
  return converted->ToVector<int64_t>();
}

absl::StatusOr<Sample> SampleSet::Load(size_t index) const {
  const SampleLocation& location = locations_[index];
  ASSIGN_OR_RETURN(Sample sample, LoadAlone(location));
  sample.index = index;
  sample.seed = location.draw ? location.index : location.seed;
  if (location.more_rows.empty()) return sample;
  std::vector<std::string> joined;
  joined.reserve(sample.inputs.size());
  for (const Value& input : sample.inputs) {
    joined.emplace_back(input.tensor.bytes());
  }
  for (const SampleLocation& other : location.more_rows) {
    ASSIGN_OR_RETURN(const Sample row, LoadAlone(other));
    for (size_t i = 0; i < joined.size(); ++i) {
      joined[i] += row.inputs[i].tensor.bytes();
    }
    sample.labels.insert(sample.labels.end(), row.labels.begin(),
                         row.labels.end());
  }
  for (size_t i = 0; i < joined.size(); ++i) {
    Tensor& tensor = sample.inputs[i].tensor;
    Shape shape = tensor.shape();
    shape[0] += std::ssize(location.more_rows);
    tensor = Tensor(tensor.type(), std::move(shape),
                    SharedBytes(std::move(joined[i])));
  }
  return sample;
}

absl::StatusOr<Sample> SampleSet::LoadAlone(
    const SampleLocation& location) const {
  Sample sample;
  for (const Port& input : inputs_) {
    ASSIGN_OR_RETURN(Tensor tensor, ReadInput(location, input),
                     _.SetPrepend() << "input '" << input.name << "' ");
    sample.inputs.push_back({std::move(tensor)});
  }
  if (location.batch && location.batch->has_labels()) {
    ASSIGN_OR_RETURN(sample.labels, ReadLabels(location),
                     _.SetPrepend() << "the label tensor ");
  }
  return sample;
}

absl::StatusOr<std::vector<std::vector<Tensor>>> SampleSet::LoadOutputs(
    size_t index, std::span<const Port> outputs) const {
  const auto& given = locations_[index].batch->outputs();
  std::vector<std::vector<Tensor>> tensors;
  for (const Port& output : outputs) {
    const auto found = given.find(output.name);
    if (found == given.end()) {
      return Invalid("output '", output.name, "' is missing");
    }
    ASSIGN_OR_RETURN(const Tensor tensor,
                     ReadTensor(found->second, *open_blob_),
                     _.SetPrepend() << "output '" << output.name << "' ");
    const DType type = output.type.element;
    const std::optional<Tensor> converted =
        Converts(tensor.type(), type) ? Cast(tensor, type) : std::nullopt;
    if (!converted || !Fits(tensor.shape(), output.type.shape)) {
      return Invalid("output '", output.name, "' should be ", DTypeName(type),
                     output.type.shape ? ShapeText(*output.type.shape) : "",
                     ", but is ", DTypeName(tensor.type()),
                     ShapeText(tensor.shape()));
    }
    tensors.push_back({*converted});
  }
  return tensors;
}

SampleSet SampleSet::Subset(std::span<const size_t> indices) const {
  std::vector<SampleLocation> chosen;
  chosen.reserve(indices.size());
  for (const size_t index : indices) chosen.push_back(locations_[index]);
  return {inputs_, *open_blob_, std::move(chosen)};
}

SampleSet SampleSet::Seeded(std::span<const uint64_t> seeds) const {
  SampleSet seeded = *this;
  for (size_t i = 0; i < size(); ++i) seeded.locations_[i].seed = seeds[i];
  return seeded;
}

std::string SampleSet::KindOf(const SampleLocation& location) const {
  if (!location.first_row || location.runs_alone_only) return "";
  std::string kind = location.batch->has_labels() ? "labelled" : "unlabelled";
  for (const Port& input : inputs_) {
    const v1::Tensor* tensor = FindInput(*location.batch, inputs_, input);
    // An input that a batch's rows share may differ from another batch's.
    if (!tensor || !HasDynamicFirstAxis(input) || tensor->shape().empty() ||
        tensor->shape(0) != location.batch_rows) {
      return "";
    }
    kind += ShapeText(std::span(tensor->shape()).subspan(1));
  }
  return kind;
}

SampleSet SampleSet::Rebatched() const {
  std::vector<SampleLocation> batches;
  std::map<std::string, size_t> latest;  // By kind, a place in `batches`.
  for (const SampleLocation& location : locations_) {
    const std::string kind = KindOf(location);
    const auto open = latest.find(kind);
    if (!kind.empty() && open != latest.end()) {
      SampleLocation& batch = batches[open->second];
      if (std::ssize(batch.more_rows) + 1 <
          std::min(batch.batch_rows, kMaxJoinedRows)) {
        batch.more_rows.push_back(location);
        continue;
      }
    }
    latest[kind] = batches.size();
    batches.push_back(location);
  }
  return {inputs_, *open_blob_, std::move(batches)};
}

SampleSet SampleSet::Unbatched() const {
  SampleSet rows = *this;
  for (SampleLocation& location : rows.locations_) location.more_rows.clear();
  return rows;
}

size_t SampleSet::CountRows() const {
  size_t rows = size();
  for (const SampleLocation& location : locations_) {
    rows += location.more_rows.size();
  }
  return rows;
}

SampleSet SampleSet::After(size_t count) const {
  return {inputs_,
          *open_blob_,
          {locations_.begin() + std::min(count, size()), locations_.end()}};
}

SampleSet SampleSet::First(size_t count) const {
  return {inputs_,
          *open_blob_,
          {locations_.begin(), locations_.begin() + std::min(count, size())}};
}

}  // namespace quantd
