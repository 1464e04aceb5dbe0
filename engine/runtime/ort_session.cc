#include "engine/runtime/ort_session.h"

#include <onnxruntime/core/session/onnxruntime_cxx_api.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <type_traits>
#include <utility>

#include "absl/base/no_destructor.h"
#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"
#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "engine/runtime/draws.h"

namespace quantd {
namespace {

// The runtime allows one environment in a process.
const Ort::Env& Environment() {
  static const absl::NoDestructor<Ort::Env> environment([] {
    Ort::Env made(ORT_LOGGING_LEVEL_FATAL, "quantd");
    made.DisableTelemetryEvents();
    return made;
  }());
  return *environment;
}

template <typename Function>
absl::StatusOr<std::invoke_result_t<Function>> Catching(Function function) {
  try {
    return function();
  } catch (const Ort::Exception& error) {
    return absl::InvalidArgumentError(error.what());
  }
}

std::shared_ptr<OrtValue> Share(Ort::Value value) {
  return {value.release(), Ort::GetApi().ReleaseValue};
}

// The result borrows the elements of a numeric tensor.
Ort::Value ToOrt(const Tensor& tensor) {
  const auto type = static_cast<ONNXTensorElementDataType>(tensor.type());
  const Ort::AllocatorWithDefaultOptions allocator;
  if (tensor.type() != DType::kString && tensor.size() > 0) {
    return Ort::Value::CreateTensor(
        allocator.GetInfo(), tensor.data(), tensor.bytes().size(),
        tensor.shape().data(), tensor.shape().size(), type);
  }
  Ort::Value value = Ort::Value::CreateTensor(allocator, tensor.shape().data(),
                                              tensor.shape().size(), type);
  size_t index = 0;
  for (const std::string& text : tensor.Strings()) {
    std::ranges::copy(
        text, value.GetResizedStringTensorElementBuffer(index++, text.size()));
  }
  return value;
}

// With `copy`, the result does not depend on the runtime's memory.
Value FromOrt(Ort::Value value, bool copy) {
  if (!static_cast<OrtValue*>(value) || !value.HasValue()) return {};
  if (!value.IsTensor()) return {.container = Share(std::move(value))};
  const auto info = value.GetTensorTypeAndShapeInfo();
  const auto type = static_cast<DType>(info.GetElementType());
  if (type == DType::kString) {
    std::vector<std::string> strings(info.GetElementCount());
    for (size_t i = 0; i < strings.size(); ++i) {
      strings[i] = value.GetStringTensorElement(i);
    }
    return {Tensor::OfStrings(info.GetShape(), strings)};
  }
  const std::string_view bytes(
      static_cast<const char*>(value.GetTensorRawData()),
      value.GetTensorSizeInBytes());
  return {Tensor(type, info.GetShape(),
                 copy ? SharedBytes(std::string(bytes))
                      : SharedBytes(bytes, Share(std::move(value))))};
}

// Whether an output is an input handed back, as Identity and Optional may do.
bool Borrows(const Ort::Value& output, std::span<const Value> inputs) {
  if (!static_cast<OrtValue*>(output) || !output.HasValue() ||
      !output.IsTensor()) {
    return false;
  }
  return std::ranges::any_of(inputs, [&](const Value& input) {
    return input.tensor.data() == output.GetTensorRawData();
  });
}

void CollectTensors(const Value& value, std::vector<Tensor>& tensors) {
  if (!value.container) {
    if (!value.empty()) tensors.push_back(value.Plain());
    return;
  }
  const Ort::ConstValue container(value.container.get());
  // A map has two parts, its keys and its values.
  const bool is_map = container.GetTypeInfo().GetONNXType() == ONNX_TYPE_MAP;
  for (size_t i = is_map ? 1 : 0; i < container.GetCount(); ++i) {
    Ort::Value element = container.GetValue(static_cast<int>(i),
                                            Ort::AllocatorWithDefaultOptions());
    CollectTensors(FromOrt(std::move(element), /*copy=*/false), tensors);
  }
}

Ort::SessionOptions OptionsFor(const ModelFiles& files, OrtSession::Mode mode) {
  Ort::SessionOptions options;
  options.SetIntraOpNumThreads(1);
  AddDrawOperator(options);
  // The arena changes no result, and would keep its peak for good.
  options.DisableCpuMemArena();
  options.DisableMemPattern();
  if (mode == OrtSession::Mode::kAsWritten) {
    options.SetGraphOptimizationLevel(ORT_DISABLE_ALL);
  }
  if (mode == OrtSession::Mode::kStockSigned) {
    options.AddConfigEntry("session.qdqisint8allowed", "1");
  }
  for (const auto& [location, bytes] : files.external_data) {
    options.AddExternalInitializersFromFilesInMemory(
        {location}, {const_cast<char*>(bytes.view().data())}, {bytes.size()});
  }
  return options;
}

}  // namespace

absl::StatusOr<OrtSession> OrtSession::Load(const ModelFiles& files, Mode mode,
                                            SharedBytes* optimized) {
  // The runtime writes its graph only to a path, so it gets one to memory.
  const int file = optimized ? memfd_create("optimized", MFD_CLOEXEC) : -1;
  const absl::Cleanup closer = [file] {
    if (file >= 0) close(file);
  };
  const std::string path = absl::StrCat("/proc/self/fd/", file);
  ASSIGN_OR_RETURN(OrtSession session, Catching([&] {
                     Ort::SessionOptions options = OptionsFor(files, mode);
                     if (optimized) {
                       options.SetOptimizedModelFilePath(path.c_str());
                     }
                     OrtSession loaded;
                     loaded.session_ = std::make_shared<Ort::Session>(
                         Environment(), files.onnx.view().data(),
                         files.onnx.size(), options);
                     loaded.output_names_ = loaded.session_->GetOutputNames();
                     return loaded;
                   }));
  if (optimized) {
    ASSIGN_OR_RETURN(*optimized, SharedBytes::MapFile(path));
  }
  return session;
}

absl::StatusOr<std::vector<Value>> OrtSession::Run(
    std::span<const std::string> names, std::span<const Value> inputs) const {
  return Catching([&] {
    std::vector<Ort::Value> tensors;
    std::vector<const char*> fed_names;
    std::vector<const OrtValue*> fed;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i].empty()) continue;
      fed_names.push_back(names[i].c_str());
      fed.push_back(inputs[i].container
                        ? inputs[i].container.get()
                        : tensors.emplace_back(ToOrt(inputs[i].tensor)));
    }
    std::vector<const char*> wanted(output_names_.size());
    std::ranges::transform(output_names_, wanted.begin(), &std::string::c_str);
    std::vector<OrtValue*> results(wanted.size());
    Ort::ThrowOnError(Ort::GetApi().Run(*session_, nullptr, fed_names.data(),
                                        fed.data(), fed.size(), wanted.data(),
                                        wanted.size(), results.data()));
    std::vector<Value> outputs;
    for (OrtValue* result : results) {
      Ort::Value output(result);
      const bool copy = Borrows(output, inputs);
      outputs.push_back(FromOrt(std::move(output), copy));
      if (outputs.back().container) {
        // A sequence may point to its elements instead of holding them.
        auto kept = std::make_shared<std::pair<Value, std::vector<Value>>>(
            outputs.back(), std::vector<Value>(inputs.begin(), inputs.end()));
        outputs.back().container = {kept, result};
      }
    }
    return outputs;
  });
}

absl::StatusOr<std::vector<Tensor>> TensorsIn(const Value& value) {
  return Catching([&] {
    std::vector<Tensor> tensors;
    CollectTensors(value, tensors);
    return tensors;
  });
}

absl::StatusOr<Value> MakeSequence(std::span<const Tensor> elements) {
  return Catching([&] {
    std::vector<Ort::Value> values;
    for (const Tensor& element : elements) values.push_back(ToOrt(element));
    auto kept = std::make_shared<std::pair<Ort::Value, std::vector<Tensor>>>(
        Ort::Value::CreateSequence(values),
        std::vector<Tensor>(elements.begin(), elements.end()));
    return Value{.container = {kept, static_cast<OrtValue*>(kept->first)}};
  });
}

std::string OnnxRuntimeVersion() { return Ort::GetVersionString(); }

}  // namespace quantd
