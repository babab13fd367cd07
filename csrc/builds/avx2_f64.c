#ifdef __x86_64__
#define REAL_BITS 64
#define ISA_HEADER "../simd/avx2.h"
#define BUILD_NAME pg_avx2_f64
#include "../kernels/build.h"
#endif
