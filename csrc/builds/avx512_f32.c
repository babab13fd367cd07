#ifdef __x86_64__
#define REAL_BITS 32
#define ISA_HEADER "../simd/avx512.h"
#define BUILD_NAME pg_avx512_f32
#include "../kernels/build.h"
#endif
