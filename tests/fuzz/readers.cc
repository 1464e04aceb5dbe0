#include <sys/mman.h>

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "absl/log/check.h"
#include "client/cpp/data/cut.h"
#include "client/cpp/data/image.h"
#include "client/cpp/data/labels.h"
#include "client/cpp/data/npy.h"
#include "client/cpp/data/npz.h"
#include "client/cpp/data/onnx_reader.h"
#include "client/cpp/data/preprocess.h"
#include "client/cpp/data/safetensors.h"
#include "client/cpp/data/text.h"
#include "tests/fuzz/fuzzers.h"

namespace quantd {
namespace {

// A file in memory that has a path.
class MemoryFile {
 public:
  explicit MemoryFile(std::string_view bytes = "")
      : descriptor_(memfd_create("fuzz", 0)), file_(descriptor_, 0, "memory") {
    CHECK_OK(file_.Append(bytes));
  }

  std::filesystem::path path() const {
    return "/proc/self/fd/" + std::to_string(descriptor_);
  }
  File& file() { return file_; }

 private:
  int descriptor_;
  File file_;
};

// Whatever is accepted must cut into pieces that cover exactly its bytes.
void CopyAndCut(const StoredArray& stored) {
  MemoryFile spool;
  const absl::StatusOr<SpooledArray> array = stored.copy_to(spool.file());
  if (!array.ok()) return;
  CHECK_EQ(array->offset + array->bytes, spool.file().size());
  ModelInput input{.name = "x", .shape = array->shape};
  if (!array->shape.empty()) input.shape->front() = 1;
  const auto cut = CutToFit({&input, 1}, {&*array, 1}, spool.file());
  if (!cut.ok()) return;
  const SpooledArray& last = cut->batches.back()[0];
  CHECK_EQ(last.offset + last.bytes, spool.file().size());
}

void CopyAndCutAll(const absl::StatusOr<std::vector<StoredArray>>& arrays) {
  if (!arrays.ok()) return;
  for (const StoredArray& array : *arrays) CopyAndCut(array);
}

}  // namespace

void FuzzNpy(std::string_view bytes) {
  CopyAndCut(NpyArray(MemoryFile(bytes).path()));
}

void FuzzNpz(std::string_view bytes) {
  CopyAndCutAll(ListNpz(MemoryFile(bytes).path()));
}

void FuzzSafetensors(std::string_view bytes) {
  CopyAndCutAll(ListSafetensors(MemoryFile(bytes).path()));
}

void FuzzTensorProto(std::string_view bytes) {
  const auto array = TensorProtoArray(MemoryFile(bytes).path());
  if (array.ok()) CopyAndCut(*array);
}

void FuzzImage(std::string_view bytes) {
  const absl::StatusOr<Image> image = DecodeImage(bytes);
  if (!image.ok()) return;
  CHECK_EQ(std::ssize(image->pixels),
           image->size.height * image->size.width * Image::kChannels);
  const auto preprocessor = Preprocessor::Create(
      {"x", v1::DATA_TYPE_FLOAT32, Dimensions{1, 3, 5, 7}}, {});
  CHECK_OK(preprocessor);
  preprocessor->Append(*image, MemoryFile().file()).IgnoreError();
}

void FuzzLabels(std::string_view bytes) {
  const absl::StatusOr<Labels> labels = ParseLabelText(bytes);
  if (!labels.ok()) {
    CHECK_EQ(Printable(labels.status().message()).find('\x1b'),
             std::string::npos);
    return;
  }
  for (const int64_t label : labels->classes) CHECK_GE(label, 0);
  CHECK(labels->files.empty() ||
        labels->files.size() == labels->classes.size());
  ClassesOfFiles(*labels, {"data/a.jpg", "data/b.jpg"}).IgnoreError();
}

void FuzzModelOutline(std::string_view bytes) {
  ParseModelOutline(bytes).IgnoreError();
}

}  // namespace quantd
