#include "engine/onnx/import.h"

#include <functional>
#include <string>

#include "absl/strings/str_cat.h"
#include "engine/onnx/export.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "onnx/onnx_pb.h"
#include "tests/engine/support.h"
#include "tests/status_matchers.h"

namespace quantd {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

onnx::ModelProto ProtoOf(const ModelFiles& files) {
  onnx::ModelProto proto;
  CHECK(proto.ParseFromString(files.onnx.view()));
  return proto;
}

ModelFiles Edited(ModelFiles files,
                  const std::function<void(onnx::ModelProto&)>& edit) {
  onnx::ModelProto proto = ProtoOf(files);
  edit(proto);
  files.onnx = SharedBytes(proto.SerializeAsString());
  return files;
}

ModelFiles Dense(int opset = 17) {
  return TextModel(
      "(float[batch,32] x) => (float[batch,?] y) { y = MatMul(x, w) }",
      {{"w", Random().Normal({32, 32})}}, opset);
}

auto IsRefusedFor(const std::string& cause) {
  return FailsWith(absl::StatusCode::kInvalidArgument, HasSubstr(cause));
}

TEST(ImportTest, InterfaceAndMetadataComeBackAsTheyWentIn) {
  const ModelFiles files = Edited(Dense(9), [](onnx::ModelProto& proto) {
    proto.set_producer_name("trainer");
    proto.set_model_version(7);
    proto.add_metadata_props()->set_key("classes");
    proto.mutable_graph()->set_doc_string("A layer.");
    proto.mutable_graph()->mutable_input(0)->set_doc_string("Features.");
  });
  onnx::ModelProto before = ProtoOf(files);
  onnx::ModelProto after = ProtoOf(Must(ExportModel(Must(ImportModel(files)))));
  EXPECT_EQ(after.opset_import(0).version(), 17);
  for (onnx::ModelProto* proto : {&before, &after}) {
    proto->clear_opset_import();
    proto->mutable_graph()->clear_node();
  }
  EXPECT_EQ(after.DebugString(), before.DebugString());
}

TEST(ImportTest, UpgradesKeepTheMeaningOfOldOperators) {
  const Constants scales = {{"s", Tensor::Vector<float>({1, 1, 2, 3})}};
  const auto check = [&](std::string_view nodes, int opset) {
    SCOPED_TRACE(nodes);
    PreparedOperators(TextModel(
        absl::StrCat("(float[1,3,4,4] x) => (float[1,3,?,?] y) {", nodes, "}"),
        scales, opset));
  };
  check("y = Softmax<axis=1>(x)", 7);
  check("y = LogSoftmax<axis=2>(x)", 12);
  check("y = Hardmax<axis=1>(x)", 11);
  check(R"(y = Upsample<mode="linear", scales=[1.0,1.0,2.0,2.0]>(x))", 7);
  check("y = Upsample(x, s)", 9);
  check(R"(y = Resize<mode="linear">(x, s))", 10);
  check("y = Clip<min=-0.5, max=0.5>(x)", 10);
  check("y = Pad<pads=[0,0,1,1,0,0,0,1], value=2.0>(x)", 8);
  check("u = Unsqueeze<axes=[0]>(x) y = Squeeze<axes=[0]>(u)", 11);
}

TEST(ImportTest, InlinesLocalFunctions) {
  EXPECT_EQ(
      PreparedOperators(TextModel(
          R"((float[4] x) => (float[4] y) { a = local.Twice(x) y = local.Twice(a) }
      <domain: "local", opset_import: ["": 17]> Twice (in) => (out) { n = Neg(in) out = Sub(in, n) })")),
      "Neg Sub Neg Sub");
}

TEST(ImportTest, SortsNodesAndSeparatesNamesThatBranchesShare) {
  EXPECT_EQ(PreparedOperators(TextModel(R"((float[4] x) => (float[4] y) {
      y = If(c) <then_branch = a () => (float[4] t) { t = Neg(r) }, else_branch = b () => (float[4] t) { t = Abs(r) }>
      c = Greater(s, s)  r = Tanh(x)  s = ReduceSum<keepdims=0>(x) })")),
            "Tanh ReduceSum Greater If Neg Abs");
}

TEST(ImportTest, DensifiesSparseInitializers) {
  const Model model = Must(ImportModel(Edited(
      TextModel("(float[2,2] x) => (float[2,2] y) { y = Add(x, w) }"),
      [](onnx::ModelProto& proto) {
        onnx::SparseTensorProto& sparse =
            *proto.mutable_graph()->add_sparse_initializer();
        sparse.add_dims(2);
        sparse.add_dims(2);
        sparse.mutable_values()->set_name("w");
        sparse.mutable_values()->set_data_type(onnx::TensorProto::FLOAT);
        sparse.mutable_values()->add_dims(1);
        sparse.mutable_values()->add_float_data(5);
        sparse.mutable_indices()->set_data_type(onnx::TensorProto::INT64);
        sparse.mutable_indices()->add_dims(1);
        sparse.mutable_indices()->add_int64_data(2);
      })));
  EXPECT_THAT(model.constants.at("w").ToVector<float>(),
              ElementsAre(0, 0, 5, 0));
}

TEST(ImportTest, ExternalDataGoesBothWaysWithoutACopyOnTheWayIn) {
  const Model model = Must(ImportModel(Dense()));
  const ModelFiles split = Must(ExportModel(model, /*max_inline_bytes=*/0));
  ASSERT_EQ(split.external_data.size(), 1);
  EXPECT_LT(split.onnx.size(), 1000);
  const Model again = Must(ImportModel(split));
  EXPECT_EQ(again.constants.at("w").data(),
            split.external_data.begin()->second.view().data());
  const std::vector<Value> inputs = Random().InputsFor(model);
  EXPECT_GT(SqnrDb(RunAsWritten(Dense(), inputs), RunAsWritten(split, inputs)),
            120);
}

TEST(ImportTest, AnExternalLocationIsOnlyAKey) {
  ModelFiles split = Must(ExportModel(Must(ImportModel(Dense())), 0));
  const ModelFiles elsewhere = Edited(split, [](onnx::ModelProto& proto) {
    proto.mutable_graph()
        ->mutable_initializer(0)
        ->mutable_external_data(0)
        ->set_value(__FILE__);
  });
  EXPECT_THAT(ImportModel(elsewhere),
              IsRefusedFor("did not come with the model"));
  SharedBytes& weights = split.external_data.begin()->second;
  weights = weights.Slice(0, 100);
  EXPECT_THAT(ImportModel(split), IsRefusedFor("has only 100"));
}

TEST(ImportTest, RefusesWhatIsNoModel) {
  EXPECT_THAT(ImportModel({}), IsRefusedFor("expected an ONNX model"));
  EXPECT_THAT(ImportModel({Dense().onnx.Slice(0, 2000)}),
              IsRefusedFor("truncated"));
  EXPECT_THAT(ImportModel(Dense(29)), IsRefusedFor("opset 29"));
}

TEST(ImportTest, RefusesABrokenGraphByItsNode) {
  const auto import = [](std::string_view nodes) {
    return ImportModel(
        TextModel(absl::StrCat("(float[4] x) => (float[4] y) {", nodes, "}")));
  };
  EXPECT_THAT(import("y = Add(x, ghost)"), IsRefusedFor("reads 'ghost'"));
  EXPECT_THAT(import("a = Neg(y) y = Neg(a)"), IsRefusedFor("cycle"));
  EXPECT_THAT(import("y = Neg(x) y = Abs(x)"), IsRefusedFor("defined already"));
  EXPECT_THAT(import("[lonely] y = Add(x)"),
              IsRefusedFor("node 'lonely' (Add) is malformed"));
  EXPECT_THAT(import("a = Neg(x)"),
              IsRefusedFor("nothing computes the output 'y'"));
}

TEST(ImportTest, RefusesATensorThatDoesNotFillItsShape) {
  const auto with_rows = [](int64_t rows) {
    return ImportModel(Edited(Dense(), [rows](onnx::ModelProto& proto) {
      proto.mutable_graph()->mutable_initializer(0)->set_dims(0, rows);
    }));
  };
  EXPECT_THAT(with_rows(33),
              IsRefusedFor("tensor 'w' is float32[33, 32], which takes 4224 "
                           "bytes, but holds 4096"));
  EXPECT_THAT(with_rows(-1), IsRefusedFor("negative"));
  EXPECT_THAT(with_rows(int64_t{1} << 62), IsRefusedFor("limit of 16 GiB"));
}

}  // namespace
}  // namespace quantd
