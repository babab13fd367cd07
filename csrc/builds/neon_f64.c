#ifdef __aarch64__
#define REAL_BITS 64
#define ISA_HEADER "../simd/neon.h"
#define BUILD_NAME pg_neon_f64
#include "../kernels/build.h"
#endif
