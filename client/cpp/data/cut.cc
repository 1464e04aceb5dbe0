#include "client/cpp/data/cut.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <numeric>
#include <string>

#include "absl/status/status_macros.h"
#include "client/cpp/data/errors.h"
#include "client/cpp/data/text.h"
#include "common/limits.h"

namespace quantd {
namespace {

// How one array becomes an input.
struct Slicing {
  Dimensions piece;  // The shape in each batch.
  // How far along the first axis each batch moves. With 0, the whole array goes
  // into every batch.
  int64_t step = 0;
};

bool Fits(const Dimensions& shape, const Dimensions& wanted) {
  return std::ranges::equal(shape, wanted, [](int64_t extent, int64_t want) {
    return want == kAnyExtent || want == extent;
  });
}

absl::StatusOr<Slicing> ChooseSlicing(const ModelInput& input,
                                      const Dimensions& shape) {
  if (!input.shape || Fits(shape, *input.shape)) return Slicing{shape};
  const Dimensions& wanted = *input.shape;

  Dimensions with_batch_axis = shape;
  with_batch_axis.insert(with_batch_axis.begin(), 1);
  if (Fits(with_batch_axis, wanted)) return Slicing{with_batch_axis};

  std::string hint;
  if (!shape.empty()) {
    if (shape[0] == 0) return BadInput(Quoted(input.name), " has no samples");
    const Dimensions item(shape.begin() + 1, shape.end());
    if (Fits(item, wanted)) return Slicing{item, shape[0] == 1 ? 0 : 1};

    if (!wanted.empty() && wanted[0] > 0) {
      Dimensions batch = shape;
      batch[0] = wanted[0];
      if (Fits(batch, wanted)) {
        if (shape[0] > wanted[0]) return Slicing{batch, wanted[0]};
        hint = ", which is too few samples for one batch";
      }
    }
  }
  if (shape.size() == 4 && hint.empty() &&
      (Fits({kAnyExtent, shape[3], shape[1], shape[2]}, wanted) ||
       Fits({1, shape[3], shape[1], shape[2]}, wanted))) {
    hint = "; the model takes channels first";
  }
  return BadInput("input ", Quoted(input.name), " takes ", input.ShapeText(),
                  ", but the array has shape ", DimensionsText(shape), hint);
}

// The size of the piece that starts at `offset`.
absl::StatusOr<uint64_t> PieceBytes(v1::DataType type, const Dimensions& shape,
                                    uint64_t offset, const File& spool) {
  const uint64_t count =
      std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
  if (type != v1::DATA_TYPE_STRING) return count * BytesPerElement(type);
  uint64_t bytes = 0;
  for (uint64_t index = 0; index < count; ++index) {
    uint32_t length = 0;
    ASSIGN_OR_RETURN(const std::string prefix,
                     spool.Read(offset + bytes, sizeof length));
    std::memcpy(&length, prefix.data(), sizeof length);
    bytes += sizeof length + length;
  }
  return bytes;
}

}  // namespace

absl::StatusOr<CutArrays> CutToFit(std::span<const ModelInput> inputs,
                                   std::span<const SpooledArray> arrays,
                                   const File& spool) {
  std::vector<Slicing> slicings(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    ASSIGN_OR_RETURN(slicings[i], ChooseSlicing(inputs[i], arrays[i].shape));
  }
  if (std::ranges::none_of(arrays, &SpooledArray::bytes)) {
    return BadInput("there are no samples: every array is empty");
  }

  // The first array that has to be cut sets the number of batches.
  CutArrays cut{.batches = {{}}};
  const size_t lead =
      std::ranges::find_if(slicings, &Slicing::step) - slicings.begin();
  if (lead < slicings.size()) {
    const int64_t samples = arrays[lead].shape[0];
    const int64_t step = slicings[lead].step;
    if (samples / step > kMaxBatches) {
      return BadInput("the arrays make ", samples / step,
                      " batches; the limit is ", kMaxBatches);
    }
    cut.batches.resize(samples / step);
    cut.left_over = samples % step;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Dimensions& shape = arrays[i].shape;
      Slicing& slicing = slicings[i];
      // An array that would fit whole follows suit if it has as many samples.
      if (slicing.piece == shape && !shape.empty() && shape[0] == samples &&
          (!inputs[i].shape || inputs[i].shape->front() == kAnyExtent)) {
        slicing.piece[0] = slicing.step = step;
      }
      if (slicing.step > 0 && shape[0] / slicing.step != samples / step) {
        return BadInput(
            "the numbers of samples differ: ", Quoted(inputs[lead].name),
            " has shape ", DimensionsText(arrays[lead].shape), " and ",
            Quoted(inputs[i].name), " has ", DimensionsText(shape));
      }
    }
  }

  for (size_t i = 0; i < inputs.size(); ++i) {
    SpooledArray piece = arrays[i];
    piece.shape = slicings[i].piece;
    for (std::vector<SpooledArray>& batch : cut.batches) {
      if (slicings[i].step > 0) {
        ASSIGN_OR_RETURN(piece.bytes, PieceBytes(piece.type, piece.shape,
                                                 piece.offset, spool));
      }
      batch.push_back(piece);
      if (slicings[i].step > 0) piece.offset += piece.bytes;
    }
  }
  return cut;
}

}  // namespace quantd
