// How far two waveforms are apart to the ear: the mean difference in dB of
// their mel spectrograms, once they are aligned in time.
#include <algorithm>
#include <array>
#include <cmath>
#include <complex>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <numbers>
#include <span>
#include <utility>
#include <vector>

#include "engine/metrics/metric.h"
#include "engine/metrics/rows.h"
#include "unsupported/Eigen/FFT"

namespace quantd {
namespace {

// A model does not say its rate, so the bands are those of the usual one.
constexpr double kSampleRate = 22050;
constexpr int64_t kWindow = 1024;
constexpr int64_t kHop = 256;
constexpr int kBands = 80;
// What is this far under the float model's loudest band counts as silence.
constexpr float kRangeDb = 60;
constexpr float kSilenceDb = -100;
// How many frames the alignment may stray from an even stretch.
constexpr int64_t kMaxStray = 200;

using Frames = Eigen::Array<float, kBands, Eigen::Dynamic>;

// Slaney's scale: even up to 1 kHz, and logarithmic past it.
double Hertz(double mel) {
  return mel < 15 ? mel * 200 / 3 : 1000 * std::pow(6.4, (mel - 15) / 27);
}

// Triangles of equal area.
Eigen::MatrixXf MelFilters() {
  const double top = 15 + (27 * std::log(kSampleRate / 2000) / std::log(6.4));
  const auto edge = [&](int index) {
    return Hertz(top * index / (kBands + 1));
  };
  Eigen::MatrixXf filters(kBands, (kWindow / 2) + 1);
  for (int band = 0; band < kBands; ++band) {
    const auto [low, peak, high] =
        std::array{edge(band), edge(band + 1), edge(band + 2)};
    for (int bin = 0; bin < filters.cols(); ++bin) {
      const double hertz = bin * kSampleRate / kWindow;
      const double height = std::min((hertz - low) / (peak - low),
                                     (high - hertz) / (high - peak));
      filters(band, bin) =
          static_cast<float>(std::max(0.0, height) * 2 / (high - low));
    }
  }
  return filters;
}

// In dB, of Hann windows that are centred on each hop.
Frames Spectrogram(std::span<const float> wave) {
  static const auto& filters = *new Eigen::MatrixXf(MelFilters());
  const Eigen::ArrayXf hann =
      Eigen::ArrayXf::LinSpaced(kWindow + 1, 0, std::numbers::pi_v<float>)
          .sin()
          .square();
  Eigen::FFT<float> fft;
  Frames frames(kBands, 1 + (std::ssize(wave) / kHop));
  std::vector<float> window(kWindow);
  std::vector<std::complex<float>> spectrum;
  for (int64_t frame = 0; frame < frames.cols(); ++frame) {
    for (int64_t i = 0; i < kWindow; ++i) {
      const int64_t time = (frame * kHop) + i - (kWindow / 2);
      const bool is_there =
          time >= 0 && time < std::ssize(wave) && std::isfinite(wave[time]);
      window[i] = is_there ? wave[time] * hann[i] : 0;
    }
    fft.fwd(spectrum, window);
    frames.col(frame) =
        filters * Eigen::Map<Eigen::VectorXcf>(spectrum.data(), filters.cols())
                      .cwiseAbs2();
  }
  return 10 * frames.max(1e-20F).min(1e30F).log10();
}

// Dynamic time warping: the sum of the differences along the cheapest path, and
// in how many of its bands either has sound. Silence must not thin out the
// mean.
std::pair<double, double> Warp(const Frames& first, const Frames& second,
                               float silence) {
  using Path = std::pair<double, double>;
  const Path none = {std::numeric_limits<double>::infinity(), 0};
  const int64_t stray = kMaxStray + (second.cols() / first.cols());
  std::vector<Path> above(second.cols() + 1, none);
  above[0] = {0, 0};
  std::vector<Path> row(above.size(), none);
  for (int64_t i = 0; i < first.cols(); ++i) {
    const int64_t even = i * second.cols() / first.cols();
    const int64_t start = std::max<int64_t>(0, even - stray);
    row[start] = none;
    for (int64_t j = start; j < std::min(second.cols(), even + stray + 1);
         ++j) {
      const auto [sum, bands] = std::min({above[j], above[j + 1], row[j]});
      row[j + 1] = {
          sum + (first.col(i) - second.col(j)).abs().sum(),
          bands + (first.col(i).max(second.col(j)) > silence).count()};
    }
    above.swap(row);
  }
  return above.back();
}

enum MelSum : size_t {
  kDecibels,
  kSoundingBands,
  kLength,
  kLengthError,
  kMelSums
};

class MelDistance : public SummedMetric {
 public:
  using SummedMetric::SummedMetric;

 private:
  Tally::Sums SumsOf(const Comparison& sample,
                     const TaskOutput& output) override {
    const Rows before = Rows::AlongLastAxis(sample.expected[output.place][0]);
    const Rows after = Rows::AlongLastAxis(sample.actual[output.place][0]);
    Tally::Sums sums(kMelSums);
    sums[kLength] = before.values().size();
    sums[kLengthError] =
        std::abs(std::ssize(after.values()) - std::ssize(before.values()));
    for (int64_t row = 0; row < before.size(); ++row) {
      const Frames wanted = Spectrogram(before[row]);
      const Frames got = Spectrogram(
          row < after.size() ? after[row] : std::span<const float>());
      const float silence = std::max(wanted.maxCoeff() - kRangeDb, kSilenceDb);
      const auto [sum, bands] =
          Warp(wanted.max(silence), got.max(silence), silence);
      sums[kDecibels] += sum;
      sums[kSoundingBands] += bands;
    }
    return sums;
  }

  std::vector<Figure> FiguresOf(const Tally& tally) const override {
    constexpr double kMost = 1000;
    // The alignment forgives any change of pace, so that has its own figure.
    return {{"mel_distance",
             {},
             tally.SkewedRatio(kDecibels, kSoundingBands, kMost),
             tally.Total(kSoundingBands)},
            {"duration_error",
             {},
             tally.SkewedRatio(kLengthError, kLength, kMost),
             tally.Total(kLength)}};
  }
};

}  // namespace

std::unique_ptr<Metric> MakeMelDistance(const Criteria& criteria) {
  if (criteria.task.kind != v1::TASK_AUDIO) return nullptr;
  return std::make_unique<MelDistance>(criteria);
}

}  // namespace quantd
