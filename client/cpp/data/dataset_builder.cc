#include "client/cpp/data/dataset_builder.h"

#include <algorithm>

#include "absl/status/status_macros.h"
#include "absl/strings/str_join.h"
#include "client/cpp/data/cut.h"
#include "client/cpp/data/errors.h"
#include "client/cpp/data/text.h"
#include "common/limits.h"

namespace quantd {
namespace {

// The names of arrays or inputs, as many as a message can bear.
template <typename Named>
std::string NameList(std::span<const Named> items) {
  constexpr size_t kMost = 12;
  if (items.empty()) return "no arrays";
  return absl::StrJoin(items.first(std::min(items.size(), kMost)), ", ",
                       [](std::string* text, const Named& item) {
                         text->append(item.name.empty()
                                          ? "an array with no name"
                                          : Quoted(item.name));
                       }) +
         (items.size() > kMost ? ", ..." : "");
}

int64_t SampleCount(const std::vector<SpooledArray>& batch) {
  for (const SpooledArray& array : batch) {
    if (!array.shape.empty()) return array.shape[0];
  }
  return 1;
}

absl::StatusOr<SpooledArray> AppendImage(const std::filesystem::path& path,
                                         const Preprocessor& preprocessor,
                                         File& spool) {
  ASSIGN_OR_RETURN(const SharedBytes bytes, MapInput(path, kMaxTensorBytes));
  ASSIGN_OR_RETURN(Image image, DecodeImage(bytes.view()));
  return preprocessor.Append(std::move(image), spool);
}

}  // namespace

absl::StatusOr<std::vector<const StoredArray*>> DatasetBuilder::MatchToInputs(
    const std::string& file, const std::vector<StoredArray>& arrays,
    bool in_input_order) {
  std::vector<const StoredArray*> matched;
  for (const ModelInput& input : inputs_) {
    const auto found =
        std::ranges::find(arrays, input.name, &StoredArray::name);
    matched.push_back(found == arrays.end() ? nullptr : &*found);
  }
  if (arrays.size() == inputs_.size() &&
      (in_input_order || arrays.size() == 1) &&
      std::ranges::count(matched, nullptr) == std::ssize(matched)) {
    for (size_t i = 0; i < arrays.size(); ++i) {
      matched[i] = &arrays[i];
      // numpy.savez calls an array that was given no name arr_0.
      if (!arrays[i].name.empty() && arrays[i].name != "arr_0") {
        Note(file, absl::StrCat("using ", Quoted(arrays[i].name),
                                " for the input ", Quoted(inputs_[i].name)));
      }
    }
  }
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (matched[i] != nullptr) continue;
    return BadInput("no array for the input ", Quoted(inputs_[i].name),
                    ": the model takes ", NameList(inputs_),
                    ", and this holds ", NameList(std::span(arrays)));
  }
  std::vector<StoredArray> extra;
  for (const StoredArray& array : arrays) {
    if (std::ranges::count(matched, &array) == 0) extra.push_back(array);
  }
  if (!extra.empty()) {
    Note(file, absl::StrCat("ignoring ", NameList<StoredArray>(extra),
                            ", which the model does not take"));
  }
  return matched;
}

absl::Status DatasetBuilder::AddArrays(const std::string& file,
                                       const std::vector<StoredArray>& arrays,
                                       bool in_input_order) {
  ASSIGN_OR_RETURN(const std::vector<const StoredArray*> matched,
                   Within(file, MatchToInputs(file, arrays, in_input_order)));
  std::vector<SpooledArray> spooled;
  for (const StoredArray* array : matched) {
    const std::string place =
        array->name.empty() ? file : file + ": " + Quoted(array->name);
    ASSIGN_OR_RETURN(spooled.emplace_back(),
                     Within(place, array->copy_to(*dataset_.spool)));
  }
  files_.push_back(file);
  return AddBatches(file, spooled);
}

