#ifndef QUANTD_ENGINE_RUNTIME_DNNL_LAYER_H_
#define QUANTD_ENGINE_RUNTIME_DNNL_LAYER_H_

#include <functional>
#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/base/thread_annotations.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "dnnl.hpp"
#include "engine/runtime/dnnl_kernels.h"
#include "engine/runtime/fused_layer.h"
#include "engine/runtime/kernel.h"

namespace quantd {

// What the convolution and the matrix product share: scales, zero points, the
// fused tail, and caches of primitives and packed weights.
class DnnlLayer : public Kernel {
 public:
  absl::StatusOr<std::vector<Value>> Run(std::span<const Value> inputs,
                                         const Observer& observer) const final;
  std::string Name() const final;
  void DropPackedWeights() const final;

 protected:
  using Descriptor = dnnl::memory::desc;

  DnnlLayer(FusedLayer layer, Packing packing);

  // May throw dnnl::error.
  virtual absl::StatusOr<Value> Compute(
      std::span<const Value> inputs) const = 0;

  const FusedLayer& layer() const { return layer_; }
  Packing packing() const { return packing_; }
  const dnnl::engine& engine() const { return engine_; }
  DType output_type() const;
  // The type that the primitive takes an operand of this type in.
  DType Computed(DType type) const;

  static dnnl::memory::data_type TypeOf(DType type);
  // Row-major, with these sizes.
  static Descriptor Dense(const Shape& shape, DType type);
  // `channel_mask` has a bit for each weight axis that counts output channels.
  dnnl::primitive_attr Attributes(int channel_mask) const;

  // Runs the primitive for the operand shapes in `key`, which `describe` gives
  // if it is not cached. `layout` is that of `weights`.
  void Execute(const Shape& key,
               const std::function<dnnl::primitive_desc()>& describe,
               const Tensor& data, const Tensor& weights,
               const Descriptor& layout, Tensor& output) const;

 private:
  struct Compiled {
    dnnl::primitive_desc description;
    dnnl::primitive primitive;
  };

  Compiled Compile(const Shape& key,
                   const std::function<dnnl::primitive_desc()>& describe) const;
  dnnl::memory Pack(dnnl::memory weights, const Descriptor& wanted,
                    dnnl::stream& stream) const;

  const FusedLayer layer_;
  const Packing packing_;
  const dnnl::engine engine_{dnnl::engine::kind::cpu, 0};

  mutable absl::Mutex mutex_;
  mutable std::map<Shape, Compiled> compiled_ ABSL_GUARDED_BY(mutex_);
  mutable std::vector<dnnl::memory> packed_ ABSL_GUARDED_BY(mutex_);
  mutable std::string implementation_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace quantd

#endif  // QUANTD_ENGINE_RUNTIME_DNNL_LAYER_H_
