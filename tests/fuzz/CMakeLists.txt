# libFuzzer targets, one for each parser:
#   cmake --preset fuzz && cmake --build --preset fuzz && ctest --test-dir build/fuzz -L fuzz
# For a longer run after that:
#   cd build/fuzz/tests/fuzz && ../../bin/frame_fuzz -max_total_time=600 corpus/frame
# corpus/NAME, beside this file, holds inputs from such runs that reach code which the seeds do not.
# Every test run replays them first. Add any input that has shown a bug; ./renew adds others.
option(GW_FUZZ "Build the libFuzzer targets (needs clang)" OFF)
if(NOT GW_FUZZ OR NOT CMAKE_C_COMPILER_ID MATCHES "Clang")
  return()
endif()

add_compile_definitions(GW_FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")

# Every test run starts from the same seeds, which the real encoders make.
set(corpus ${CMAKE_CURRENT_BINARY_DIR}/corpus)
add_executable(fuzz_seeds seeds.c)
target_link_libraries(fuzz_seeds PRIVATE gw_server)
add_custom_target(fuzzers DEPENDS fuzz_seeds)
add_test(NAME fuzz_clear COMMAND ${CMAKE_COMMAND} -E rm -rf ${corpus})
add_test(NAME fuzz_seeds COMMAND fuzz_seeds ${corpus})
set_tests_properties(fuzz_clear fuzz_seeds PROPERTIES FIXTURES_SETUP fuzz_corpus LABELS fuzz)
set_tests_properties(fuzz_seeds PROPERTIES DEPENDS fuzz_clear)

function(gw_fuzzer name runs)
  add_executable(${name}_fuzz ${name}_fuzz.c)
  target_link_libraries(${name}_fuzz PRIVATE gw_server)
  target_link_options(${name}_fuzz PRIVATE -fsanitize=fuzzer)
  add_dependencies(fuzzers ${name}_fuzz)
  add_test(NAME ${name}_fuzz COMMAND ${name}_fuzz -seed=1 -runs=${runs} -timeout=10
                                     -malloc_limit_mb=128 ${corpus}/${name}
                                     ${CMAKE_CURRENT_SOURCE_DIR}/corpus/${name})
  set_tests_properties(${name}_fuzz PROPERTIES FIXTURES_REQUIRED fuzz_corpus TIMEOUT 300
                                               LABELS fuzz)
endfunction()

gw_fuzzer(frame 600000)
gw_fuzzer(manifest 60000)
gw_fuzzer(safetensors 12000)
gw_fuzzer(settings 50000)
gw_fuzzer(state 20000)

# No fuzzer runs the optimizers, and instrumenting their kernels takes a third of this build's time.
target_compile_options(gw_optim PRIVATE -fno-sanitize=all)
