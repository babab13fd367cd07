/* Which builds of the kernels this CPU can run, and the kernels in them by name. */
#include "common/common.h"

#define DECLARE(isa) extern const pg_build pg_##isa##_f32, pg_##isa##_f64
#define BUILD(isa) (type == PG_FLOAT64 ? &pg_##isa##_f64 : &pg_##isa##_f32)
DECLARE(portable);
DECLARE(neon);
DECLARE(avx2);
DECLARE(avx512);

static const pg_build *find_build(enum pg_isa isa, enum pg_type type) {
#if defined(__x86_64__)
    int avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    if (isa == PG_AVX2 && avx2) return BUILD(avx2);
    if (isa == PG_AVX512 && avx2 && __builtin_cpu_supports("avx512f") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512vl"))
        return BUILD(avx512);
#elif defined(__aarch64__)
    if (isa == PG_NEON) return BUILD(neon);
#endif
    return isa == PG_PORTABLE ? BUILD(portable) : NULL;
}

int pg_isa_available(enum pg_isa isa) { return find_build(isa, PG_FLOAT32) != NULL; }

int pg_has_bfloat16(enum pg_isa isa) {
#if CAN_COMPILE_BFLOAT16
    return isa == PG_AVX512 && __builtin_cpu_supports("avx512bf16");
#else
    return (void)isa, 0;
#endif
}

#if CAN_COMPILE_BFLOAT16 && defined(__linux__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Linux makes a process ask first, as the tile registers enlarge each signal's frame. */
static int request_amx(void) {
    enum { AMX_BF16 = 1 << 22, REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    unsigned a, b, c, d;
    return __get_cpuid_count(7, 0, &a, &b, &c, &d) && d & AMX_BF16 &&
           syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
}
#else
static int request_amx(void) { return 0; }
#endif

int pg_has_amx(void) {
    static int answer = -1;
    int known = __atomic_load_n(&answer, __ATOMIC_RELAXED);
    if (known < 0) __atomic_store_n(&answer, known = request_amx(), __ATOMIC_RELAXED);
    return known;
}

#define KERNEL(name)                                                                               \
    { #name, pg_kernel_##name }
// clang-format off
static const pg_named_kernel common_kernels[] = {
    KERNEL(map_integers), KERNEL(reduce_integers), KERNEL(accumulate_integers),
    KERNEL(to_indices), KERNEL(slice_indices),
    KERNEL(find_extreme), KERNEL(sort), KERNEL(argsort), KERNEL(multinomial),
    {NULL, NULL}};
// clang-format on

static pg_kernel kernel_among(const pg_named_kernel *entry, const char *name) {
    while (entry->name && strcmp(entry->name, name)) entry++;
    return entry->kernel;
}

pg_kernel pg_find_kernel(enum pg_isa isa, enum pg_type type, const char *name) {
    pg_kernel kernel = kernel_among(find_build(isa, type)->kernels, name);
    return kernel ? kernel : kernel_among(common_kernels, name);
}

const pg_function *pg_find_function(enum pg_isa isa, enum pg_type type, const char *name) {
    const pg_function *entry = find_build(isa, type)->functions;
    while (entry->name && strcmp(entry->name, name)) entry++;
    return entry->name ? entry : NULL;
}
