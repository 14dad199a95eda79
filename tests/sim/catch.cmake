# Fails unless every mutation applied, and the simulator that was built with it finds a violation.
# The real code must pass every seed that any of them needed, or one real bug would catch them all.
cmake_minimum_required(VERSION 3.21)

set(needed 1)

function(plant name source correct wrong)
  file(READ ${ROOT}/${source} original)
  file(READ ${MUTANTS}/${name}.c mutated)
  if(original STREQUAL mutated)
    message(SEND_ERROR "${name} no longer applies to ${source}; update mutations.cmake")
    return()
  endif()
  execute_process(COMMAND ${MUTANTS}/${name} --runs 20000 OUTPUT_VARIABLE output)
  if(output MATCHES "VIOLATION: ([^\n]*)\nseed ([0-9]+) failed")
    message(STATUS "${name}: caught by seed ${CMAKE_MATCH_2}: ${CMAKE_MATCH_1}")
    if(CMAKE_MATCH_2 GREATER needed)
      set(needed ${CMAKE_MATCH_2} PARENT_SCOPE)
    endif()
  else()
    message(SEND_ERROR "${name} was not caught")
  endif()
endfunction()

include(${CMAKE_CURRENT_LIST_DIR}/mutations.cmake)

execute_process(COMMAND ${SIM} --runs ${needed} OUTPUT_VARIABLE output RESULT_VARIABLE failed)
if(failed)
  message(SEND_ERROR "the real code fails within the ${needed} seeds that were needed:\n${output}")
endif()
