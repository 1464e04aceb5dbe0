// Properties that hold for any graph, tried on seeded random ones.
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/substitute.h"
#include "engine/onnx/import.h"
#include "engine/tasks/quantize.h"
#include "gtest/gtest.h"
#include "tests/engine/support.h"
#include "tests/status_matchers.h"

namespace quantd {
namespace {

constexpr int kGraphs = 60;

// Grows a graph in which every value has the shape [N, 8, 6, 6].
class GraphMaker {
 public:
  explicit GraphMaker(int seed) : random_(seed) {}

  ModelFiles Make() {
    std::vector<std::string> values = {"x"};
    for (int i = random_.Int(3, 12); i > 0; --i) {
      absl::StrAppend(&text_, Step(values, 0));
    }
    const std::string inner = values[random_.Int(1, values.size() - 2)];
    text_ = absl::Substitute(
        "(float[N,8,6,6] x) => (float[N,8,6,6] $0, float[N,8,6,6] $1) {\n$2}",
        values.back(), inner, text_);
    return TextModel(text_, constants_, random_.Flip() ? 13 : 17);
  }

  const std::string& text() const { return text_; }

 private:
  std::string Name() { return absl::StrCat("v", names_++); }

  std::string Add(Tensor tensor) {
    return constants_.emplace(Name(), std::move(tensor)).first->first;
  }

  std::string Branch(std::vector<std::string> values, int depth) {
    std::string nodes = Step(values, depth);
    nodes += Step(values, depth);
    return absl::Substitute("branch () => (float[N,8,6,6] $0) { $1 }",
                            values.back(), nodes);
  }

  // In these, $0 is the result, $1 and $2 are earlier values, and $0 with a
  // letter is a temporary.
  std::string Pattern(const std::vector<std::string>& values, int depth) {
    const auto weights = [&](Shape shape, float deviation) {
      return Add(random_.Normal(std::move(shape), deviation));
    };
    const auto gains = [&](Shape shape) {
      return Add(random_.Uniform(std::move(shape), 0.7, 1.4));
    };
    const auto scalar = [&](float value) { return Add(Tensor::Scalar(value)); };
    switch (random_.Int(0, depth < 2 ? 18 : 17)) {
      case 0:
      case 1:
        return "$0 = Conv<pads=[1,1,1,1]>($1, " + weights({8, 8, 3, 3}, 0.12) +
               ")";
      case 2:
        return "$0 = Conv($1, " + weights({8, 8, 1, 1}, 0.35) + ", " +
               weights({8}, 0.3) + ")";
      case 3:
        return "$0 = Conv<group=8, pads=[0,2,2,0]>($1, " +
               weights({8, 1, 3, 3}, 0.33) + ")";
      case 4:
        return "$0 = ConvTranspose<group=2>($1, " + weights({8, 4, 1, 1}, 0.5) +
               ")";
      case 5:
        return "$0a = MatMul($1, " + weights({6, 6}, 0.4) + ") $0 = Add($0a, " +
               weights({6}, 0.3) + ")";
      case 6:
        return "$0 = MatMul(" + weights({6, 6}, 0.4) + ", $1)";
      case 7:
        return absl::StrCat("$0 = BatchNormalization($1, ", gains({8}), ", ",
                            weights({8}, 0.3), ", ", weights({8}, 0.3), ", ",
                            gains({8}), ")");
      case 8:
        return "$0 = Relu($1)";
      case 9:
        return "$0 = Clip($1, " + scalar(-1) + ", " + scalar(2) + ")";
      case 10:
        return "$0 = Add($1, $2)";
      case 11:
        return "$0a = Sigmoid($2) $0 = Mul($1, $0a)";
      case 12:
        return "$0 = Mul(" + gains({8, 1, 1}) + ", $1)";
      case 13:
        return "$0 = MaxPool<kernel_shape=[2,2], pads=[1,0,0,1]>($1)";
      case 14:
        return "$0 = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>($1)";
      case 15:
        return "$0a = Transpose<perm=[0,1,3,2]>($1) $0b = Dropout($0a) $0 = "
               "Identity($0b)";
      case 16:
        return "$0a = Concat<axis=1>($1, $2) $0 = Conv($0a, " +
               weights({8, 16, 1, 1}, 0.25) + ")";
      case 17:
        return "$0a, $0b = Split<axis=1>($1) $0 = Concat<axis=1>($0b, $0a)";
      default: {
        const std::string first = Branch(values, depth + 1);
        return absl::StrCat(
            "$0a = ReduceSum<keepdims=0>(x) $0b = Greater($0a, ", scalar(0),
            ") $0 = If($0b) <then_branch = ", first,
            ", else_branch = ", Branch(values, depth + 1), ">");
      }
    }
  }

  std::string Step(std::vector<std::string>& values, int depth) {
    const std::string first =
        values[values.size() - 1 -
               (values.size() > 1 && random_.Int(0, 3) == 0 ? 1 : 0)];
    const std::string second = values[random_.Int(0, values.size() - 1)];
    const std::string pattern = Pattern(values, depth);
    values.push_back(Name());
    return absl::StrReplaceAll(
               pattern,
               {{"$0", values.back()}, {"$1", first}, {"$2", second}}) +
           "\n";
  }

  Random random_;
  int names_ = 0;
  std::string text_;
  Constants constants_;
};

absl::StatusOr<QuantizeResult> QuantizeOnNoise(const ModelFiles& files,
                                               int threads) {
  v1::QuantizeModelRequest request;
  request.mutable_model()->mutable_onnx()->set_data(files.onnx.view());
  Random random;
  for (int i = 0; i < 32; ++i) {
    v1::Tensor& x = (*request.add_calibration()->mutable_inputs())["x"];
    const Tensor values = random.Normal({1, 8, 6, 6});
    x.set_type(v1::DATA_TYPE_FLOAT32);
    x.mutable_shape()->Add(values.shape().begin(), values.shape().end());
    x.mutable_content()->set_data(values.bytes());
  }
  return Quantize(request, {.open_blob =
                                [](const v1::Blob& blob) {
                                  return SharedBytes(blob.data());
                                },
                            .threads = threads});
}

TEST(RandomGraphTest, PreparePreservesTheOutputs) {
  for (int seed = 0; seed < kGraphs; ++seed) {
    GraphMaker maker(seed);
    const ModelFiles files = maker.Make();
    SCOPED_TRACE(absl::StrCat("seed ", seed, ": ", maker.text()));
    PreparedOperators(files);
  }
}

TEST(RandomGraphTest, TheResultLoadsRunsIsCloseAndRepeats) {
  for (int seed = 0; seed < kGraphs; ++seed) {
    GraphMaker maker(seed);
    const ModelFiles files = maker.Make();
    SCOPED_TRACE(absl::StrCat("seed ", seed, ": ", maker.text()));
    const absl::StatusOr<QuantizeResult> result = QuantizeOnNoise(files, 1);
    ASSERT_TRUE(result.ok()) << result.status();
    for (const v1::OutputReport& output : result->report.outputs()) {
      ASSERT_GT(output.sqnr_db(), 20);
    }
    const std::vector<Value> unseen =
        Random(99).InputsFor(Must(ImportModel(files)));
    EXPECT_GT(SqnrDb(RunAsWritten(files, unseen),
                     RunAsWritten(*result->model, unseen)),
              20);
    EXPECT_TRUE(Must(QuantizeOnNoise(files, 3)).model->onnx.view() ==
                result->model->onnx.view());
  }
}

}  // namespace
}  // namespace quantd
