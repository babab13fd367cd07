#ifdef __x86_64__
#define REAL_BITS 32
#define ISA_HEADER "../simd/avx2.h"
#define BUILD_NAME pg_avx2_f32
#include "../kernels/build.h"
#endif
