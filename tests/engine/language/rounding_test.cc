#include <cmath>
#include <cstdint>
#include <numeric>
#include <vector>

#include "engine/graph/tensor_cast.h"
#include "engine/language/rounding_noise.h"
#include "engine/language/site_equations.h"
#include "engine/methods/cholesky.h"
#include "gtest/gtest.h"
#include "tests/engine/support.h"

namespace quantd {
namespace {

// Neither is a whole number of blocks, strips or panels.
constexpr int64_t kInputs = 300;
constexpr int64_t kOutputs = 270;
constexpr int64_t kRows = 3000;

// left * right', in plain loops.
Tensor Times(const Tensor& left, const Tensor& right) {
  Tensor product = Tensor::Zeros({left.shape()[0], right.shape()[0]});
  for (int64_t i = 0; i < left.shape()[0]; ++i) {
    const float* row = RowsOf(left).row(i);
    for (int64_t j = 0; j < right.shape()[0]; ++j) {
      RowsOf(product).row(i)[j] = static_cast<float>(std::inner_product(
          row, row + left.shape()[1], RowsOf(right).row(j), 0.0));
    }
  }
  return product;
}

Tensor Sum(const Tensor& one, float factor, const Tensor& other) {
  std::vector<float> values = one.ToVector<float>();
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] += factor * other.values<float>()[i];
  }
  return Tensor::Of(one.shape(), values);
}

double Energy(const Tensor& tensor) {
  const auto values = tensor.values<float>();
  return std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
}

class RoundingTest : public ::testing::TestWithParam<BlockFormat> {
 protected:
  // Most of the inputs' energy lies in a few directions.
  Tensor Correlated() {
    return Sum(
        Times(random_.Normal({kRows, 12}), random_.Normal({kInputs, 12})), 1,
        random_.Normal({kRows, kInputs}));
  }

  Tensor Rounded(const NormalEquations& equations, int threads = 1) const {
    const std::vector<const WeightMatrix*> matrices = {&matrix_};
    return RoundMatrices(matrices, equations, GetParam(), factors_,
                         SampleRunner(threads))
        .value()[0]
        .Dequantize(0, kOutputs);
  }

  NormalEquations Equations(const SiteValues& values, int threads = 1) const {
    return EquationsOf(std::vector{values}, &matrix_, factors_,
                       SampleRunner(threads))
        .value();
  }

  Random random_;
  const Tensor weights_ = random_.Normal({kOutputs, kInputs});
  const WeightMatrix matrix_{TransposedMatrix(weights_), /*by_output=*/false};
  const Tensor factors_ =
      *Cast(random_.Uniform({kInputs}, 0.8, 1.25), DType::kFloat16);
  const Tensor inputs_ = Correlated();
};

TEST_P(RoundingTest, CorrelatedInputsMakeUpForEachOther) {
  const NormalEquations equations = Equations({inputs_, inputs_});
  const Tensor alone =
      Sum(Rounded({Tensor::Vector(equations.Energies())}), -1, weights_);
  const Tensor together = Sum(Rounded(equations), -1, weights_);
  EXPECT_LT(Energy(alone) / Energy(weights_),
            GetParam().bits == 4 ? 0.02 : 1e-4);
  EXPECT_LT(Energy(Times(inputs_, together)),
            0.4 * Energy(Times(inputs_, alone)));
  EXPECT_EQ(Rounded(equations).bytes(),
            Rounded(Equations({inputs_, inputs_}, 3), 3).bytes());
}

TEST_P(RoundingTest, EarlierErrorsAreMadeUpFor) {
  const Tensor shrunk = Sum(inputs_, -0.2, inputs_);
  const Tensor residual = random_.Normal({kRows, kOutputs});
  const Tensor drift = Times(inputs_, random_.Normal({kOutputs, kInputs}));
  const Tensor drifted = Sum(residual, 0.3, drift);
  const Tensor wanted = Times(inputs_, weights_);

  const Tensor plain = Times(shrunk, Rounded(Equations({inputs_, shrunk})));
  EXPECT_LT(Energy(Sum(plain, -1, wanted)), 0.2 * 0.04 * Energy(wanted));
  const Tensor added =
      Times(shrunk, Rounded(Equations({inputs_, shrunk, residual, drifted})));
  EXPECT_LT(Energy(Sum(Sum(added, 0.3, drift), -1, wanted)),
            0.1 * 0.09 * Energy(drift));
}

INSTANTIATE_TEST_SUITE_P(Formats, RoundingTest,
                         ::testing::Values(BlockFormat{4, 16},
                                           BlockFormat{4, 256},
                                           BlockFormat{8, 32}));

TEST(CholeskyTest, GivesTheMatrixBackAndRefusesNan) {
  Random random;
  const Tensor rows = random.Normal({kInputs, 2 * kInputs});
  const Tensor gram = Times(rows, rows);
  const Cholesky cholesky =
      Cholesky::Of(Sum(gram, 0, gram), 128, SampleRunner(2)).value();
  // With Y the inverse of L times the matrix, Y'Y is the matrix.
  const Tensor solved = Sum(gram, 0, gram);
  cholesky.Solve(RowsOf(solved));
  const Tensor lower = TransposedMatrix(solved);
  EXPECT_LT(Energy(Sum(Times(lower, lower), -1, gram)), 1e-10 * Energy(gram));
  EXPECT_FALSE(Cholesky::Of(Sum(gram, NAN, gram), 128, SampleRunner(1)).ok());
}

TEST(RoundingNoiseTest, FactorsShrinkALargeChannelAndLeaveEvenOnesAlone) {
  Random random;
  const auto factors_for = [&](float largest) {
    std::vector<float> energies(64, 256);
    ProductSample product{{{random.Normal({256, 64}), energies}},
                          {random.Normal({256, 64})}};
    for (int64_t row = 0; row < 256; ++row) {
      RowsOf(product.input.rows).row(row)[5] *= largest;
    }
    energies[5] *= largest * largest;
    product.exposures = product.input.energies = energies;
    const std::vector<float> factors = ChooseFactors(product, {4, 32});
    const double gain =
        PredictLoss(product, 0, {4, 32}, std::vector<float>(64, 1)) /
        PredictLoss(product, 0, {4, 32}, factors);
    return std::pair(factors[5], gain);
  };
  EXPECT_LT(factors_for(30).first, 0.4);
  EXPECT_GT(factors_for(30).second, 2);
  EXPECT_NEAR(factors_for(1).first, 1, 0.15);
  EXPECT_NEAR(factors_for(1).second, 1, 0.05);
}

}  // namespace
}  // namespace quantd
