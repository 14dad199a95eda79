add_library(gw_optim STATIC choose.c pass.c rows.c scalar.c schedule.c stopwatch.c)
target_link_libraries(gw_optim PUBLIC gw_common m)

# A fused multiply-add rounds once instead of twice, so only some processors' bits would change.
set(GW_OPTIM_OPTIONS -ffp-contract=off -fno-math-errno CACHE INTERNAL "Flags of the kernels")
target_compile_options(gw_optim PRIVATE ${GW_OPTIM_OPTIONS})

# Rows have any width, so their loops are left to the compiler's vectorizer.
set_source_files_properties(rows.c PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")

# Instrumenting the unrolled loops is slow; this makes it about five times faster.
if(GW_SANITIZE MATCHES "address")
  target_compile_options(gw_optim PRIVATE -O1 -g1 -fno-sanitize-address-use-after-scope)
endif()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|amd64|AMD64)$")
  target_sources(gw_optim PRIVATE avx2.c avx512.c)
  set_source_files_properties(avx2.c PROPERTIES COMPILE_OPTIONS "-mavx2;-mf16c")
  set_source_files_properties(avx512.c PROPERTIES COMPILE_OPTIONS -mavx512f)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  target_sources(gw_optim PRIVATE neon.c)
endif()
