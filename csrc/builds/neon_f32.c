#ifdef __aarch64__
#define REAL_BITS 32
#define ISA_HEADER "../simd/neon.h"
#define BUILD_NAME pg_neon_f32
#include "../kernels/build.h"
#endif
