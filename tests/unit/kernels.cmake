# kernels_test once for each instruction set. One that cannot run here says "not run" and is skipped.
function(add_kernels_test name)
  add_test(NAME kernels_${name} COMMAND ${ARGN})
  set_tests_properties(kernels_${name} PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 300 LABELS unit)
endfunction()

add_kernels_test(avx2 kernels_test avx2)
add_kernels_test(avx512 kernels_test avx512)

if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  add_kernels_test(neon kernels_test neon)
  return()
endif()

# The cross-compiled program has no sanitizer, so it would only repeat the test build's run.
if(GW_SANITIZE)
  return()
endif()

find_program(GW_AARCH64_CC aarch64-linux-gnu-gcc)
find_program(GW_AARCH64_QEMU NAMES qemu-aarch64 qemu-aarch64-static)
if(GW_AARCH64_CC)
  # Without the C library, the compiler prints the bare name back.
  execute_process(COMMAND ${GW_AARCH64_CC} -print-file-name=libc.a OUTPUT_VARIABLE aarch64_libc)
endif()
if(NOT GW_AARCH64_QEMU OR NOT aarch64_libc MATCHES "^/")
  add_kernels_test(neon sh -c
    "echo 'not run: needs gcc-aarch64-linux-gnu, libc6-dev-arm64-cross and qemu-user' && exit 77")
  return()
endif()

set(root ${PROJECT_SOURCE_DIR})
set(aarch64_test ${CMAKE_CURRENT_BINARY_DIR}/kernels_test_aarch64)
file(GLOB aarch64_sources ${root}/server/optim/*.c ${root}/common/config/rules.c
     ${root}/tests/unit/kernels_test.c)
list(FILTER aarch64_sources EXCLUDE REGEX "/(avx[0-9]+|rows|stopwatch)\\.c$")
file(GLOB aarch64_headers ${root}/server/optim/*.h ${root}/common/base/numbers.h ${root}/common/config/spec.h
     ${root}/common/config/rules.h ${root}/common/config/rules.def ${root}/common/math/*.h
     ${root}/tests/unit/check.h ${root}/tests/unit/kernels_cases.h)
add_custom_command(
  OUTPUT ${aarch64_test}
  COMMAND ${GW_AARCH64_CC} -std=gnu17 -O2 -static -Wall -Wextra -Wshadow -Werror -D_GNU_SOURCE
          ${GW_OPTIM_OPTIONS} -I${root} -I${root}/common/include ${aarch64_sources} -lm
          -o ${aarch64_test}
  DEPENDS ${aarch64_sources} ${aarch64_headers}
  COMMENT "Cross-compiling kernels_test for AArch64"
  VERBATIM)
add_custom_target(kernels_aarch64 ALL DEPENDS ${aarch64_test})

# NEON must match the scalar kernels on AArch64, and its digest must match this processor's.
add_kernels_test(neon sh -c
  [[arm=$("$1" "$2" neon) && here=$("$3") && echo "neon $arm, here $here" && test "$arm" = "$here"]]
  sh ${GW_AARCH64_QEMU} ${aarch64_test} $<TARGET_FILE:kernels_test>)
