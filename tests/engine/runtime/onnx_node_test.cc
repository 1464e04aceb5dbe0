// The node tests that ship with the onnx Python package: each that ONNX Runtime
// passes must pass through import, prepare and the executor too.
#include <algorithm>
#include <cmath>
#include <filesystem>
#include <iostream>
#include <set>
#include <string>
#include <vector>

#include "absl/status/status_macros.h"
#include "absl/strings/str_cat.h"
#include "engine/graph/tensor_cast.h"
#include "engine/onnx/import.h"
#include "engine/onnx/tensor_proto.h"
#include "engine/passes/passes.h"
#include "engine/runtime/executor.h"
#include "engine/runtime/ort_session.h"
#include "gtest/gtest.h"
#include "onnx/onnx-data.pb.h"
#include "tests/status_matchers.h"

namespace quantd {
namespace {

namespace fs = std::filesystem;

template <typename Proto>
Proto ReadProto(const fs::path& path) {
  Proto proto;
  CHECK(proto.ParseFromString(Must(SharedBytes::MapFile(path)).view())) << path;
  return proto;
}

// What a file holds for a value of the declared type.
struct Stored {
  std::vector<Tensor> tensors;
  bool is_sequence = false;
};

absl::StatusOr<Stored> ReadStored(const fs::path& path,
                                  const onnx::TypeProto& type) {
  onnx::SequenceProto listed;
  bool is_sequence = type.has_sequence_type();
  if (is_sequence) {
    listed = ReadProto<onnx::SequenceProto>(path);
  } else if (type.has_optional_type()) {
    const auto optional = ReadProto<onnx::OptionalProto>(path);
    is_sequence = optional.has_sequence_value();
    listed = optional.sequence_value();
    if (optional.has_tensor_value()) {
      *listed.add_tensor_values() = optional.tensor_value();
    }
  } else {
    *listed.add_tensor_values() = ReadProto<onnx::TensorProto>(path);
  }
  Stored stored{.is_sequence = is_sequence};
  for (onnx::TensorProto& proto : *listed.mutable_tensor_values()) {
    ASSIGN_OR_RETURN(stored.tensors.emplace_back(), TakeTensor(proto, {}));
  }
  return stored;
}

// With the tolerances of ONNX's own runner, and ten times those for fp16.
bool IsClose(const Tensor& expected, const Tensor& actual) {
  if (expected.type() != actual.type() || expected.shape() != actual.shape()) {
    return false;
  }
  if (!IsFloat(expected.type())) return expected.bytes() == actual.bytes();
  const double slack = BitWidth(expected.type()) == 16 ? 10 : 1;
  return std::ranges::equal(
      Cast(expected, DType::kFloat64)->values<double>(),
      Cast(actual, DType::kFloat64)->values<double>(),
      [&](double wanted, double got) {
        return wanted == got || (std::isnan(wanted) && std::isnan(got)) ||
               std::abs(wanted - got) <=
                   slack * (1e-7 + (1e-3 * std::abs(wanted)));
      });
}

class NodeCase {
 public:
  explicit NodeCase(const fs::path& folder)
      : data_(folder / "test_data_set_0"),
        files_{Must(SharedBytes::MapFile(folder / "model.onnx"))},
        graph_(ReadProto<onnx::ModelProto>(folder / "model.onnx").graph()) {}

  absl::Status RunInOnnxRuntime() const {
    ASSIGN_OR_RETURN(const OrtSession session,
                     OrtSession::Load(files_, OrtSession::Mode::kStock));
    ASSIGN_OR_RETURN(const std::vector<Value> inputs, Inputs());
    std::vector<std::string> names;
    for (const onnx::ValueInfoProto& input : graph_.input()) {
      names.push_back(input.name());
    }
    return Check(session.Run(names, inputs));
  }

  absl::Status RunInExecutor() const {
    ASSIGN_OR_RETURN(Model model, ImportModel(files_));
    Prepare(model);
    return Check(Executor(model).Run(Must(Inputs())));
  }

 private:
  absl::StatusOr<std::vector<Value>> Inputs() const {
    std::vector<Value> inputs(graph_.input_size());
    for (int i = 0; i < graph_.input_size(); ++i) {
      ASSIGN_OR_RETURN(const Stored stored,
                       ReadStored(data_ / absl::StrCat("input_", i, ".pb"),
                                  graph_.input(i).type()));
      if (stored.is_sequence) {
        ASSIGN_OR_RETURN(inputs[i], MakeSequence(stored.tensors));
      } else if (!stored.tensors.empty()) {
        inputs[i] = {stored.tensors[0]};
      }
    }
    return inputs;
  }

  absl::Status Check(const absl::StatusOr<std::vector<Value>>& outputs) const {
    RETURN_IF_ERROR(outputs.status());
    for (int i = 0; i < graph_.output_size(); ++i) {
      ASSIGN_OR_RETURN(const Stored expected,
                       ReadStored(data_ / absl::StrCat("output_", i, ".pb"),
                                  graph_.output(i).type()));
      ASSIGN_OR_RETURN(const std::vector<Tensor> actual,
                       TensorsIn((*outputs)[i]));
      if (!std::ranges::equal(expected.tensors, actual, IsClose)) {
        return absl::InternalError(absl::StrCat("output ", i, " differs"));
      }
    }
    return absl::OkStatus();
  }

  fs::path data_;
  ModelFiles files_;
  onnx::GraphProto graph_;
};

TEST(OnnxNodeTest, PassesAllThatOnnxRuntimePasses) {
  const fs::path root =
      fs::path(QUANTD_ENVIRONMENT) /
      "lib/python3.12/site-packages/onnx/backend/test/data/node";
  const std::set<fs::path> folders(fs::directory_iterator(root),
                                   fs::directory_iterator{});
  int passed_by_runtime = 0;
  int passed = 0;
  for (const fs::path& folder : folders) {
    const NodeCase node_case(folder);
    if (!node_case.RunInOnnxRuntime().ok()) continue;
    ++passed_by_runtime;
    const absl::Status status = node_case.RunInExecutor();
    EXPECT_TRUE(status.ok()) << folder.filename() << ": " << status;
    passed += status.ok() ? 1 : 0;
  }
  std::cout << "Of " << folders.size() << " node tests, ONNX Runtime passes "
            << passed_by_runtime << " and quantd " << passed << " of those.\n";
  EXPECT_GT(passed_by_runtime, 1000);
}

}  // namespace
}  // namespace quantd
