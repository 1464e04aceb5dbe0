#ifndef QUANTD_ENGINE_RUNTIME_CPU_H_
#define QUANTD_ENGINE_RUNTIME_CPU_H_

#include <string>

namespace quantd {

// As the processor names itself. Empty if the system does not say.
const std::string& CpuName();

// Whether ONNX Runtime's u8 x s8 kernels saturate here, for lack of VNNI.
bool CpuSaturates();

bool CpuHasBfloat16();

}  // namespace quantd

#endif  // QUANTD_ENGINE_RUNTIME_CPU_H_
