#define REAL_BITS 32
#define ISA_HEADER "../simd/portable.h"
#define BUILD_NAME pg_portable_f32
#include "../kernels/build.h"
