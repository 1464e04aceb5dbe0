#include "engine/search/stretches.h"

#include <algorithm>
#include <cstddef>
#include <span>
#include <string_view>
#include <vector>

namespace quantd {
std::vector<Stretch> Stretches(const Network& network, const Plan& plan,
                               size_t count) {
  std::vector<Stretch> by_product;
  for (const Layer& layer : network.layers) {
    if (!plan[layer].IsInteger() || !layer.scheme.fallback) continue;
    if (by_product.empty() || layer.role == Role::kProduct) {
      by_product.emplace_back();
    }
    by_product.back().push_back(&layer);
  }
  std::vector<Stretch> stretches(std::min(count, by_product.size()));
  for (size_t i = 0; i < by_product.size(); ++i) {
    Stretch& stretch = stretches[i * stretches.size() / by_product.size()];
    stretch.insert(stretch.end(), by_product[i].begin(), by_product[i].end());
  }
  return stretches;
}

Vetoes InFloat(std::span<const Stretch> stretches, std::string_view reason,
               Vetoes vetoes) {
  for (const Stretch& stretch : stretches) {
    for (const Layer* layer : stretch) {
      Veto& veto = vetoes[layer->id()];
      veto.reason = reason;
      veto.rung = Rung::kWeightsOnly;
    }
  }
  return vetoes;
}

}  // namespace quantd