absl::Status DatasetBuilder::AddImages(
    const std::vector<std::filesystem::path>& files,
    const Preprocessor& preprocessor) {
  dataset_.from_images = true;
  files_.assign(files.begin(), files.end());
  const std::optional<Dimensions>& wanted = inputs_[0].shape;
  const bool has_batch_axis = !wanted || wanted->size() == 4;
  const size_t batch_size =
      wanted && has_batch_axis ? std::max<int64_t>(wanted->front(), 1) : 1;
  if (files.size() < batch_size) {
    return BadInput(files[0].parent_path().string(), ": the model takes ",
                    batch_size, " images at a time, and there are only ",
                    files.size());
  }
  const size_t left_over = files.size() % batch_size;
  for (size_t first = 0; first < files.size() - left_over;
       first += batch_size) {
    RETURN_IF_ERROR(StartArray(*dataset_.spool).status());
    SpooledArray batch;
    for (size_t i = first; i < first + batch_size; ++i) {
      ASSIGN_OR_RETURN(const SpooledArray sample,
                       Within(files_[i], AppendImage(files[i], preprocessor,
                                                     *dataset_.spool)));
      if (i == first) batch = sample;
      if (sample.shape != batch.shape) {
        return BadInput(files_[i], " and ", files_[first], " differ in size ",
                        "but share a batch; give --resize or --crop");
      }
    }
    batch.bytes *= batch_size;
    if (has_batch_axis) batch.shape.insert(batch.shape.begin(), batch_size);
    RETURN_IF_ERROR(AddBatches(files_[first], {&batch, 1}));
    // Without a batch axis, the first axis does not count samples.
    ranges_.back().count = batch_size;
    samples_ = first + batch_size;
  }
  LeaveOut(files_.back(), left_over);
  return absl::OkStatus();
}

absl::Status DatasetBuilder::AddBatches(const std::string& name,
                                        std::span<const SpooledArray> arrays) {
  ASSIGN_OR_RETURN(CutArrays cut,
                   Within(name, CutToFit(inputs_, arrays, *dataset_.spool)));
  if (std::ssize(ranges_) + std::ssize(cut.batches) > kMaxBatches) {
    return BadInput(name, ": the data is over the limit of ", kMaxBatches,
                    " batches");
  }
  for (size_t index = 0; index < cut.batches.size(); ++index) {
    ranges_.push_back({samples_, SampleCount(cut.batches[index])});
    samples_ += ranges_.back().count;
    const char* unit = ranges_.back().count == 1 ? ", sample " : ", batch ";
    dataset_.batches.push_back(
        {cut.batches.size() == 1 ? name : absl::StrCat(name, unit, index),
         std::move(cut.batches[index])});
  }
  LeaveOut(name, cut.left_over);
  return absl::OkStatus();
}

void DatasetBuilder::LeaveOut(const std::string& file, int64_t samples) {
  if (samples == 0) return;
  samples_ += samples;
  Note(file, absl::StrCat("leaving out the last ", samples, " of the samples, ",
                          "too few for the model's fixed batch size"));
}

absl::Status DatasetBuilder::SetLabels(const Labels& labels) {
  // The first axis of a model without a batch axis does not count samples.
  const std::optional<Dimensions>& shape = inputs_[0].shape;
  const bool may_lack_batch_axis =
      shape && !shape->empty() && shape->front() > 1;
  std::vector<int64_t> classes = labels.classes;
  if (!labels.files.empty() && files_.size() > 1) {
    ASSIGN_OR_RETURN(classes, ClassesOfFiles(labels, files_));
    if (std::ssize(classes) != samples_ && !may_lack_batch_axis) {
      return BadInput("labels by file name need one sample in each file, but ",
                      files_.size(), " files hold ", samples_);
    }
  }
  const bool one_for_each_run = std::ssize(classes) != samples_;
  if (one_for_each_run &&
      !(may_lack_batch_axis && classes.size() == ranges_.size())) {
    return BadInput("there are ", classes.size(), " labels for ", samples_,
                    " samples");
  }
  for (int64_t i = 0; i < std::ssize(ranges_); ++i) {
    const auto [first, count] =
        one_for_each_run ? SampleRange{i, 1} : ranges_[i];
    dataset_.batches[i].labels.assign(classes.begin() + first,
                                      classes.begin() + first + count);
  }
  return absl::OkStatus();
}

void DatasetBuilder::Note(const std::string& file, const std::string& text) {
  ++notes_.try_emplace(text, file).first->second.count;
}

Dataset DatasetBuilder::Finish() && {
  for (const auto& [text, files] : notes_) {
    const std::string others =
        files.count > 1 ? absl::StrCat(" and ", files.count - 1, " more") : "";
    dataset_.notes.push_back(absl::StrCat(files.first, others, ": ", text));
  }
  return std::move(dataset_);
}

}  // namespace quantd
