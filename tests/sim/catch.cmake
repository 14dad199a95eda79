# Fails unless MUTANT, the simulator with a bug planted in SOURCE, finds a violation. SIM, which has
# the real code, must pass the seed that found it, or a real bug could pass for the planted one.
cmake_minimum_required(VERSION 3.21)

file(READ ${SOURCE} original)
file(READ ${MUTANT}.c mutated)
if(original STREQUAL mutated)
  message(FATAL_ERROR "the bug no longer applies to ${SOURCE}; update mutations.cmake")
endif()

execute_process(COMMAND ${MUTANT} --runs ${SEEDS} OUTPUT_VARIABLE output)
if(NOT output MATCHES "VIOLATION: ([^\n]*)\nseed ([0-9]+) failed")
  message(FATAL_ERROR "the bug was not caught:\n${output}")
endif()
set(seed ${CMAKE_MATCH_2})
message(STATUS "caught by seed ${seed}: ${CMAKE_MATCH_1}")

execute_process(COMMAND ${SIM} --seed ${seed} OUTPUT_VARIABLE output RESULT_VARIABLE failed)
if(failed)
  message(FATAL_ERROR "the real code fails that seed too:\n${output}")
endif()
